/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Telling a peer that its lane has a record, or room again, and waking it if it sleeps. */
#ifndef SHM_TRANSPORT_DOORBELL_H
#define SHM_TRANSPORT_DOORBELL_H

#include "shm/core/peer.h"

void shm_doorbell_ring(struct shm_peer *peer);

static ALWAYS_INLINE void shm_doorbell_ring_if_needed(struct shm_peer *peer)
{
	/* Pairs with the heavy fence after which the reader stops polling, in active.c. */
	os_light_fence(peer->tx.peer_fences);
	if (unlikely(load_relaxed(&shm_tx_lane(peer)->signals) != WIRE_POLLED))
		shm_doorbell_ring(peer);
}

void shm_doorbell_wake_writer(struct shm_peer *peer);

/* After making room in the peer's lane to us, or clearing XOFF. */
static ALWAYS_INLINE void shm_doorbell_room(struct shm_peer *peer)
{
	/* Pairs with the heavy fence of a writer that goes to sleep, in sleep.c. */
	os_light_fence(peer->tx.peer_fences);
	if (unlikely(load_relaxed(&shm_rx_lane(peer)->wants_room)))
		shm_doorbell_wake_writer(peer);
}

#endif
