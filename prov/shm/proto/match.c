/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Matching a message that arrives: in an endpoint's own queues, or in an owner's (fi_peer(3)).
 * One that finds no receive takes memory here, and too much of that holds its sender back.
 */
#include "shm/proto/message.h"

#include "shm/transport/lane_io.h"

#include <stdlib.h>

static const size_t pooled_bytes[SHM_UNEXP_POOLS] = { WIRE_INLINE_MAX, 512, WIRE_EAGER_MAX };

void shm_match_init(struct shm_iface *iface)
{
	iface->match.queues = &iface->match.own_queues;
	util_match_init(&iface->match.own_queues);
	list_init(&iface->match.sharers);
	for (size_t i = 0; i < SHM_UNEXP_POOLS; i++)
		util_pool_init(&iface->unexp_pools[i],
			       offsetof(struct shm_unexp, room) + pooled_bytes[i]);
}

void shm_match_destroy(struct shm_iface *iface)
{
	for (size_t i = 0; i < SHM_UNEXP_POOLS; i++)
		util_pool_clear(&iface->unexp_pools[i]);
	util_match_destroy(&iface->match.own_queues);
}

void shm_match_import(struct shm_iface *iface, struct abi_peer_srx *owner)
{
	iface->match.peer_srx = owner;
}

void shm_match_share(struct shm_iface *iface, struct shm_iface *srx)
{
	list_append(&srx->match.sharers, &iface->match.sharers);
	iface->match.queues = srx->match.queues;
}

