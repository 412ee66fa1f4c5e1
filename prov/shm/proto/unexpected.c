/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The memory of unexpected messages, and holding back a sender that has too much of it. */
#include "shm/proto/rx.h"
#include "shm/transport/lane_io.h"

#include <stdlib.h>

static const size_t pooled_bytes[SHM_UNEXP_POOLS] = { WIRE_INLINE_MAX, 512, WIRE_EAGER_MAX };

void shm_unexps_init(struct shm_ep *ep)
{
	for (size_t i = 0; i < SHM_UNEXP_POOLS; i++)
		util_pool_init(&ep->unexps[i], offsetof(struct shm_unexp, room) + pooled_bytes[i]);
}

static void set_footprint(struct shm_unexp *unexp, size_t footprint)
{
	struct shm_peer *peer = unexp->peer;

	peer->buffered += footprint - unexp->footprint;
	unexp->footprint = footprint;
	if (!peer->in.lane ||
	    (peer->buffered > shm_env.unexpected_limit) == !!(peer->signals & WIRE_XOFF))
		return;
	shm_lane_signal(peer, peer->signals ^ WIRE_XOFF);
	if (!(peer->signals & WIRE_XOFF))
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

struct shm_unexp *shm_unexp_new(struct shm_peer *peer, const struct util_message *message,
				size_t bytes)
{
	struct shm_unexp *unexp;
	uint8_t pool = 0;

	while (bytes <= WIRE_EAGER_MAX && bytes > pooled_bytes[pool])
		pool++;
	unexp = util_pool_take(&peer->ep->unexps[pool]);
	if (!unexp)
		return NULL;
	*unexp = (struct shm_unexp){ .base.message = *message, .peer = peer, .pool = pool };
	unexp->bytes = unexp->room;
	list_append(&peer->unexps, &unexp->member);
	set_footprint(unexp, peer->ep->unexps[pool].object_size);
	if (bytes > WIRE_EAGER_MAX && !shm_unexp_make_room(unexp, bytes)) {
		shm_unexp_free(unexp);
		return NULL;
	}
	return unexp;
}

void shm_unexp_free(struct shm_unexp *unexp)
{
	struct shm_ep *ep = unexp->peer->ep;

	set_footprint(unexp, 0);
	list_remove(&unexp->member);
	if (unexp->bytes != unexp->room)
		free(unexp->bytes);
	if (unexp->spare)
		util_pool_give(&ep->queues->recvs, unexp->spare);
	util_pool_give(&ep->unexps[unexp->pool], unexp);
}

void shm_unexps_drop(struct shm_peer *peer)
{
	struct shm_ep *ep = peer->ep;

	list_for_each (at, &peer->unexps) {
		struct shm_unexp *unexp = container_of(at, struct shm_unexp, member);

		if (ep->owner)
			ep->owner->owner_ops->free_entry(unexp->owners_entry);
		else
			util_match_dequeue(ep->queues, &unexp->base);
		shm_unexp_free(unexp);
	}
}
