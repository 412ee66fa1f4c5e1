/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/message.h"

#include "shm/core/comp.h"
#include "shm/proto/protocols.h"
#include "shm/transport/copy.h"
#include "shm/transport/lane_io.h"

static NOINLINE void learn_from(struct shm_peer *peer, enum wire_kind protocol,
				enum wire_copy_mode mode, size_t size, uint64_t since)
{
	const bool follows = shm_tx_lane(peer) && peer->iface->id > peer->node.hash;
	const struct shm_sample sample = {
		.size = size,
		.mode = shm_mode_named(since & WIRE_MODE_IN_TIME),
		.since = since,
		.now = since ? os_now() : 0,
		.cma_works = shm_cma_may_work(peer),
		.oversubscribed = peer->iface->timer.oversubscribed,
		.leader = follows ? shm_tx_lane(peer)->mode_hints : NULL,
	};

	wire_note_use(shm_rx_lane(peer), WIRE_MESSAGES, size, protocol, mode);
	if (mode != WIRE_MODE_WINDOW)
		shm_modes_learn(&peer->modes, &sample, shm_rx_lane(peer)->mode_hints);
}

void shm_receive_note(struct shm_peer *peer, enum wire_kind protocol, enum wire_copy_mode mode,
		      size_t size, uint64_t since)
{
	wire_count(&peer->iface->port->stats.modes[mode], size);
	if (size > WIRE_SHORT_MAX)
		learn_from(peer, protocol, mode, size, since);
}

static void aim_at(struct shm_op *op, struct util_recv *recv)
{
	op->in.recv = recv;
	op->payload.iov = recv ? recv->iov : NULL;
	op->payload.iov_count = recv ? recv->iov_count : 0;
}

void shm_receive_into_buffer(struct shm_op *op)
{
	op->in.bounce = (struct iovec){ op->in.unexp->bytes, op->payload.end };
	op->payload.iov = &op->in.bounce;
	op->payload.iov_count = 1;
}

struct shm_op *shm_receive_new(struct shm_peer *peer, const struct shm_proto *proto,
			       const struct wire_fields *fields, const struct util_message *message,
			       struct shm_match found)
{
	struct shm_op *op = shm_op_new(peer, proto, SHM_RECEIVE);

	op->remote = fields->op;
	op->payload.end = message->size;
	op->payload.mode = shm_mode_of_flags(fields->flags);
	op->in.message = *message;
	op->in.unexp = found.unexp;
	op->in.answer_at_match = fields->flags & WIRE_AT_MATCH;
	op->in.ticket = 0;
	aim_at(op, found.recv);
	if (found.unexp) {
		found.unexp->op = op;
		shm_receive_into_buffer(op);
	}
	return op;
}

static void complete(struct shm_op *op, int err)
{
	if (op->in.recv)
		shm_complete_rx(op->peer, op->in.recv, &op->in.message, err);
	if (op->in.unexp) {
		op->in.unexp->op = NULL;
		op->in.unexp->err = err;
	}
}

void shm_receive_abort(struct shm_op *op, int err)
{
	complete(op, op->step == SHM_BUFFERED ? op->payload.err : err);
}

void shm_receive_finish(struct shm_op *op)
{
	if (op->step != SHM_BUFFERED)
		shm_receive_note(op->peer, op->proto->kind, op->payload.mode, op->in.message.size,
				 op->in.rts.header.sent_at);
	if (op->in.unexp && op->in.answer_at_match) {
		shm_op_wait(op, SHM_BUFFERED);
		return;
	}
	complete(op, op->payload.err);
	shm_ack_and_free(op, 0);
}

int shm_receive_on_data(struct shm_op *op, const struct wire_fields *fields, const void *body)
{
	if (op->step != SHM_FILLING || shm_lane_read_data(op->peer, &op->payload, fields, body))
		return -EPROTO;
	if (op->payload.done == op->payload.end)
		shm_receive_finish(op);
	return 0;
}

static void match_late(struct shm_op *op, struct util_recv *recv, int err)
{
	op->in.unexp = NULL;
	aim_at(op, recv);
	if (err)
		op->payload.err = err;
	if (op->step == SHM_BUFFERED) {
		shm_receive_finish(op);
	} else if (op->step == SHM_AWAITING_MATCH) {
		/* A shorter one had to wait only because of its mode. */
		if (op->in.message.size > SHM_RNDV_ABOVE)
			op->in.rts.header.sent_at = os_now();
		shm_op_defer(op, SHM_COPYING);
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
				   op ? op->payload.done : message.size);
	shm_unexp_free(unexp);
	if (op)
		match_late(op, recv, err);
	else if (recv)
		shm_complete_rx(peer, recv, &message, err);
}

int shm_unexp_commit(struct shm_unexp *unexp)
{
	struct shm_peer *peer = unexp->peer;
	struct shm_op *op = unexp->op;
	const uint16_t ticket = op ? op->in.ticket : 0;

	if (!ticket)
		return 0;
	op->in.ticket = 0;
	if (!ticket_take(&shm_rx_lane(peer)->tickets, ticket, peer->tx.peer_fences))
		return 0;
	util_match_dequeue(peer->iface->match.queues, &unexp->base);
	shm_unexp_free(unexp);
	shm_op_free(op);
	return -ECANCELED;
}

void shm_unexps_drop_cancelled(struct shm_peer *peer)
{
	const struct wire_tickets *tickets = &shm_rx_lane(peer)->tickets;
	uint64_t any = 0;

	for (size_t i = 0; i < WIRE_TICKET_WORDS && !list_empty(&peer->ops.all); i++)
		any |= load_relaxed(&tickets->cancelled[i]);
	if (!any)
		return;
	list_for_each (at, &peer->ops.all) {
		const struct shm_op *op = container_of(at, struct shm_op, member);

		if (op->role == SHM_RECEIVE && op->in.ticket &&
		    ticket_is_cancelled(tickets, op->in.ticket))
			shm_unexp_commit(op->in.unexp);
	}
}
