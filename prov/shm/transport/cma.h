/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One copy straight between two processes' buffers, by the kernel, through a window or by a device.
 */
#ifndef SHM_TRANSPORT_CMA_H
#define SHM_TRANSPORT_CMA_H

#include "shm/core/op.h"

enum shm_copy_state { SHM_COPY_MOVED, SHM_COPY_WAITING, SHM_COPY_DONE, SHM_COPY_FAILED };

static inline bool shm_cma_may_work(const struct shm_peer *peer)
{
	return (peer->iface->domain->fabric->features & WIRE_CMA) && shm_peer_has(peer, WIRE_CMA) &&
	       !peer->cma.refused;
}

/* Also tries one, the first time. */
bool shm_cma_works(struct shm_peer *peer);

/* Makes an operation the peer's current copy. It releases these references when it ends. */
void shm_cma_start(struct shm_op *op, enum os_direction direction, const struct shm_buffer *far,
		   uint64_t mr_refs, bool assisted);
bool shm_copy_start_from_window(struct shm_op *op, const struct wire_rma_iov *window);
/* The far side is device memory at this address of the peer. False if we cannot map it. */
bool shm_copy_start_on_device(struct shm_op *op, enum os_direction direction,
			      const struct wire_device_handle *handle, uint64_t address,
			      uint64_t mr_refs);

/* Copies a chunk. After a failure the bytes can still go through the lane. */
enum shm_copy_state shm_copy_step(struct shm_peer *peer);

/* Ends the current copy. False while a device, or a living peer that assists, is in the middle of a
 * chunk. */
bool shm_copy_cancel(struct shm_peer *peer);

int shm_handle_assist(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* Copies a chunk of the peer's copy, or else stops assisting. */
void shm_copy_assist(struct shm_peer *peer);

static inline void shm_cma_stop_assisting(struct shm_peer *peer)
{
	peer->cma.assist.size = 0;
}

void shm_cma_reset(struct shm_peer *peer);

#endif
