/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Waking the thread that stands by in a target, when its program leaves our accesses waiting. */
#ifndef SHM_TRANSPORT_STANDBY_H
#define SHM_TRANSPORT_STANDBY_H

#include "shm/core/peer.h"

/* Whether a thread will serve the peer's regions if its program does not. */
bool shm_standby_exists(const struct shm_peer *peer);

/* With each access that may have to wait for its target. */
static inline void shm_standby_watch(struct shm_peer *peer)
{
	if (unlikely(!list_linked(&peer->standby.link))) {
		list_append(&peer->iface->rma_targets, &peer->standby.link);
		shm_iface_wake(peer->iface);
	}
}

/* At each tick: wakes the threads of the targets that have done nothing since the last. */
void shm_standby_tick(struct shm_iface *iface);

#endif