bool shm_unexps_trim(struct shm_iface *iface, bool sets_aside)
{
	bool more = false;

	for (size_t i = 0; i < SHM_UNEXP_POOLS; i++)
		more |= util_pool_trim(&iface->unexp_pools[i], sets_aside);
	return more;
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

int shm_unexp_make_room(struct shm_unexp *unexp, size_t bytes)
{
	char *room = malloc(bytes);

	if (!room)
		return -FI_EAGAIN;
	unexp->bytes = room;
	set_footprint(unexp, unexp->footprint + bytes);
	return 0;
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
	util_pool_give(unexp->pool, unexp);
}

static struct util_pool *pool_for(struct shm_iface *iface, size_t bytes)
{
	size_t pool = 0;

	while (bytes <= WIRE_EAGER_MAX && bytes > pooled_bytes[pool])
		pool++;
	return &iface->unexp_pools[pool];
}

/* After 0, new_unexp() cannot fail. The room is NULL for bytes that a pool has room for. */
static int reserve_unexp(struct shm_iface *iface, size_t bytes, char **room)
{
	*room = NULL;
	if (util_pool_reserve(pool_for(iface, bytes)) ||
	    (bytes > WIRE_EAGER_MAX && !(*room = malloc(bytes))))
		return -FI_EAGAIN;
	return 0;
}

static struct shm_unexp *new_unexp(struct shm_peer *peer, const struct util_message *message,
				   size_t bytes, char *room)
{
	struct util_pool *pool = pool_for(peer->iface, bytes);
	struct shm_unexp *unexp = util_pool_take(pool);

	*unexp = (struct shm_unexp){ .base.message = *message, .peer = peer, .pool = pool };
	unexp->bytes = room ? room : unexp->room;
	list_append(&peer->unexp.msgs, &unexp->member);
	set_footprint(unexp, pool->object_size + (room ? bytes : 0));
	return unexp;
}

void shm_unexps_drop(struct shm_peer *peer)
{
	struct shm_iface *iface = peer->iface;

	list_for_each (at, &peer->unexp.msgs) {
		struct shm_unexp *unexp = container_of(at, struct shm_unexp, member);

		if (iface->match.peer_srx)
			iface->match.peer_srx->owner_ops->free_entry(unexp->owners_entry);
		else
			util_match_dequeue(iface->match.queues, &unexp->base);
		shm_unexp_free(unexp);
	}
}

struct util_recv *shm_recv_of_entry(struct shm_iface *iface, struct shm_unexp *unexp,
				    struct abi_rx_entry *entry)
{
	struct util_recv *recv = unexp ? unexp->spare : util_pool_take(&iface->match.queues->recvs);

	if (unexp)
		unexp->spare = NULL;
	recv->flags = (entry->flags & FI_COMPLETION) | iface->comp.rx_implied;
	recv->context = entry->context;
	recv->len = 0;
	recv->iov_count = (uint8_t)min_u64(entry->count, UTIL_IOV_MAX);
	recv->iov[0] = (struct iovec){ 0 };
	recv->whole = NULL;
	recv->owners_entry = entry;
	for (size_t i = 0; i < recv->iov_count; i++) {
		recv->iov[i] = entry->iov[i];
		if (iface->domain->has_hmem && entry->desc)
			recv->iov[i].iov_base = hmem_mark(entry->iov[i].iov_base, entry->desc[i]);
		recv->len += entry->iov[i].iov_len;
	}
	return recv;
}

static NOINLINE struct shm_unexp *queue_at_owner(struct shm_peer *peer,
						 const struct util_message *message,
						 struct abi_rx_entry *entry, size_t bytes,
						 char *room)
{
	struct shm_unexp *unexp = new_unexp(peer, message, bytes, room);

	unexp->spare = util_pool_take(&peer->iface->match.queues->recvs);
	unexp->owners_entry = entry;
	entry->peer_context = unexp;
	entry->msg_size = message->size;
	entry->cq_data = message->data;
	entry->flags |= message->flags & FI_REMOTE_CQ_DATA;
	peer->iface->match.peer_srx->owner_ops->queue[!!(message->flags & FI_TAGGED)](entry);
	return unexp;
}

int shm_ask_owner(struct shm_peer *peer, const struct util_message *message, size_t bytes,
		  struct abi_rx_entry **entry, struct shm_unexp **unexp)
{
	struct shm_iface *iface = peer->iface;
	struct abi_peer_srx *owner = iface->match.peer_srx;
	struct abi_match match = { shm_peer_address(peer), message->size, message->tag };
	char *room;
	int err;

	/* Its answer cannot be taken back, so all that may be needed is reserved first. */
	if (util_pool_reserve(&iface->match.queues->recvs) || reserve_unexp(iface, bytes, &room))
		return -FI_EAGAIN;
	err = owner->owner_ops->get[!!(message->flags & FI_TAGGED)](owner, &match, entry);
	*unexp = err == -FI_ENOENT ? queue_at_owner(peer, message, *entry, bytes, room) : NULL;
	if (room && !*unexp)
		free(room);
	return err && !*unexp ? -FI_EAGAIN : 0;
}

static int match_by_owner(struct shm_peer *peer, const struct util_message *message, size_t bytes,
			  uint16_t ticket, struct shm_match *found)
{
	struct abi_rx_entry *entry;

	/* The owner may match at any time without telling us, so it is too late to cancel. */
	if (shm_lane_take_ticket(peer, ticket))
		return -ECANCELED;
	if (shm_ask_owner(peer, message, bytes, &entry, &found->unexp))
		return -FI_EAGAIN;
	found->recv = found->unexp ? NULL : shm_recv_of_entry(peer->iface, NULL, entry);
	return 0;
}

static int match_own(struct shm_peer *peer, const struct util_message *message, size_t bytes,
		     uint16_t ticket, struct shm_match *found)
{
	struct util_match_queues *queues = peer->iface->match.queues;
	struct util_match_kind *kind = util_match_kind(queues, message->flags);
	struct util_recv *recv = util_posted_find(&kind->posted, message->tag, message->source);
	char *room;

	if (!recv) {
		if (reserve_unexp(peer->iface, bytes, &room))
			return -FI_EAGAIN;
		found->unexp = new_unexp(peer, message, bytes, room);
		util_unexpected_add(&kind->unexpected, &found->unexp->base);
		return 0;
	}
	if ((recv->flags & FI_MULTI_RECV) && util_pool_reserve(&queues->recvs))
		return -FI_EAGAIN;
	if (shm_lane_take_ticket(peer, ticket))
		return -ECANCELED;
	if (recv->flags & FI_MULTI_RECV)
		recv = util_match_carve(queues, recv, message->size);
	else
		util_posted_remove(&kind->posted, recv);
	found->recv = recv;
	return 0;
}

int shm_match(struct shm_peer *peer, const struct util_message *message, size_t bytes,
	      uint16_t ticket, struct shm_match *found)
{
	*found = (struct shm_match){ 0 };
	return (peer->iface->match.peer_srx ? match_by_owner : match_own)(peer, message, bytes,
									  ticket, found);
}
