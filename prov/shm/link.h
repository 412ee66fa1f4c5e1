/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Writing records to a peer, and telling it what it needs to know of our reading. */
#ifndef SHM_LINK_H
#define SHM_LINK_H

#include "shm/os/cache.h"
#include "shm/peer.h"

struct wire_record *shm_link_make_room(struct shm_peer *peer, size_t len);
void shm_link_alert(struct shm_peer *peer);

/* Wakes a port's owner if it sleeps. Follows a full fence. */
void shm_wake_port(struct wire_port *port, uint64_t id);

/* The record for a body of len bytes, or NULL if it has to wait. */
static ALWAYS_INLINE struct wire_record *shm_link_reserve(struct shm_peer *peer, size_t len)
{
	struct wire_record *record = lane_reserve(&peer->out, len);

	return likely(record) ? record : shm_link_make_room(peer, len);
}

/* How much more to reserve for a message's last record. A lane's own ring has none to spare. */
static inline size_t shm_link_gap(const struct shm_peer *peer, size_t len, enum wire_route route)
{
	const bool spaced =
		len > WIRE_INLINE_MAX && route == WIRE_ROUTE_CACHE && peer->out.at.extent;

	return spaced ? WIRE_GAP : 0;
}

static ALWAYS_INLINE void shm_link_announce(struct shm_peer *peer)
{
	/* Pairs with the heavy fence after which the reader stops polling, in sleep.c. */
	os_light_fence(&peer->fence);
	if (unlikely(load_relaxed(&peer->out.at.lane->signals) != WIRE_POLLED))
		shm_link_alert(peer);
}

static ALWAYS_INLINE void shm_link_publish(struct shm_peer *peer, const struct wire_fields *fields)
{
	lane_publish(&peer->out, fields);
	shm_link_announce(peer);
}

/* How much of our lane we have filled since the peer last wrote to us. */
static ALWAYS_INLINE uint64_t shm_link_monologue(const struct shm_peer *peer)
{
	return lane_position(&peer->out.at) - peer->heard_at;
}

/*
 * After reading a batch of this size. Conversations tend to go on as they went. If we answered the
 * last batch with a line, the next can come from the peer's cache while the program is being told.
 */
static ALWAYS_INLINE void shm_link_hear(struct shm_peer *peer, size_t size)
{
	const uint64_t said = shm_link_monologue(peer);

	if (said == CACHE_LINE)
		os_prefetch_for_write(peer->out.at.next);
	peer->heard_at += said;
	peer->expected = said && size <= wire_record_size(SHM_ROUTED_ABOVE, 0) ? size : 0;
}

/*
 * After a look at the peer's lane has found nothing. A body that is asked for along with its head
 * arrives along with it, and not a miss later.
 */
static ALWAYS_INLINE void shm_link_idle(struct shm_peer *peer)
{
	for (size_t at = CACHE_LINE; at < peer->expected; at += CACHE_LINE)
		__builtin_prefetch(peer->in.next + at);
	lane_idle(&peer->out);
}

/* Reserves, copies the body and publishes. False if it has to wait. */
bool shm_link_write(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* Fills a record's body from a range of a scatter list. */
void shm_link_fill(void *body, enum wire_route route, const struct iovec *iov, size_t count,
		   size_t offset, size_t len);

/* Writes an operation's next DATA records. True once all are written. */
bool shm_link_stream(struct shm_op *op);

static inline bool shm_link_is_held(const struct shm_peer *peer)
{
	return load_relaxed(&peer->out.at.lane->signals) & WIRE_HOLD;
}

static inline void shm_link_signal(struct shm_peer *peer, uint32_t signals)
{
	peer->signals = signals;
	store_relaxed(&peer->in.lane->signals, signals);
}

void shm_link_wake_writer(struct shm_peer *peer);

/* After making room in the peer's lane to us, or lifting a hold. */
static ALWAYS_INLINE void shm_link_nudge(struct shm_peer *peer)
{
	/* Pairs with the heavy fence of a writer that goes to sleep, in sleep.c. */
	os_light_fence(&peer->fence);
	if (unlikely(load_relaxed(&peer->in.lane->wants_room)))
		shm_link_wake_writer(peer);
}

/* Answers a request of the peer, now or when there is room. An operation must be ready. */
void shm_link_answer(struct shm_peer *peer, uint64_t remote, int err);

/* The same for an operation that is through, and that this frees. */
void shm_link_conclude(struct shm_op *op, int err);

/* Has an operation wait its turn among the replies. */
void shm_link_queue_reply(struct shm_op *op, enum shm_step step);
void shm_link_flush_replies(struct shm_peer *peer);

static inline uint8_t shm_route_flag(enum wire_route route)
{
	return route == WIRE_ROUTE_MEMORY ? WIRE_PAST_CACHE : 0;
}

static inline enum wire_route shm_route_of_flags(uint8_t flags)
{
	return flags & WIRE_PAST_CACHE ? WIRE_ROUTE_MEMORY : WIRE_ROUTE_CACHE;
}

#endif
