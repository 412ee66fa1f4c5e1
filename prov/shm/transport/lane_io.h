/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The two lanes with a peer: writing records, ringing for them, and telling it of our reading. */
#ifndef SHM_TRANSPORT_LANE_IO_H
#define SHM_TRANSPORT_LANE_IO_H

#include "os/clock.h"
#include "os/cpu.h"
#include "shm/core/op.h"

#include <inttypes.h>

void shm_doorbell_ring(struct shm_peer *peer);

static ALWAYS_INLINE void shm_doorbell_ring_if_needed(struct shm_peer *peer)
{
	/* Pairs with the heavy fence after which the reader stops polling, in inbound.c. */
	os_light_fence(peer->tx.peer_fences);
	if (unlikely((load_relaxed(&shm_tx_lane(peer)->signals) &
		      (WIRE_POLLED | WIRE_XOFF | WIRE_REFUSED)) != WIRE_POLLED))
		shm_doorbell_ring(peer);
}

void shm_doorbell_wake_writer(struct shm_peer *peer);

/* After making room in the peer's lane to us, or clearing XOFF. */
static ALWAYS_INLINE void shm_doorbell_room(struct shm_peer *peer)
{
	/* Pairs with the heavy fence of a writer that goes to sleep, in timer.c. */
	os_light_fence(peer->tx.peer_fences);
	if (unlikely(load_relaxed(&shm_rx_lane(peer)->wants_room)))
		shm_doorbell_wake_writer(peer);
}

struct wire_record *shm_lane_make_room(struct shm_peer *peer, size_t len);

/* Before a long transfer: whether the lane has an extent, or gets one now. */
bool shm_lane_has_extent_for(struct shm_peer *peer, size_t size);

/* Takes note of a message that goes another way, and counts toward the lane's share all the same.
 */
static inline void shm_lane_count_bypass(struct shm_peer *peer, size_t size)
{
	peer->tx.bypassed += size;
}

static inline void shm_lane_choose_fence(struct shm_peer *peer)
{
	peer->tx.peer_fences = shm_peer_has(peer, WIRE_HEAVY_FENCE) &&
			       (peer->iface->domain->fabric->features & WIRE_HEAVY_FENCE);
}

/* Claims a lane in the peer's port, or gives a negative errno. */
int shm_tx_lane_open(struct shm_peer *peer, struct seg_fault *fault);
void shm_tx_lane_close(struct shm_peer *peer, enum wire_lane_state state);

/* Once a scan: gives an idle extent back, and publishes what `fi_shm stat` shows of the lane. */
void shm_tx_lane_scan(struct shm_peer *peer);

/* Maps a lane of our port, which can then be opened or freed. -ENOENT: nobody writes to it. */
int shm_rx_lane_map(struct shm_iface *iface, uint32_t index);
void shm_rx_lane_free(struct shm_iface *iface, uint32_t index);
void shm_lanes_destroy(struct shm_iface *iface);
void shm_rx_lane_open(struct shm_peer *peer, uint32_t index);
int shm_rx_lane_follow(struct shm_peer *peer, uint64_t extent);
void shm_rx_lane_close(struct shm_peer *peer, bool writer_may_live);

/* Takes the ticket of the record being read, which may be read again. Gives 0 or -ECANCELED. */
static inline int shm_lane_take_ticket(struct shm_peer *peer, uint16_t ticket)
{
	if (!ticket || peer->rx.ticket_taken_at == lane_position(&peer->rx.cursor))
		return 0;
	peer->rx.ticket_taken_at = lane_position(&peer->rx.cursor);
	peer->rx.skips_data =
		ticket_take(&shm_rx_lane(peer)->tickets, ticket, peer->tx.peer_fences);
	return peer->rx.skips_data ? -ECANCELED : 0;
}

/* These follow the last record of a message, and of an access that keeps its order. */
static ALWAYS_INLINE void shm_lane_end_message(struct shm_peer *peer, size_t len)
{
	peer->tx.messages_end = shm_tx_position(peer);
	wire_count(&peer->iface->port->stats.sent, len);
}

