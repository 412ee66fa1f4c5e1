/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/active.h"

void shm_activate(struct shm_peer *peer)
{
	if (!peer || list_linked(&peer->active.link))
		return;
	peer->active.batches = 0;
	peer->active.batches_at_tick = UINT32_MAX;
	list_append(&peer->iface->active.peers, &peer->active.link);
}

static bool is_quiet(const struct shm_peer *peer, bool all)
{
	return all || peer->active.batches == peer->active.batches_at_tick;
}

bool shm_deactivate(struct shm_iface *iface, bool all, bool needs_fence)
{
	bool fenced = true;

	needs_fence |= iface->active.fence_owed;
	list_for_each (at, &iface->active.peers) {
		struct shm_peer *peer = container_of(at, struct shm_peer, active.link);

		if (!is_quiet(peer, all) || !(peer->rx.signals & WIRE_POLLED))
			continue;
		shm_lane_signal(peer, peer->rx.signals & ~(uint32_t)WIRE_POLLED);
		peer->active.batches = peer->active.batches_at_tick = 0;
		needs_fence = true;
	}
	/* Pairs with shm_doorbell_ring_if_needed(): the writer sees the signal, or we see its
	 * record. */
	atomic_thread_fence(memory_order_seq_cst);
	if (needs_fence && (iface->domain->fabric->features & WIRE_HEAVY_FENCE))
		fenced = !os_heavy_fence();
	iface->active.fence_owed = !fenced;
	list_for_each (at, &iface->active.peers) {
		struct shm_peer *peer = container_of(at, struct shm_peer, active.link);

		if (!is_quiet(peer, all)) {
			peer->active.batches_at_tick = peer->active.batches;
			continue;
		}
		if (fenced && !lane_peek(&peer->rx.cursor))
			list_remove(at);
	}
	return fenced;
}
