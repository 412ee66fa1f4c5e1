/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/lane_io.h"

#include "base/iov.h"

/*
 * The reader starts on a chunk while the next is written, and each costs a few lines' time. So
 * chunks are small where the reader is waiting, and large where it has earlier ones to work on.
 */
#define CHUNKS_PER_STREAM 8
#define SMALLEST_CHUNK (4 * KIB)
#define LARGEST_CHUNK (32 * KIB)
#define CHUNK_WITHOUT_EXTENT (2 * KIB)
#define BYTES_PER_TURN MIB
/* Later chunks' misses pass while the reader copies the earlier. */
#define WANTED_FOR_STREAM (16 * KIB)

/* After a failure, that size is not tried again until the next scan. */
static bool grow(struct shm_peer *peer, bool large)
{
	if (peer->tx.writer.at.extent > (large ? WIRE_SMALL_EXTENTS : 0) ||
	    peer->tx.may_not_grow[large])
		return false;
	peer->tx.may_not_grow[large] = !shm_files_have_room() || lane_grow(&peer->tx.writer, large);
	if (!peer->tx.may_not_grow[large])
		shm_doorbell_ring_if_needed(peer);
	return !peer->tx.may_not_grow[large];
}

/* Whether the lane has carried enough since the last scan to pay for a large extent's pages. */
static bool is_heavily_used(const struct shm_peer *peer, size_t len)
{
	return len > WIRE_INLINE_MAX &&
	       shm_tx_position(peer) - peer->tx.position_at_scan > WIRE_LARGE_EXTENT_SIZE;
}

struct wire_record *shm_lane_make_room(struct shm_peer *peer, size_t len)
{
	struct wire_record *record;
	uint32_t stamp;

	if (!shm_tx_lane(peer))
		return NULL;
	stamp = peer->tx.writer.at.stamp;
	lane_make_room(&peer->tx.writer, len);
	if (peer->tx.writer.at.stamp != stamp)
		shm_doorbell_ring_if_needed(peer);
	if (is_heavily_used(peer, len) && !grow(peer, true))
		grow(peer, false);
	record = lane_reserve(&peer->tx.writer, len);
	return !record && grow(peer, false) ? lane_reserve(&peer->tx.writer, len) : record;
}

bool shm_lane_write(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct wire_record *record = shm_lane_reserve(peer, fields->len);

	if (!record)
		return false;
	copy_bytes(wire_record_body(record, fields->len), body, fields->len);
	shm_lane_publish(peer, fields);
	return true;
}

void shm_lane_fill(void *body, enum wire_copy_mode mode, const struct iovec *iov, size_t count,
		   size_t offset, size_t len)
{
	if (mode == WIRE_MODE_MEMORY && count == 1 && len > WIRE_INLINE_MAX)
		os_copy_non_temporal(body, (const char *)iov->iov_base + offset, len);
	else
		iov_gather(body, iov, count, offset, len);
}

static size_t chunk_for(const struct shm_op *op)
{
	const uint64_t share = (op->size + shm_lane_sent_since_reply(op->peer)) / CHUNKS_PER_STREAM;

	return clamp_u64(share - share % KIB, SMALLEST_CHUNK, LARGEST_CHUNK);
}

bool shm_lane_write_data(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;
	const size_t end = op->done + min_u64(op->size - op->done, BYTES_PER_TURN);
	size_t chunk;

	chunk = peer->tx.writer.at.extent || grow(peer, false) ? chunk_for(op) :
								 CHUNK_WITHOUT_EXTENT;
	while (op->done < end) {
		const size_t len = min_u64(chunk, op->size - op->done);
		const size_t gap =
			op->done + len == op->size ? shm_lane_gap(peer, len, op->mode) : 0;
		const struct wire_fields fields = { WIRE_DATA, gap ? WIRE_SPACED : 0, (uint16_t)len,
						    .op = op->remote };
		struct wire_record *record = shm_lane_reserve(peer, len + gap);

		if (!record)
			break;
		shm_lane_fill(wire_record_body(record, fields.len), op->mode, op->iov,
			      op->iov_count, op->done, fields.len);
		shm_lane_publish(peer, &fields);
		op->done += len;
		if (gap)
			lane_want(&peer->tx.writer, min_u64(op->size, WANTED_FOR_STREAM));
	}
	return op->done == op->size;
}

int shm_tx_lane_open(struct shm_peer *peer)
{
	struct wire_port *port = shm_peer_port(peer);
	const int index = wire_lane_claim(port, peer->iface->id, &peer->iface->identity);

	if (index < 0)
		return index;
	lane_writer_init(&peer->tx.writer, port, (uint32_t)index);
	peer->tx.position_at_reply = peer->tx.position_at_scan = LANE_FIRST_POSITION;
	shm_doorbell_ring(peer);
	return 0;
}

void shm_tx_lane_close(struct shm_peer *peer)
{
	/* This spares the peer the wait for its timer. We do not touch the lane again. */
	if (lane_reserve(&peer->tx.writer, 0))
		shm_lane_publish(peer,
				 &(struct wire_fields){ .kind = WIRE_CM, .tag = WIRE_SHUTDOWN });
	if (shm_tx_lane(peer))
		store_release(&shm_tx_lane(peer)->state, WIRE_LANE_CLOSED);
	peer->tx = (struct shm_tx_state){ 0 };
}

void shm_rx_lane_open(struct shm_peer *peer, uint32_t index)
{
	peer->iface->lanes.readers[index] = peer;
	lane_cursor_init(&peer->rx.cursor, peer->iface->port, index);
	peer->rx.ticket_taken_at = LANE_FIRST_POSITION - 1;
}

bool shm_rx_lanes_cover(struct shm_iface *iface, uint32_t index)
{
	struct shm_peer **readers =
		util_array_cover(iface->lanes.readers, &iface->lanes.count, index);

	if (readers)
		iface->lanes.readers = readers;
	return readers;
}

void shm_rx_lane_close(struct shm_peer *peer, bool writer_may_live)
{
	/* The timer frees a refused lane when its writer has let go. */
	if (writer_may_live)
		shm_lane_signal(peer, WIRE_REFUSED);
	else
		wire_lane_free(peer->iface->port, peer->rx.cursor.index);
	peer->iface->lanes.readers[peer->rx.cursor.index] = NULL;
	peer->rx = (struct shm_rx_state){ 0 };
}

void shm_tx_lane_scan(struct shm_peer *peer)
{
	struct wire_lane *lane = shm_tx_lane(peer);
	const uint64_t position = shm_tx_position(peer);

	if (peer->tx.writer.at.extent && position == peer->tx.position_at_scan &&
	    !peer->ops.backlog_len && lane_has_passed(&peer->tx.writer, position)) {
		lane_shrink(&peer->tx.writer);
		shm_doorbell_ring_if_needed(peer);
	}
	peer->tx.position_at_scan = shm_tx_position(peer);
	memset(peer->tx.may_not_grow, 0, sizeof(peer->tx.may_not_grow));
	store_relaxed(&lane->head, shm_tx_position(peer) - LANE_FIRST_POSITION);
	store_relaxed(&lane->queued, (uint32_t)peer->ops.backlog_len);
	store_relaxed(&lane->unanswered, (uint32_t)shm_peer_unanswered(peer));
}
