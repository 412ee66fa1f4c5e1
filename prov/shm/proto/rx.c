/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/rx.h"

#include "base/iov.h"
#include "shm/core/comp.h"
#include "shm/proto/ack.h"
#include "shm/proto/rma_target.h"
#include "shm/transport/cma.h"
#include "shm/transport/lane_io.h"

#include <errno.h>

/* No process has more address space than this. */
#define LARGEST_MESSAGE (UINT64_C(1) << 56)

static void learn(struct shm_peer *peer, size_t size, enum wire_copy_mode mode, uint64_t since)
{
	const bool follows = shm_tx_lane(peer) && peer->iface->id > peer->node.hash;
	const struct shm_sample sample = { size,
					   mode,
					   since,
					   since ? os_now() : 0,
					   shm_cma_may_work(peer),
					   peer->iface->timer.oversubscribed,
					   follows ? &shm_tx_lane(peer)->mode_hints : NULL };

	wire_count(&peer->iface->port->stats.modes[mode], size);
	if (size > SHM_SHORT_MAX && mode != WIRE_MODE_WINDOW &&
	    shm_modes_learn(&peer->modes, &sample))
		store_relaxed(&shm_rx_lane(peer)->mode_hints, peer->modes.mode_hints);
}

static void complete(struct shm_op *op)
{
	if (op->in.recv)
		shm_complete_rx(op->peer, op->in.recv, &op->in.message, op->err);
	shm_ack_and_free(op, 0);
}

/* All the bytes that will come have come. */
static void on_filled(struct shm_op *op)
{
	struct shm_unexp *unexp = op->in.unexp;

	if (op->size)
		learn(op->peer, op->size, op->mode, op->in.rts.header.sent_at);
	shm_op_stop_filling(op);
	if (unexp && op->in.answer_at_match) {
		op->step = SHM_BUFFERED;
		return;
	}
	if (unexp) {
		unexp->op = NULL;
		unexp->err = op->err;
	}
	complete(op);
}

static void target_unexp_buffer(struct shm_op *op)
{
	op->in.bounce = (struct iovec){ op->in.unexp->bytes, op->size };
	op->iov = &op->in.bounce;
	op->iov_count = 1;
}

static void send_cts(struct shm_op *op)
{
	op->mode = shm_hinted_mode(op->peer->modes.mode_hints, op->size);
	if (op->mode == WIRE_MODE_CMA)
		op->mode = WIRE_MODE_CACHE;
	shm_op_queue_reply(op, SHM_SENDING_CTS);
}

/* Gives an operation its receive, or with NULL none, and lets it go on. */
static void match(struct shm_op *op, struct util_recv *recv)
{
	op->in.recv = recv;
	op->in.unexp = NULL;
	op->iov = recv ? recv->iov : NULL;
	op->iov_count = recv ? recv->iov_count : 0;
	if (op->step == SHM_BUFFERED) {
		complete(op);
	} else if (op->step == SHM_AWAITING_MATCH) {
		op->size = min_u64(op->size, recv ? recv->len : 0);
		shm_op_queue_copy(op);
	}
}

void shm_unexp_deliver(struct shm_unexp *unexp, struct util_recv *recv)
{
	const struct util_message message = unexp->base.message;
	struct shm_peer *peer = unexp->peer;
	struct shm_op *op = unexp->op;
	int err = unexp->err;

	if (recv && !err)
		err = hmem_scatter(recv->iov, recv->iov_count, 0, unexp->bytes,
				   op ? op->done : message.size);
	shm_unexp_free(unexp);
	if (op && err)
		op->err = err;
	if (op && op->step == SHM_AWAITING_MATCH)
		op->in.rts.header.sent_at = os_now();
	if (op)
		match(op, recv);
	else if (recv)
		shm_complete_rx(peer, recv, &message, err);
}