static inline void shm_lane_end_access(struct shm_peer *peer)
{
	peer->tx.accesses_end = shm_tx_position(peer);
}

/* Has all direct accesses from now on follow the messages so far. */
static inline void shm_lane_fence(struct shm_peer *peer)
{
	if (lane_before(peer->tx.accesses_end, peer->tx.messages_end))
		peer->tx.accesses_end = peer->tx.messages_end;
}

/* An answer may come before the reader has published its position. */
static inline void shm_lane_note_answer(struct shm_peer *peer, uint64_t position)
{
	if (lane_before(peer->tx.answered_until, position))
		peer->tx.answered_until = position;
}

/* Whether the peer is through with all records that a direct access has to follow. */
static inline bool shm_lane_may_be_bypassed(struct shm_peer *peer)
{
	if (peer->iface->order & (FI_ORDER_RAS | FI_ORDER_WAS))
		shm_lane_fence(peer);
	return !lane_before(peer->tx.answered_until, peer->tx.accesses_end) ||
	       lane_has_passed(&peer->tx.writer, peer->tx.accesses_end);
}

/* The record for a body of len bytes, or NULL if it has to wait. */
static ALWAYS_INLINE struct wire_record *shm_lane_reserve(struct shm_peer *peer, size_t len)
{
	struct wire_record *record = lane_reserve(&peer->tx.writer, len);

	return likely(record) ? record : shm_lane_make_room(peer, len);
}

/* How much more to reserve for a message's last record. A lane's own ring has none to spare. */
static inline size_t shm_lane_gap(const struct shm_peer *peer, size_t len, enum wire_copy_mode mode)
{
	const bool spaced =
		len > WIRE_INLINE_MAX && mode == WIRE_MODE_CACHE && peer->tx.writer.at.extent;

	return spaced ? WIRE_GAP : 0;
}

static ALWAYS_INLINE void shm_lane_publish(struct shm_peer *peer, const struct wire_fields *fields)
{
	util_trace("writes kind %u, %u bytes, op %#" PRIx64, fields->kind, fields->len, fields->op);
	lane_publish(&peer->tx.writer, fields);
	shm_doorbell_ring_if_needed(peer);
}

/* A longer copy's own misses overlap well enough. */
#define SHM_TAKEN_AHEAD_MAX (8 * KIB)

/* After a record of several lines and its gap: makes ready for another like it. */
static inline void shm_lane_expect_again(struct shm_peer *peer, size_t len, size_t gap)
{
	lane_expect_again(&peer->tx.writer, len + gap);
	if (gap)
		lane_want(&peer->tx.writer, min_u64(len, SHM_TAKEN_AHEAD_MAX));
}

/* How much of our lane we have filled since the peer last wrote to us. */
static ALWAYS_INLINE uint64_t shm_lane_sent_since_reply(const struct shm_peer *peer)
{
	return shm_tx_position(peer) - peer->tx.position_at_reply;
}

/*
 * After reading a batch of this size. Conversations tend to go on as they went. If we answered the
 * last batch with a line, the next can come from the peer's cache while the program is being told.
 * But if this batch is answered already, the peer is about to poll that line.
 */
static ALWAYS_INLINE void shm_lane_note_batch(struct shm_peer *peer, size_t size, bool answered,
					      bool is_burst)
{
	const uint64_t sent = shm_lane_sent_since_reply(peer);

	if (sent == CACHE_LINE && !answered)
		os_prefetch_for_write(peer->tx.writer.at.next);
	peer->rx.is_streaming = is_burst && !sent;
	peer->tx.position_at_reply += sent;
	peer->tx.expected = sent && size <= wire_record_size(WIRE_SHORT_MAX, 0) ? size : 0;
}

/*
 * A reader that has caught up with a stream takes each line as its writer works on it, and so slows
 * both. It lets the writer get ahead, for about a round trip between distant cores.
 */
#define SHM_HOLD_OFF (MICROSECOND / 2)

