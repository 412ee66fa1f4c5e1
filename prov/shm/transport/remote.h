/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A peer's regions, as its table shows them, and the thread that serves them. */
#ifndef SHM_TRANSPORT_REMOTE_H
#define SHM_TRANSPORT_REMOTE_H

#include "shm/core/peer.h"

/* Fills in peer->remote for an access. -FI_EACCES: the table says that it is not allowed. */
int shm_remote_look_up(struct shm_peer *peer, const struct shm_request *request);

/* Whether what has been read of a range's slot so far was of the region that was looked up. */
static inline bool shm_remote_is_open(const struct shm_remote_range *range)
{
	atomic_thread_fence(memory_order_acquire);
	return atomic_load(&range->slot->generation) == range->generation;
}

static ALWAYS_INLINE void shm_remote_release(struct shm_peer *peer, size_t count)
{
	/* Pairs with the load in shm_mr_is_in_use(): our accesses are over by then. */
	while (count--)
		store_release(&shm_tx_lane(peer)->mr_refs[count], 0);
}

/* After 0, the regions stay open until we release them. -FI_ENOKEY: one has closed. */
static ALWAYS_INLINE int shm_remote_acquire(struct shm_peer *peer,
					    const struct shm_remote_range *ranges, size_t count)
{
	bool open = true;

	for (size_t i = 0; i < count; i++) {
		atomic_store(&shm_tx_lane(peer)->mr_refs[i], ranges[i].slot_id);
		open &= shm_remote_is_open(&ranges[i]);
	}
	if (open && !(atomic_load(&shm_peer_port(peer)->features) & WIRE_CLOSED))
		return 0;
	shm_remote_release(peer, count);
	return -FI_ENOKEY;
}

/* Whether a thread will serve the lane if the peer's program does not, and is able to answer. */
static inline bool shm_remote_has_thread(const struct shm_peer *peer)
{
	return load_relaxed(&shm_peer_port(peer)->thread) != WIRE_NO_THREAD &&
	       (shm_rx_lane(peer) || !load_relaxed(&shm_tx_lane(peer)->dropped_until));
}

void shm_remote_ring(struct shm_peer *peer);

/* Follows each step after which an access needs its target. */
static ALWAYS_INLINE void shm_remote_call(struct shm_peer *peer)
{
	if (unlikely(load_relaxed(&shm_peer_port(peer)->thread) == WIRE_THREAD_IDLE))
		shm_remote_ring(peer);
}

void shm_remote_reset(struct shm_peer *peer);

#endif
