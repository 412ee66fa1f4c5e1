/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The peer API's receive side: another provider, the owner, has the receives and matches them. */
#ifndef SHM_PROTO_PEER_SRX_H
#define SHM_PROTO_PEER_SRX_H

#include "shm/proto/rx.h"

extern const struct abi_srx_peer_ops shm_peer_srx_ops;

/* Gets a receive from the owner, or else queues with it an arrival that has room for the bytes. */
int shm_owner_meet(struct shm_peer *peer, const struct util_message *message, size_t bytes,
		   struct util_recv **recv, struct shm_unexp **unexp);

/* After an AV insertion: has the owner ask again whom its unexpected messages are from. */
void shm_peer_srx_resolve_sources(struct shm_ep *ep);

#endif
