/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/standby.h"

static _Atomic uint32_t *word_of(const struct shm_peer *peer)
{
	return &((struct wire_mr_table *)peer->mr_cache.tables[0]->seg.mem)->standby;
}

bool shm_standby_exists(const struct shm_peer *peer)
{
	return peer->mr_cache.tables[0] && load_relaxed(word_of(peer)) != WIRE_NO_THREAD;
}

static bool is_awaited(const struct shm_peer *peer)
{
	return shm_tx_lane(peer) &&
	       (peer->ops.unanswered[SHM_RMA] || peer->ops.backlog_len || peer->refused_len);
}

void shm_standby_tick(struct shm_iface *iface)
{
	list_for_each (at, &iface->rma_targets) {
		struct shm_peer *peer = container_of(at, struct shm_peer, standby.link);
		uint32_t expected = WIRE_STANDING_BY;

		if (!is_awaited(peer) || !shm_standby_exists(peer)) {
			list_remove(at);
			continue;
		}
		const uint64_t progress =
			load_relaxed(&shm_tx_lane(peer)->tail) + peer->rx.cursor.stamp;

		if (progress == peer->standby.progress && !peer->cma.copy.op &&
		    atomic_compare_exchange_strong(word_of(peer), &expected, WIRE_SERVING))
			os_wake(word_of(peer));
		peer->standby.progress = progress;
	}
}
