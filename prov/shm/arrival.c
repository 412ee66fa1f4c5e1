/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The memory of unexpected messages, and holding back a sender that has too much of it. */
#include "shm/link.h"
#include "shm/receive.h"

#include <stdlib.h>

static const size_t pooled_bytes[SHM_ARRIVAL_POOLS] = { WIRE_INLINE_MAX, 512, WIRE_EAGER_MAX };

void shm_arrivals_init(struct shm_ep *ep)
{
	for (size_t i = 0; i < SHM_ARRIVAL_POOLS; i++)
		util_pool_init(&ep->arrivals[i],
			       offsetof(struct shm_arrival, room) + pooled_bytes[i]);
}

static void set_footprint(struct shm_arrival *arrival, size_t footprint)
{
	struct shm_peer *peer = arrival->peer;

	peer->buffered += footprint - arrival->footprint;
	arrival->footprint = footprint;
	if (!peer->in.lane ||
	    (peer->buffered > shm_env.unexpected_limit) == !!(peer->signals & WIRE_HOLD))
		return;
	shm_link_signal(peer, peer->signals ^ WIRE_HOLD);
	if (!(peer->signals & WIRE_HOLD))
		shm_link_nudge(peer);
}

bool shm_arrival_make_room(struct shm_arrival *arrival, size_t bytes)
{
	char *room = malloc(bytes);

	if (!room)
		return false;
	arrival->bytes = room;
	set_footprint(arrival, arrival->footprint + bytes);
	return true;
}

struct shm_arrival *shm_arrival_new(struct shm_peer *peer, const struct util_message *message,
				    size_t bytes)
{
	struct shm_arrival *arrival;
	uint8_t pool = 0;

	while (bytes <= WIRE_EAGER_MAX && bytes > pooled_bytes[pool])
		pool++;
	arrival = util_pool_take(&peer->ep->arrivals[pool]);
	if (!arrival)
		return NULL;
	*arrival = (struct shm_arrival){ .base.message = *message, .peer = peer, .pool = pool };
	arrival->bytes = arrival->room;
	list_append(&peer->arrivals, &arrival->member);
	set_footprint(arrival, peer->ep->arrivals[pool].object_size);
	if (bytes > WIRE_EAGER_MAX && !shm_arrival_make_room(arrival, bytes)) {
		shm_arrival_free(arrival);
		return NULL;
	}
	return arrival;
}

void shm_arrival_free(struct shm_arrival *arrival)
{
	struct shm_ep *ep = arrival->peer->ep;

	set_footprint(arrival, 0);
	list_remove(&arrival->member);
	if (arrival->bytes != arrival->room)
		free(arrival->bytes);
	if (arrival->spare)
		util_pool_give(&ep->inbox->recvs, arrival->spare);
	util_pool_give(&ep->arrivals[arrival->pool], arrival);
}

void shm_arrivals_drop(struct shm_peer *peer)
{
	struct shm_ep *ep = peer->ep;

	list_for_each (at, &peer->arrivals) {
		struct shm_arrival *arrival = owner_of(at, struct shm_arrival, member);

		if (ep->owner)
			ep->owner->owner_ops->free_entry(arrival->owners_entry);
		else
			util_inbox_dequeue(ep->inbox, &arrival->base);
		shm_arrival_free(arrival);
	}
}
