/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Rendezvous: the sender says where its message is (RTS), and the receiver fetches it when it has a
 * receive. What it does not copy directly, it asks for (CTS), and gets in DATA records.
 */
#include "shm/proto/message.h"
#include "shm/proto/protocols.h"
#include "shm/transport/copy.h"
#include "shm/transport/lane_io.h"

/* No process has more address space than this. */
#define LARGEST_MESSAGE (UINT64_C(1) << 56)

static int issue(struct shm_peer *peer, const struct shm_request *request, enum wire_copy_mode mode)
{
	const struct iovec *iov = request->buffer.iov;
	struct wire_rts rts = { { request->len } };

	/* The kernel cannot copy device memory, so only a handle has a use for its address. */
	if (!(request->flags & SHM_DEVICE))
		shm_buffer_describe(&rts.buffer, iov, request->buffer.count);
	else if (request->buffer.count == 1 && shm_ipc_may_work(peer))
		hmem_export(iov->iov_base, request->len, &rts.handle);
	if (rts.handle.id)
		shm_buffer_describe(&rts.buffer,
				    &(struct iovec){ hmem_unmark(iov->iov_base), request->len }, 1);

	const size_t len = rts.handle.id ? sizeof(rts) :
					   sizeof(rts.header) + request->buffer.count *
									sizeof(*rts.buffer.parts);

	if (!shm_lane_reserve(peer, len))
		return -FI_EAGAIN;

	struct shm_op *op = shm_op_new(peer, &shm_proto_rndv, SHM_SEND);
	struct wire_fields fields = shm_send_fields(request, WIRE_RNDV, len, op);

	fields.ticket = shm_op_draw_ticket(op);
	rts.header.sent_at = shm_send_time(peer, request->len);
	shm_lane_write(peer, &fields, &rts);
	shm_lane_end_message(peer, request->len);
	if (request->len <= SHM_RNDV_ABOVE && !shm_mode_is_kernel(mode))
		shm_lane_count_bypass(peer, request->len);
	shm_op_keep(op, request, mode);
	shm_op_wait(op, SHM_AWAITING_ACK);
	return 0;
}

static int on_first_record(struct shm_peer *peer, const struct wire_fields *fields,
			   const void *body)
{
	struct wire_rts rts = { 0 };
	struct shm_match found;
	struct shm_op *op;
	int err;

	if (fields->len > sizeof(rts))
		return -EPROTO;
	copy_bytes(&rts, body, fields->len);
	if (!rts.header.size || rts.header.size >= LARGEST_MESSAGE || !fields->op)
		return -EPROTO;

	const struct util_message message = shm_message_of(peer, fields, rts.header.size);

	err = shm_match(peer, &message, 0, fields->ticket, &found);
	if (err)
		return err == -ECANCELED ? 0 : err;
	op = shm_receive_new(peer, &shm_proto_rndv, fields, &message, found);
	op->in.rts = rts;
	if (found.recv) {
		shm_op_defer(op, SHM_COPYING);
		return 0;
	}
	op->in.ticket = peer->iface->match.peer_srx ? 0 : fields->ticket;
	shm_op_wait(op, SHM_AWAITING_MATCH);
	if (message.size <= SHM_RNDV_ABOVE && !op->in.answer_at_match)
		shm_op_start_timeout(op);
	return 0;
}

static void ask_for_data(struct shm_op *op)
{
	op->payload.mode = shm_mode_for_lane(shm_mode_from(op->peer, op->in.message.size));
	shm_op_defer(op, SHM_ANNOUNCING);
}

/* Buffers a message that has found no receive, so that its sender can go on. */
static void time_out(struct shm_op *op)
{
	shm_modes_note_stall(&op->peer->modes, op->in.message.size,
			     shm_rx_lane(op->peer)->mode_hints);
	if (op->peer->unexp.bytes + op->payload.end > shm_env.unexpected_limit ||
	    shm_unexp_commit(op->in.unexp) || shm_unexp_make_room(op->in.unexp, op->payload.end))
		return;
	shm_receive_into_buffer(op);
	ask_for_data(op);
}