/* A record of ours ends that, as its answer should not wait. So do 256 polls, if the clock is
 * coarse. */
static ALWAYS_INLINE bool shm_lane_is_held_off(struct shm_peer *peer)
{
	if (likely(!peer->rx.held_off_until))
		return false;
	if (shm_lane_sent_since_reply(peer) || !++peer->rx.polls_held_off ||
	    os_now() >= peer->rx.held_off_until)
		peer->rx.held_off_until = 0;
	return peer->rx.held_off_until;
}

/*
 * After a look at the peer's lane has found nothing. A body that is asked for along with its head
 * arrives along with it, and not a miss later.
 */
static ALWAYS_INLINE void shm_lane_idle(struct shm_peer *peer)
{
	if (unlikely(peer->rx.is_streaming)) {
		peer->rx.is_streaming = false;
		if (!shm_lane_sent_since_reply(peer))
			peer->rx.held_off_until = os_now() + SHM_HOLD_OFF;
	}
	for (size_t at = CACHE_LINE; at < peer->tx.expected; at += CACHE_LINE)
		__builtin_prefetch(peer->rx.cursor.next + at);
	lane_idle(&peer->tx.writer);
}

/* Reserves, copies the body and publishes. -FI_EAGAIN: there is no room. */
int shm_lane_write(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

void shm_copy_long(struct shm_copy_loop *loop, void *to, const void *from, size_t len);

/* Copies to or from a record's body. */
static ALWAYS_INLINE void shm_copy_body(struct shm_copy_loop *loop, void *to, const void *from,
					size_t len)
{
	if (len > 2 * KIB)
		shm_copy_long(loop, to, from, len);
	else
		copy_bytes(to, from, len);
}

/* Fills a record's body from a range of a scatter list. Only a device can fail. */
static ALWAYS_INLINE int shm_lane_fill(struct shm_peer *peer, void *body, enum wire_copy_mode mode,
				       const struct iovec *iov, size_t count, size_t offset,
				       size_t len)
{
	if (!hmem_is_flat(iov, count, offset, len))
		return hmem_gather(body, iov, count, offset, len);
	if (mode == WIRE_MODE_MEMORY && len > WIRE_INLINE_MAX)
		os_copy_non_temporal(body, (const char *)iov->iov_base + offset, len);
	else
		shm_copy_body(&peer->tx.copy_loop, body, (const char *)iov->iov_base + offset, len);
	return 0;
}

/* The reverse, for a record from the peer. */
static ALWAYS_INLINE int shm_lane_scatter(struct shm_peer *peer, const struct iovec *iov,
					  size_t count, size_t offset, const void *body, size_t len)
{
	if (!hmem_is_flat(iov, count, offset, len))
		return hmem_scatter(iov, count, offset, body, len);
	shm_copy_body(&peer->rx.copy_loop, (char *)iov->iov_base + offset, body, len);
	return 0;
}

/* Writes the next DATA records for an op of the peer, and gives -FI_EAGAIN unless that was all. */
int shm_lane_write_data(struct shm_peer *peer, struct shm_payload *payload, uint64_t remote);

/* Takes one, or gives -EPROTO. In both, a device's failure goes in the payloads of both ends. */
int shm_lane_read_data(struct shm_peer *peer, struct shm_payload *payload,
		       const struct wire_fields *fields, const void *body);

static inline void shm_lane_signal(struct shm_peer *peer, uint32_t signals)
{
	peer->rx.signals = signals;
	store_relaxed(&shm_rx_lane(peer)->signals, signals);
}

static inline uint8_t shm_mode_flag(enum wire_copy_mode mode)
{
	return mode == WIRE_MODE_MEMORY ? WIRE_NON_TEMPORAL : 0;
}

static inline enum wire_copy_mode shm_mode_of_flags(uint8_t flags)
{
	return flags & WIRE_NON_TEMPORAL ? WIRE_MODE_MEMORY : WIRE_MODE_CACHE;
}

#endif
