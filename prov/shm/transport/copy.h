/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One copy straight between two processes' buffers, by the kernel or by a device. */
#ifndef SHM_TRANSPORT_COPY_H
#define SHM_TRANSPORT_COPY_H

#include "hmem/mappings.h"
#include "shm/core/op.h"

static inline bool shm_cma_may_work(const struct shm_peer *peer)
{
	return (peer->iface->domain->fabric->features & WIRE_CMA) && shm_peer_has(peer, WIRE_CMA) &&
	       !peer->copy.cma_refused;
}

/* Also tries it, the first time. */
bool shm_cma_works(struct shm_peer *peer);

static inline bool shm_ipc_may_work(const struct shm_peer *peer)
{
	return shm_iface_shares_devices(peer->iface) && shm_peer_has(peer, WIRE_IPC);
}

/*
 * Takes a mapping of the peer's device memory that holds a range and can be copied with this memory
 * of ours, or NULL. The caller starts a copy with it, or puts it back.
 */
const struct hmem_mapping *shm_ipc_map(struct shm_peer *peer,
				       const struct wire_device_handle *handle, uint64_t address,
				       size_t len, const void *own);

/* Once a scan: closes the mappings of the peer's process that have expired by this time. */
void shm_ipc_prune(const struct shm_peer *peer, uint64_t time);

/* These make an op's payload the peer's current copy. */
void shm_copy_start(struct shm_op *op, enum os_direction direction, const struct iovec *far,
		    size_t far_count);
void shm_copy_start_on_device(struct shm_op *op, enum os_direction direction,
			      const struct hmem_mapping *mapping, size_t offset);

/*
 * Copies a chunk, and gives -FI_EAGAIN until nobody is copying any more. The payload then has a
 * device's failure, or spans the chunks that were not copied, if the kernel has refused one.
 */
int shm_copy_step(struct shm_peer *peer);

/* Has the steps start on no further chunk. -FI_EAGAIN: an assistant or a device is still at one. */
int shm_copy_stop(struct shm_peer *peer);

shm_record_handler shm_copy_on_assist;

/* Copies a chunk of the peer's copy, or else stops assisting. */
void shm_copy_assist(struct shm_peer *peer);

static inline void shm_copy_stop_assisting(struct shm_peer *peer)
{
	peer->copy.assist.size = 0;
}

void shm_copy_reset(struct shm_peer *peer);

#endif