/* Starts a direct copy, if one is to be had. A message that SAR could carry has come for that. */
static void start_copy(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;
	const struct wire_rts *rts = &op->in.rts;
	const struct shm_buffer far = shm_buffer_described(&rts->buffer);
	const uint64_t address = rts->buffer.parts[0].address;
	const struct hmem_mapping *mapping = shm_ipc_map(
		peer, &rts->handle, address, op->payload.end, op->payload.iov->iov_base);
	enum wire_copy_mode mode = shm_mode_from(peer, rts->header.size);

	if (rts->header.size > SHM_RNDV_ABOVE && rts->header.sent_at)
		op->in.rts.header.sent_at = shm_time_with_mode(rts->header.sent_at, mode);
	if (!shm_mode_is_kernel(mode) && rts->header.size <= SHM_RNDV_ABOVE && !shm_env.pins_mode)
		mode = WIRE_MODE_KERNEL_ALONE;
	if (mapping) {
		op->payload.mode = WIRE_MODE_WINDOW;
		shm_copy_start_on_device(op, OS_PULL, mapping, address - rts->handle.base);
	} else if (shm_mode_is_kernel(mode) && far.count && !rts->handle.id &&
		   !hmem_is_among(op->payload.iov, op->payload.iov_count) && shm_cma_works(peer)) {
		op->payload.mode = mode;
		shm_copy_start(op, OS_PULL, far.iov, far.count);
	}
}

static int copy(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	if (peer->copy.payload != &op->payload) {
		peer->rts_awaits_copy = peer->copy.payload;
		/* The program may exit once it has the message, so its ACK must find room. */
		if (peer->copy.payload || !shm_lane_reserve(peer, 0))
			return -FI_EAGAIN;
		op->payload.end = min_u64(op->payload.end, op->in.recv ? op->in.recv->len : 0);
		/* The time of a part says nothing of the mode. */
		if (op->payload.end < op->in.message.size)
			op->in.rts.header.sent_at = 0;
		if (op->payload.end)
			start_copy(op);
	}
	if (peer->copy.payload && shm_copy_step(peer))
		return -FI_EAGAIN;
	/* A sender that has given up may have reused its buffer while we read it. */
	atomic_thread_fence(memory_order_acquire);
	if (load_acquire(&shm_rx_lane(peer)->state) != WIRE_LANE_OPEN)
		op->payload.err = -FI_ECONNRESET;
	if (op->payload.done == op->payload.end)
		shm_receive_finish(op);
	else
		ask_for_data(op);
	return 0;
}

static int write_cts(struct shm_op *op)
{
	const struct wire_span span = { op->payload.done, op->payload.end };
	const struct wire_fields fields = { WIRE_CTS, shm_mode_flag(op->payload.mode), sizeof(span),
					    op->id, .op = op->remote };

	if (shm_lane_write(op->peer, &fields, &span))
		return -FI_EAGAIN;
	shm_op_wait(op, SHM_FILLING);
	return 0;
}

static int resume(struct shm_op *op)
{
	if (op->role == SHM_RECEIVE)
		return op->step == SHM_COPYING ? copy(op) : write_cts(op);
	if (shm_lane_write_data(op->peer, &op->payload, op->remote))
		return -FI_EAGAIN;
	shm_op_wait(op, SHM_AWAITING_ACK);
	return 0;
}

static int on_cts(struct shm_op *op, const struct wire_fields *fields, const void *body)
{
	const struct wire_span span = *(const struct wire_span *)body;

	if (op->step != SHM_AWAITING_ACK || op->remote || !fields->tag ||
	    fields->tag > WIRE_OP_MASK || fields->len != sizeof(span) || span.start >= span.end ||
	    span.end > op->request.len)
		return -EPROTO;
	op->remote = fields->tag;
	op->payload.done = span.start;
	op->payload.end = span.end;
	op->payload.mode = shm_mode_of_flags(fields->flags);
	shm_op_defer(op, SHM_STREAMING);
	return 0;
}

static int on_record(struct shm_op *op, const struct wire_fields *fields, const void *body)
{
	if (op->role == SHM_RECEIVE)
		return shm_receive_on_data(op, fields, body);
	return (fields->kind == WIRE_CTS ? on_cts : shm_send_on_ack)(op, fields, body);
}

const struct shm_proto shm_proto_rndv = {
	.kind = WIRE_RNDV,
	/* An RTS can be cancelled until it is matched. */
	.takes_ticket = true,
	.issue = issue,
	.resume = resume,
	.on_first_record = on_first_record,
	.on_record = on_record,
	.time_out = time_out,
	.abort = shm_receive_abort,
};
