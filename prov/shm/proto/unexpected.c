/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/unexpected.h"

#include "shm/transport/lane_io.h"

#include <stdlib.h>

static const size_t pooled_bytes[SHM_UNEXP_POOLS] = { WIRE_INLINE_MAX, 512, WIRE_EAGER_MAX };

void shm_unexps_init(struct shm_iface *iface)
{
	for (size_t i = 0; i < SHM_UNEXP_POOLS; i++)
		util_pool_init(&iface->unexp_pools[i],
			       offsetof(struct shm_unexp, room) + pooled_bytes[i]);
}

bool shm_unexps_trim(struct shm_iface *iface, bool sets_aside)
{
	bool more = false;

	for (size_t i = 0; i < SHM_UNEXP_POOLS; i++) {
		if (sets_aside)
			util_pool_trim(&iface->unexp_pools[i]);
		util_pool_free_surplus(&iface->unexp_pools[i]);
		more |= !!iface->unexp_pools[i].surplus;
	}
	return more;
}

void shm_unexps_destroy(struct shm_iface *iface)
{
	for (size_t i = 0; i < SHM_UNEXP_POOLS; i++)
		util_pool_clear(&iface->unexp_pools[i]);
}

static void set_footprint(struct shm_unexp *unexp, size_t footprint)
{
	struct shm_peer *peer = unexp->peer;

	peer->unexp.bytes += footprint - unexp->footprint;
	unexp->footprint = footprint;
	if (!shm_rx_lane(peer) ||
	    (peer->unexp.bytes > shm_env.unexpected_limit) == !!(peer->rx.signals & WIRE_XOFF))
		return;
	shm_lane_signal(peer, peer->rx.signals ^ WIRE_XOFF);
	if (!(peer->rx.signals & WIRE_XOFF))
		shm_doorbell_room(peer);
}

bool shm_unexp_make_room(struct shm_unexp *unexp, size_t bytes)
{
	char *room = malloc(bytes);

	if (!room)
		return false;
	unexp->bytes = room;
	set_footprint(unexp, unexp->footprint + bytes);
	return true;
}

void shm_unexp_free(struct shm_unexp *unexp)
{
	struct shm_iface *iface = unexp->peer->iface;

	set_footprint(unexp, 0);
	list_remove(&unexp->member);
	if (unexp->bytes != unexp->room)
		free(unexp->bytes);
	if (unexp->spare)
		util_pool_give(&iface->match.queues->recvs, unexp->spare);
	util_pool_give(&iface->unexp_pools[unexp->pool], unexp);
}

struct shm_unexp *shm_unexp_new(struct shm_peer *peer, const struct util_message *message,
				size_t bytes)
{
	struct shm_unexp *unexp;
	uint8_t pool = 0;

	while (bytes <= WIRE_EAGER_MAX && bytes > pooled_bytes[pool])
		pool++;
	unexp = util_pool_take(&peer->iface->unexp_pools[pool]);
	if (!unexp)
		return NULL;
	*unexp = (struct shm_unexp){ .base.message = *message, .peer = peer, .pool = pool };
	unexp->bytes = unexp->room;
	list_append(&peer->unexp.msgs, &unexp->member);
	set_footprint(unexp, peer->iface->unexp_pools[pool].object_size);
	if (bytes > WIRE_EAGER_MAX && !shm_unexp_make_room(unexp, bytes)) {
		shm_unexp_free(unexp);
		return NULL;
	}
	return unexp;
}

void shm_unexps_drop(struct shm_peer *peer)
{
	list_for_each (at, &peer->unexp.msgs) {
		struct shm_unexp *unexp = container_of(at, struct shm_unexp, member);

		peer->iface->match.matcher->drop(unexp);
		shm_unexp_free(unexp);
	}
}
