/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Our mappings of a peer's device memory. To make one takes as long as many copies do. */
#ifndef SHM_TRANSPORT_IPC_CACHE_H
#define SHM_TRANSPORT_IPC_CACHE_H

#include "shm/core/peer.h"

static inline bool shm_ipc_may_work(const struct shm_peer *peer)
{
	return shm_iface_shares_devices(peer->iface) && shm_peer_has(peer, WIRE_IPC);
}

/* A mapping that can be copied to or from this memory of ours, or NULL. No copy is under way. */
const struct hmem_mapping *shm_ipc_map(struct shm_peer *peer,
				       const struct wire_device_handle *handle, const void *own);

/* Once a scan: closes the idle ones, which would keep memory that the peer has freed. Or closes
 * all. */
void shm_ipc_cache_prune(struct shm_peer *peer);
void shm_ipc_cache_reset(struct shm_peer *peer);

#endif
