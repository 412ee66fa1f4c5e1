/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shuttle: a message in a shuttle. Its DATA records only say how much more of it is there. */
#include "shm/transport/shuttle.h"

#include "shm/core/comp.h"
#include "shm/proto/message.h"
#include "shm/proto/protocols.h"
#include "shm/transport/lane_io.h"

/* The reader starts on a chunk while the next is written, but each chunk costs both a miss. */
#define CHUNKS_PER_MESSAGE 6
#define SMALLEST_CHUNK (8 * KIB)
#define LARGEST_CHUNK (16 * KIB)

static_assert(SHM_RNDV_ABOVE <= WIRE_SMALL_EXTENT_SIZE, "a message fits");

static size_t chunk_for(size_t len)
{
	const size_t most = clamp_u64(len / CHUNKS_PER_MESSAGE, SMALLEST_CHUNK, LARGEST_CHUNK);

	return round_up(len / max_u64(len / most, 1) + 1, CACHE_LINE);
}

/* The room comes first: a shuttle that is claimed has to be used, or its reader never frees it. */
bool shm_shuttle_fits(struct shm_peer *peer, const struct shm_request *request)
{
	const size_t len = request->len;

	return len <= SHM_RNDV_ABOVE && !(request->flags & SHM_DEVICE) &&
	       shm_lane_has_extent_for(peer, len) &&
	       shm_lane_reserve(peer, len / chunk_for(len) * CACHE_LINE + CACHE_LINE) &&
	       shm_shuttle_find(peer);
}

/* All its records have room, so the message is whole within the call. */
static int issue(struct shm_peer *peer, const struct shm_request *request, enum wire_copy_mode mode)
{
	const size_t len = request->len;
	const size_t chunk = chunk_for(len);
	struct shm_shuttle *shuttle = shm_shuttle_find(peer);

	if (shm_shuttle_depart(peer, shuttle))
		return -FI_EAGAIN;

	const struct wire_shuttle header = { { len, shm_send_time(peer, len) },
					     shm_shuttle_name(peer, shuttle),
					     min_u64(chunk, len) };
	struct shm_op *op = shm_awaits_delivery(peer->iface, request->flags) ?
				    shm_op_new(peer, &shm_proto_shuttle, SHM_SEND) :
				    NULL;
	struct wire_fields first = shm_send_fields(request, WIRE_SHUTTLE, sizeof(header), op);

	first.ticket = op ? shm_op_draw_ticket(op) : 0;
	for (size_t done = 0; done < len; done += chunk) {
		const size_t part = min_u64(chunk, len - done);

		shm_lane_fill(peer, (char *)shuttle->extent.start + done, mode, request->buffer.iov,
			      request->buffer.count, done, part);
		shm_lane_write(peer,
			       done ? &(struct wire_fields){ WIRE_DATA, .data = part } : &first,
			       &header);
	}
	lane_run_ahead(&peer->tx.writer);
	shm_lane_end_message(peer, len);
	shm_lane_count_bypass(peer, len);
	shm_send_written(peer, request, op, mode);
	return 0;
}

static int take_chunk(struct shm_op *op, uint64_t len)
{
	struct shm_shuttle *shuttle = op->in.shuttle;

	if (op->step != SHM_FILLING || !shuttle->extent.start || len > UINT16_MAX ||
	    shm_lane_read_data(op->peer, &op->payload,
			       &(struct wire_fields){ WIRE_DATA, .len = (uint16_t)len },
			       (char *)shuttle->extent.start + op->payload.done))
		return -EPROTO;
	if (op->payload.done == op->payload.end) {
		shm_shuttle_arrive(op->peer, shuttle);
		shm_receive_finish(op);
	}
	return 0;
}

static int on_first_record(struct shm_peer *peer, const struct wire_fields *fields,
			   const void *body)
{
	const struct wire_shuttle first = *(const struct wire_shuttle *)body;
	const struct util_message message = shm_message_of(peer, fields, first.header.size);
	struct shm_shuttle *shuttle;
	struct shm_match found = { 0 };
	struct shm_op *op;
	int err;

	if (fields->len != sizeof(first) || !message.size || message.size > SHM_RNDV_ABOVE)
		return -EPROTO;
	err = shm_shuttle_expect(peer, first.name, &shuttle);
	if (!err)
		err = shm_lane_take_ticket(peer, fields->ticket);
	if (!err)
		err = shm_match(peer, &message, message.size, 0, &found);
	/* A cancelled message is read into nothing, since it brings the shuttle all the same. */
	if (err && err != -ECANCELED)
		return err;
	op = shm_receive_new(peer, &shm_proto_shuttle, fields, &message, found);
	op->remote = err ? 0 : op->remote;
	op->payload.mode = WIRE_MODE_SHUTTLE;
	op->in.rts.header = first.header;
	op->in.shuttle = shuttle;
	shm_op_start_filling(op);
	return take_chunk(op, first.filled);
}

static int on_record(struct shm_op *op, const struct wire_fields *fields, const void *body)
{
	if (op->role == SHM_SEND)
		return shm_send_on_ack(op, fields, body);
	return fields->kind == WIRE_DATA ? take_chunk(op, fields->data) : -EPROTO;
}

const struct shm_proto shm_proto_shuttle = {
	.kind = WIRE_SHUTTLE,
	.takes_ticket = true,
	.issue = issue,
	.on_first_record = on_first_record,
	.on_record = on_record,
	.abort = shm_receive_abort,
};
