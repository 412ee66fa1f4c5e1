/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Matching a program's hints against what a provider offers, by the rules of fi_getinfo(3). */
#ifndef UTIL_INFO_H
#define UTIL_INFO_H

#include "util/abi.h"
#include "util/core.h"

#include <stdbool.h>

#define UTIL_TX_CAPS                                                                         \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | \
	 FI_TRIGGER | FI_NAMED_RX_CTX | FI_HMEM)
#define UTIL_RX_CAPS                                                                            \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | \
	 FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT |          \
	 FI_TRIGGER | FI_HMEM)
#define UTIL_DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV | FI_PEER | FI_AV_USER_ID)

/* Whether an offer meets the hints. If not, a log line at the level given says which one failed. */
bool util_info_meets(const struct fi_info *offer, const struct fi_info *hints, uint32_t api_version,
		     enum fi_log_level level);

/* Turns a copy of an offer into the answer to hints that it meets, or to none. */
void util_info_narrow(struct fi_info *info, const struct fi_info *hints, uint32_t api_version);

#endif