bool shm_unexp_commit(struct shm_unexp *unexp)
{
	struct shm_peer *peer = unexp->peer;
	struct shm_op *op = unexp->op;
	const uint16_t ticket = op ? op->ticket : 0;

	if (!ticket)
		return true;
	op->ticket = 0;
	if (ticket_take(&shm_rx_lane(peer)->tickets, ticket, peer->tx.peer_fences))
		return true;
	util_match_dequeue(peer->iface->match.queues, &unexp->base);
	shm_unexp_free(unexp);
	shm_op_free(op);
	return false;
}

void shm_rndv_drop_cancelled(struct shm_peer *peer)
{
	const struct wire_tickets *tickets = &shm_rx_lane(peer)->tickets;
	uint64_t any = 0;

	for (size_t i = 0; i < WIRE_TICKET_WORDS && !list_empty(&peer->ops.all); i++)
		any |= load_relaxed(&tickets->cancelled[i]);
	if (!any)
		return;
	list_for_each (at, &peer->ops.all) {
		const struct shm_op *op = container_of(at, struct shm_op, member);

		if (op->role == SHM_RECEIVE && op->ticket &&
		    ticket_is_cancelled(tickets, op->ticket))
			shm_unexp_commit(op->in.unexp);
	}
}

void shm_rndv_buffer(struct shm_op *op)
{
	if (op->peer->unexp.bytes + op->size > shm_env.unexpected_limit ||
	    !shm_unexp_commit(op->in.unexp) || !shm_unexp_make_room(op->in.unexp, op->size))
		return;
	target_unexp_buffer(op);
	send_cts(op);
}

void shm_receive_abort(struct shm_op *op, int err)
{
	if (op->in.recv)
		shm_complete_rx(op->peer, op->in.recv, &op->in.message, err);
	if (op->in.unexp) {
		op->in.unexp->op = NULL;
		op->in.unexp->err = op->step == SHM_BUFFERED ? op->err : err;
	}
}

static bool start_copy(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;
	const bool cma_hinted = op->in.message.size <= SHM_RNDV_ABOVE ||
				shm_hinted_mode(peer->modes.mode_hints, op->size) == WIRE_MODE_CMA;
	struct shm_buffer far;

	if (op->in.handle.id)
		return shm_copy_start_on_device(op, OS_PULL, &op->in.handle,
						op->in.rts.buffer.parts[0].address, 0);
	if (op->in.rts.window.len && shm_copy_start_from_window(op, &op->in.rts.window))
		return true;
	if (!cma_hinted || !op->in.rts.buffer.count || hmem_is_among(op->iov, op->iov_count) ||
	    !shm_cma_works(peer) || !shm_buffer_read(&far, &op->in.rts.buffer))
		return false;
	shm_cma_start(op, OS_PULL, &far, 0, true);
	return true;
}

bool shm_rndv_progress(struct shm_peer *peer)
{
	struct shm_op *op = list_first(&peer->ops.matched, struct shm_op, link);
	enum shm_copy_state state = op->size ? SHM_COPY_FAILED : SHM_COPY_DONE;

	if (peer->cma.copy.op != op && (peer->cma.copy.op || !shm_lane_reserve(peer, 0)))
		return false;
	if (peer->cma.copy.op || (op->size && start_copy(op)))
		state = shm_copy_step(peer);
	if (state == SHM_COPY_DONE)
		on_filled(op);
	else if (state == SHM_COPY_FAILED)
		send_cts(op);
	return state != SHM_COPY_WAITING;
}

static bool has_handle(const struct wire_fields *fields)
{
	return fields->kind == WIRE_RTS && fields->len == sizeof(struct wire_device_rts);
}

/* Reads what a record says of its message into a wire_rts, whichever kind it is. */
static bool read_notice(struct wire_rts *rts, const struct wire_fields *fields, const void *body)
{
	if (fields->kind == WIRE_EAGER) {
		const bool timed = (fields->flags & WIRE_TIMED) && fields->len > WIRE_INLINE_MAX;

		rts->header.size = fields->len;
		rts->header.sent_at = timed ? ((const struct wire_record *)body - 1)->sent_at : 0;
		return true;
	}
	const size_t len = fields->kind == WIRE_RTS ? sizeof(*rts) : sizeof(rts->header);

	if (fields->len != len && !has_handle(fields))
		return false;
	memcpy(rts, body, len);
	if (fields->kind == WIRE_SAR)
		return rts->header.size && rts->header.size <= WIRE_SAR_MAX;
	return rts->header.size && rts->header.size < LARGEST_MESSAGE && fields->op;
}

