/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Writing records to a peer, and telling it what it needs to know of our reading. */
#ifndef SHM_TRANSPORT_LANE_IO_H
#define SHM_TRANSPORT_LANE_IO_H

#include "os/cache.h"
#include "shm/core/peer.h"

struct wire_record *shm_lane_make_room(struct shm_peer *peer, size_t len);
void shm_doorbell_ring(struct shm_peer *peer);

/* Wakes a port's owner if it sleeps. Follows a full fence. */
void shm_wake_port(struct wire_port *port, uint64_t id);

/* The record for a body of len bytes, or NULL if it has to wait. */
static ALWAYS_INLINE struct wire_record *shm_lane_reserve(struct shm_peer *peer, size_t len)
{
	struct wire_record *record = lane_reserve(&peer->out, len);

	return likely(record) ? record : shm_lane_make_room(peer, len);
}

/* How much more to reserve for a message's last record. A lane's own ring has none to spare. */
static inline size_t shm_lane_gap(const struct shm_peer *peer, size_t len, enum wire_copy_mode mode)
{
	const bool spaced = len > WIRE_INLINE_MAX && mode == WIRE_MODE_CACHE && peer->out.at.extent;

	return spaced ? WIRE_GAP : 0;
}

static ALWAYS_INLINE void shm_doorbell_ring_if_needed(struct shm_peer *peer)
{
	/* Pairs with the heavy fence after which the reader stops polling, in sleep.c. */
	os_light_fence(&peer->fence);
	if (unlikely(load_relaxed(&peer->out.at.lane->signals) != WIRE_POLLED))
		shm_doorbell_ring(peer);
}

static ALWAYS_INLINE void shm_lane_publish(struct shm_peer *peer, const struct wire_fields *fields)
{
	lane_publish(&peer->out, fields);
	shm_doorbell_ring_if_needed(peer);
}

/* How much of our lane we have filled since the peer last wrote to us. */
static ALWAYS_INLINE uint64_t shm_lane_sent_since_reply(const struct shm_peer *peer)
{
	return lane_position(&peer->out.at) - peer->position_at_reply;
}

/*
 * After reading a batch of this size. Conversations tend to go on as they went. If we answered the
 * last batch with a line, the next can come from the peer's cache while the program is being told.
 */
static ALWAYS_INLINE void shm_lane_note_batch(struct shm_peer *peer, size_t size)
{
	const uint64_t sent = shm_lane_sent_since_reply(peer);

	if (sent == CACHE_LINE)
		os_prefetch_for_write(peer->out.at.next);
	peer->position_at_reply += sent;
	peer->expected = sent && size <= wire_record_size(SHM_SHORT_MAX, 0) ? size : 0;
}

/*
 * After a look at the peer's lane has found nothing. A body that is asked for along with its head
 * arrives along with it, and not a miss later.
 */
static ALWAYS_INLINE void shm_lane_idle(struct shm_peer *peer)
{
	for (size_t at = CACHE_LINE; at < peer->expected; at += CACHE_LINE)
		__builtin_prefetch(peer->in.next + at);
	lane_idle(&peer->out);
}

/* Reserves, copies the body and publishes. False if it has to wait. */
bool shm_lane_write(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* Fills a record's body from a range of a scatter list. */
void shm_lane_fill(void *body, enum wire_copy_mode mode, const struct iovec *iov, size_t count,
		   size_t offset, size_t len);

/* Writes an operation's next DATA records. True once all are written. */
bool shm_lane_write_data(struct shm_op *op);

static inline bool shm_peer_has_xoff(const struct shm_peer *peer)
{
	return load_relaxed(&peer->out.at.lane->signals) & WIRE_XOFF;
}

static inline void shm_lane_signal(struct shm_peer *peer, uint32_t signals)
{
	peer->signals = signals;
	store_relaxed(&peer->in.lane->signals, signals);
}

void shm_doorbell_wake_writer(struct shm_peer *peer);

/* After making room in the peer's lane to us, or lifting a hold. */
static ALWAYS_INLINE void shm_doorbell_room(struct shm_peer *peer)
{
	/* Pairs with the heavy fence of a writer that goes to sleep, in sleep.c. */
	os_light_fence(&peer->fence);
	if (unlikely(load_relaxed(&peer->in.lane->wants_room)))
		shm_doorbell_wake_writer(peer);
}

/* Answers a request of the peer, now or when there is room. An operation must be ready. */
void shm_ack(struct shm_peer *peer, uint64_t remote, int err);

/* The same for an operation that is through, and that this frees. */
void shm_ack_and_free(struct shm_op *op, int err);

/* Has an operation wait its turn among the replies. */
void shm_lane_queue_reply(struct shm_op *op, enum shm_step step);
void shm_replies_flush(struct shm_peer *peer);

static inline uint8_t shm_mode_flag(enum wire_copy_mode mode)
{
	return mode == WIRE_MODE_MEMORY ? WIRE_NON_TEMPORAL : 0;
}

static inline enum wire_copy_mode shm_mode_of_flags(uint8_t flags)
{
	return flags & WIRE_NON_TEMPORAL ? WIRE_MODE_MEMORY : WIRE_MODE_CACHE;
}

#endif
