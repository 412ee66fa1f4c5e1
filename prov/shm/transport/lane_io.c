/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/lane_io.h"

#include "base/iov.h"

#include "shm/proto/rma_target.h"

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

void shm_wake_port(struct wire_port *port, uint64_t id)
{
	const uint32_t asleep = wire_take_sleeper(port);

	if (asleep & WIRE_ON_FUTEX)
		os_ring(&port->wake_word);
	if (asleep & WIRE_ON_FIFO)
		os_fifo_ring(shm_path_of(WIRE_PORT_MAGIC, id, SEG_FIFO_SUFFIX).chars);
}

void shm_doorbell_ring(struct shm_peer *peer)
{
	const uint32_t signals = load_relaxed(&peer->out.at.lane->signals);

	if (!(signals & WIRE_POLLED)) {
		wire_ring_doorbell(peer->out.at.port, peer->out.at.index);
		shm_wake_port(peer->out.at.port, peer->node.hash);
	}
	if (signals & WIRE_REFUSED)
		shm_session_close(peer, FI_ECONNRESET);
	else if (signals & WIRE_XOFF)
		shm_peer_update_can_send(peer);
}

void shm_doorbell_wake_writer(struct shm_peer *peer)
{
	if (atomic_exchange(&peer->in.lane->wants_room, 0) && peer->map)
		shm_wake_port(shm_peer_port(peer), peer->node.hash);
}

/* After a failure, that size is not tried again until the watch's next round. */
static bool grow(struct shm_peer *peer, bool large)
{
	if (peer->out.at.extent > (large ? WIRE_SMALL_EXTENTS : 0) || peer->may_not_grow[large])
		return false;
	peer->may_not_grow[large] = !shm_files_have_room() || lane_grow(&peer->out, large);
	if (!peer->may_not_grow[large])
		shm_doorbell_ring_if_needed(peer);
	return !peer->may_not_grow[large];
}

/* Whether the lane has carried enough in this round to pay for a large extent's pages. */
static bool is_heavily_used(const struct shm_peer *peer, size_t len)
{
	return len > WIRE_INLINE_MAX &&
	       lane_position(&peer->out.at) - peer->position_at_scan > WIRE_LARGE_EXTENT_SIZE;
}

/* Progress tries again, and draws the conclusions from a failure. */
static bool connect_for_reply(struct shm_peer *peer)
{
	return !peer->session.tx_failing_since && peer->session.state == SHM_SESSION_OPEN &&
	       !shm_session_connect(peer);
}

struct wire_record *shm_lane_make_room(struct shm_peer *peer, size_t len)
{
	struct wire_record *record;
	uint32_t stamp;

	if (!peer->out.at.lane && !connect_for_reply(peer))
		return NULL;
	stamp = peer->out.at.stamp;
	lane_make_room(&peer->out, len);
	if (peer->out.at.stamp != stamp)
		shm_doorbell_ring_if_needed(peer);
	if (is_heavily_used(peer, len) && !grow(peer, true))
		grow(peer, false);
	record = lane_reserve(&peer->out, len);
	return !record && grow(peer, false) ? lane_reserve(&peer->out, len) : record;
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

	if (!peer->out.at.lane && !connect_for_reply(peer))
		return false;
	chunk = peer->out.at.extent || grow(peer, false) ? chunk_for(op) : CHUNK_WITHOUT_EXTENT;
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
			lane_want(&peer->out, min_u64(op->size, WANTED_FOR_STREAM));
	}
	return op->done == op->size;
}

void shm_lane_queue_reply(struct shm_op *op, enum shm_step step)
{
	op->step = step;
	list_move(&op->peer->replies, &op->link);
	shm_peer_schedule(op->peer);
}

static bool write_answer(struct shm_peer *peer, uint64_t remote, int err, const void *bytes,
			 size_t len)
{
	const struct wire_fields fields = {
		.kind = WIRE_ACK,
		.len = (uint16_t)len,
		.tag = (uint64_t)err,
		.op = remote,
	};

	return shm_lane_write(peer, &fields, bytes);
}

void shm_ack(struct shm_peer *peer, uint64_t remote, int err)
{
	struct shm_op *op;

	if ((!remote && !err) || write_answer(peer, remote, err, NULL, 0))
		return;
	op = shm_op_new(peer, SHM_REPLY);
	op->remote = remote;
	op->err = err;
	shm_lane_queue_reply(op, SHM_NEW);
}

void shm_ack_and_free(struct shm_op *op, int err)
{
	struct shm_peer *peer = op->peer;
	const uint64_t remote = op->remote;

	shm_op_free(op);
	shm_ack(peer, remote, err);
}

/* False if it has to go on waiting. */
static bool write_reply(struct shm_op *op)
{
	if (op->step == SHM_SENDING_CTS) {
		const struct wire_fields fields = { WIRE_CTS, shm_mode_flag(op->mode),
						    0,	      op->id,
						    op->size, op->remote };

		if (!shm_lane_write(op->peer, &fields, NULL))
			return false;
		op->step = SHM_FILLING;
		list_remove(&op->link);
	} else if (op->role == SHM_REPLY) {
		if (!write_answer(op->peer, op->remote, op->err, op->bytes, op->size))
			return false;
		shm_op_free(op);
	} else if (!shm_lane_write_data(op)) {
		return false;
	} else if (op->role == SHM_RMA_TARGET) {
		shm_rma_target_finish(op);
	} else {
		list_remove(&op->link);
		shm_op_await(op);
	}
	return true;
}

void shm_replies_flush(struct shm_peer *peer)
{
	while (!list_empty(&peer->replies) &&
	       write_reply(list_first(&peer->replies, struct shm_op, link)))
		continue;
}