static void start_op(struct shm_op *op, const struct wire_fields *fields, struct util_recv *recv)
{
	struct shm_unexp *unexp = op->in.unexp;

	op->remote = fields->op;
	op->mode = shm_mode_of_flags(fields->flags);
	op->size = op->in.message.size;
	op->in.recv = NULL;
	op->in.answer_at_match = fields->flags & WIRE_AT_MATCH;
	if (fields->kind == WIRE_EAGER) {
		op->step = SHM_BUFFERED;
		op->done = op->size;
	} else if (fields->kind == WIRE_SAR) {
		shm_op_start_filling(op);
	} else {
		op->step = SHM_AWAITING_MATCH;
		op->ticket = unexp && !op->peer->iface->match.peer_srx ? fields->ticket : 0;
	}
	if (!unexp) {
		match(op, recv);
		return;
	}
	unexp->op = op;
	if (op->step == SHM_FILLING)
		target_unexp_buffer(op);
	else if (op->step == SHM_AWAITING_MATCH && op->size <= SHM_RNDV_ABOVE &&
		 !op->in.answer_at_match)
		shm_op_start_timeout(op);
}

int shm_handle_msg(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct wire_rts rts;
	struct shm_op *op;

	if (peer->ops.filling || !read_notice(&rts, fields, body))
		return -EPROTO;

	const struct util_message message = shm_message_of(peer, fields, rts.header.size);

	if (!shm_op_ready(peer->iface))
		return -EAGAIN;
	struct shm_match found = { 0 };
	int err = peer->iface->match.matcher->match(peer, &message,
						    fields->kind == WIRE_RTS ? 0 : message.size,
						    fields->ticket, &found);
	struct shm_unexp *unexp = found.unexp;
	struct util_recv *recv = found.recv;

	if (err)
		return err == -ECANCELED ? 0 : err;
	if (fields->kind == WIRE_EAGER) {
		if (unexp)
			copy_bytes(unexp->bytes, body, message.size);
		else
			err = shm_lane_scatter(peer, recv->iov, recv->iov_count, 0, body,
					       message.size);
		learn(peer, message.size, shm_mode_of_flags(fields->flags), rts.header.sent_at);
		if (!unexp || !(fields->flags & WIRE_AT_MATCH)) {
			shm_ack(peer, fields->op, 0);
			if (!unexp)
				shm_complete_rx(peer, recv, &message, err);
			return 0;
		}
	}
	op = shm_op_new(peer, SHM_RECEIVE);
	op->in.message = message;
	op->in.unexp = unexp;
	op->in.rts = rts;
	op->in.handle.id = 0;
	if (has_handle(fields))
		op->in.handle = ((const struct wire_device_rts *)body)->handle;
	start_op(op, fields, recv);
	return 0;
}

int shm_handle_data(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_op *op = fields->op ? shm_op_find(peer, fields->op) : peer->ops.filling;
	bool is_read;

	if (!op)
		return fields->op || peer->rx.skips_data ? 0 : -EPROTO;
	is_read = op->role == SHM_RMA && op->step == SHM_AWAITING_ACK &&
		  (op->request.flags & FI_READ);
	if ((op->step != SHM_FILLING && !is_read) || fields->len > op->size - op->done)
		return -EPROTO;
	if ((fields->tag ||
	     shm_lane_scatter(peer, op->iov, op->iov_count, op->done, body, fields->len)) &&
	    !op->err)
		op->err = FI_EIO;
	op->done += fields->len;
	if (op->done == op->size && op->role == SHM_RECEIVE)
		on_filled(op);
	else if (op->done == op->size && op->role == SHM_RMA_TARGET)
		shm_rma_target_finish(op);
	return 0;
}
