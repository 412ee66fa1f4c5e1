/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The lanes that each poll looks at. The writers of the others ring the doorbell. */
#ifndef SHM_TRANSPORT_ACTIVE_H
#define SHM_TRANSPORT_ACTIVE_H

#include "shm/transport/lane_io.h"

/* Until then its writer keeps ringing, which spares us a heavy fence if we soon sleep again. */
#define SHM_BATCHES_BEFORE_POLLED 4

static inline void shm_active_count_batch(struct shm_peer *peer)
{
	if (unlikely(++peer->active.batches == SHM_BATCHES_BEFORE_POLLED))
		shm_lane_signal(peer, peer->rx.signals | WIRE_POLLED);
}

/* Has each poll look at the peer's lane. */
void shm_activate(struct shm_peer *peer);

/* Has the writers of quiet lanes, or of all, ring again. False if we cannot be sure that they will.
 */
bool shm_deactivate(struct shm_iface *iface, bool all, bool needs_fence);

/* The next poll starts with this lane. */
static inline void shm_active_resume_at(struct shm_iface *iface, struct list *link)
{
	list_move(link, &iface->active.peers);
}

static inline void shm_active_reset(struct shm_peer *peer)
{
	list_remove(&peer->active.link);
}

#endif
