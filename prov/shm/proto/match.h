/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The matcher of an endpoint's own queues, and the choice of a matcher. */
#ifndef SHM_PROTO_MATCH_H
#define SHM_PROTO_MATCH_H

#include "shm/core/iface.h"

/* An endpoint starts with queues of its own. */
void shm_match_init(struct shm_iface *iface);

/* Has another provider match instead. */
void shm_match_import(struct shm_iface *iface, const struct shm_matcher *matcher,
		      struct abi_peer_srx *owner);

/* Has it match as a shared receive context does. */
void shm_match_share(struct shm_iface *iface, struct shm_iface *srx);
void shm_match_unshare(struct shm_iface *iface);

#endif
