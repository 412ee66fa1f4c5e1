/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the provider offers. */
#ifndef SHM_API_INFO_H
#define SHM_API_INFO_H

#include "util/info.h"
#include "wire/record.h"

#define SHM_INJECT_SIZE WIRE_EAGER_MAX
#define SHM_CONTEXTS_MAX 256

#define SHM_TX_OP_FLAGS                                                          \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE | FI_TRIGGER | FI_MORE)
#define SHM_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER | FI_MORE)

int shm_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **info);

/* Checks an info that something is opened with. It may be edited, or be the built-in's. */
int shm_info_check(const struct fi_info *info);

#endif
