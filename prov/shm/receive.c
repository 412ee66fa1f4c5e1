/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/receive.h"

#include "shm/copy.h"
#include "shm/link.h"
#include "shm/owner.h"
#include "shm/serve.h"

#include <errno.h>

/* No process has more address space than this. */
#define LARGEST_MESSAGE (UINT64_C(1) << 56)

static void learn(struct shm_peer *peer, size_t size, enum wire_route route, uint64_t since)
{
	const bool follows = peer->out.at.lane && peer->ep->id > peer->node.hash;
	const struct shm_sample sample = { size, route, since, shm_copy_may_work(peer),
					   follows ? &peer->out.at.lane->advice : NULL };

	wire_count(&peer->ep->port->stats.routes[route], size);
	if (size > SHM_ROUTED_ABOVE && route != WIRE_ROUTE_WINDOW &&
	    shm_routes_learn(&peer->routes, &sample))
		store_relaxed(&peer->in.lane->advice, peer->routes.advice);
}

static void conclude(struct shm_op *op, int err)
{
	if (op->in.recv)
		shm_complete_rx(op->peer, op->in.recv, &op->in.message, err);
	shm_link_conclude(op, 0);
}

/* All the bytes that will come have come. */
static void has_filled(struct shm_op *op)
{
	struct shm_arrival *arrival = op->in.arrival;

	if (op->size)
		learn(op->peer, op->size, op->route, op->in.offer.notice.sent_at);
	if (op->peer->filling == op)
		op->peer->filling = NULL;
	if (arrival && op->in.answer_at_match) {
		op->step = SHM_UNMATCHED;
		return;
	}
	if (arrival)
		arrival->op = NULL;
	conclude(op, 0);
}

static void aim_at_arrival(struct shm_op *op)
{
	op->in.bounce = (struct iovec){ op->in.arrival->bytes, op->size };
	op->iov = &op->in.bounce;
	op->iov_count = 1;
}

static void ask_for_stream(struct shm_op *op)
{
	op->route = shm_advised_route(op->peer->routes.advice, op->size);
	if (op->route == WIRE_ROUTE_KERNEL)
		op->route = WIRE_ROUTE_CACHE;
	shm_link_queue_reply(op, SHM_PULLING);
}

/* Gives an operation its receive, or with NULL none, and lets it go on. */
static void match(struct shm_op *op, struct util_recv *recv)
{
	op->in.recv = recv;
	op->in.arrival = NULL;
	op->iov = recv ? recv->iov : NULL;
	op->iov_count = recv ? recv->iov_count : 0;
	if (op->step == SHM_UNMATCHED) {
		conclude(op, 0);
	} else if (op->step == SHM_OFFERED) {
		op->size = min_u64(op->size, recv ? recv->len : 0);
		op->step = SHM_COPYING;
		list_move(&op->peer->pulls, &op->link);
		shm_peer_attend(op->peer);
	}
}

void shm_arrival_deliver(struct shm_arrival *arrival, struct util_recv *recv)
{
	const struct util_message message = arrival->base.message;
	struct shm_peer *peer = arrival->peer;
	struct shm_op *op = arrival->op;
	const int err = arrival->err;

	if (recv && !err)
		iov_scatter(recv->iov, recv->iov_count, 0, arrival->bytes,
			    op ? op->done : message.size);
	shm_arrival_free(arrival);
	if (op && op->step == SHM_OFFERED)
		op->in.offer.notice.sent_at = os_now();
	if (op)
		match(op, recv);
	else if (recv)
		shm_complete_rx(peer, recv, &message, err);
}

bool shm_arrival_commit(struct shm_arrival *arrival)
{
	struct shm_peer *peer = arrival->peer;
	struct shm_op *op = arrival->op;
	const uint16_t ticket = op ? op->ticket : 0;

	if (!ticket)
		return true;
	op->ticket = 0;
	if (ticket_take(&peer->in.lane->tickets, ticket, &peer->fence))
		return true;
	util_inbox_dequeue(peer->ep->inbox, &arrival->base);
	shm_arrival_free(arrival);
	shm_op_free(op);
	return false;
}

void shm_offers_drop_cancelled(struct shm_peer *peer)
{
	const struct wire_tickets *tickets = &peer->in.lane->tickets;
	uint64_t any = 0;

	for (size_t i = 0; i < WIRE_TICKET_WORDS && !list_empty(&peer->ops); i++)
		any |= load_relaxed(&tickets->cancelled[i]);
	if (!any)
		return;
	list_for_each (at, &peer->ops) {
		const struct shm_op *op = owner_of(at, struct shm_op, member);

		if (op->role == SHM_RECEIVE && op->ticket &&
		    ticket_is_cancelled(tickets, op->ticket))
			shm_arrival_commit(op->in.arrival);
	}
}

void shm_offer_absorb(struct shm_op *op)
{
	if (op->peer->buffered + op->size > shm_env.unexpected_limit ||
	    !shm_arrival_commit(op->in.arrival) || !shm_arrival_make_room(op->in.arrival, op->size))
		return;
	aim_at_arrival(op);
	ask_for_stream(op);
}

void shm_receive_abort(struct shm_op *op, int err)
{
	if (op->in.recv)
		shm_complete_rx(op->peer, op->in.recv, &op->in.message, err);
	if (op->in.arrival) {
		op->in.arrival->op = NULL;
		op->in.arrival->err = op->step == SHM_UNMATCHED ? 0 : err;
	}
}

static bool start_pull(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;
	const bool kernel_advised =
		op->in.message.size <= SHM_OFFERED_ABOVE ||
		shm_advised_route(peer->routes.advice, op->size) == WIRE_ROUTE_KERNEL;
	struct shm_buffer far;

	if (op->in.offer.window.len && shm_copy_start_from_window(op, &op->in.offer.window))
		return true;
	if (!kernel_advised || !shm_copy_works(peer) ||
	    !shm_buffer_read(&far, &op->in.offer.buffer))
		return false;
	shm_copy_start(op, OS_PULL, &far, 0);
	return true;
}

bool shm_pulls_advance(struct shm_peer *peer)
{
	struct shm_op *op = list_first(&peer->pulls, struct shm_op, link);
	enum shm_copy_state state = op->size ? SHM_COPY_FAILED : SHM_COPY_DONE;

	if (peer->copy.op != op && (peer->copy.op || !shm_link_reserve(peer, 0)))
		return false;
	if (peer->copy.op || (op->size && start_pull(op)))
		state = shm_copy_step(peer);
	if (state == SHM_COPY_DONE)
		has_filled(op);
	else if (state == SHM_COPY_FAILED)
		ask_for_stream(op);
	return state != SHM_COPY_WAITING;
}

/* Finds a receive, or else queues an arrival with room for this many bytes. */
static int meet(struct shm_peer *peer, const struct util_message *message, size_t bytes,
		uint16_t ticket, struct util_recv **recv, struct shm_arrival **arrival)
{
	struct util_inbox *inbox = peer->ep->inbox;
	struct util_queues *queues = util_inbox_queues(inbox, message->flags);

	if (peer->ep->owner)
		return shm_owner_meet(peer, message, bytes, recv, arrival);
	*recv = util_posted_find(&queues->posted, message->tag, message->source);
	if (!*recv) {
		*arrival = shm_arrival_new(peer, message, bytes);
		if (!*arrival)
			return -EAGAIN;
		util_unexpected_add(&queues->unexpected, &(*arrival)->base);
		return 0;
	}
	if (((*recv)->flags & FI_MULTI_RECV) && !util_pool_ready(&inbox->recvs))
		return -EAGAIN;
	if (ticket && !ticket_take(&peer->in.lane->tickets, ticket, &peer->fence))
		return -ECANCELED;
	if ((*recv)->flags & FI_MULTI_RECV)
		*recv = util_inbox_carve(inbox, *recv, message->size);
	else
		util_posted_remove(&queues->posted, *recv);
	return 0;
}

/* Reads what a record says of its message into an offer, whichever kind it is. */
static bool read_notice(struct wire_offer *offer, const struct wire_fields *fields,
			const void *body)
{
	if (fields->kind == WIRE_MESSAGE) {
		const bool timed = (fields->flags & WIRE_TIMED) && fields->len > WIRE_INLINE_MAX;

		offer->notice.size = fields->len;
		offer->notice.sent_at = timed ? ((const struct wire_record *)body - 1)->sent_at : 0;
		return true;
	}
	if (fields->len != (fields->kind == WIRE_OFFER ? sizeof(*offer) : sizeof(offer->notice)))
		return false;
	memcpy(offer, body, fields->len);
	if (fields->kind == WIRE_STREAM)
		return offer->notice.size && offer->notice.size <= WIRE_STREAM_MAX;
	return offer->notice.size && offer->notice.size < LARGEST_MESSAGE && fields->op;
}

static void start_op(struct shm_op *op, const struct wire_fields *fields, struct util_recv *recv)
{
	struct shm_arrival *arrival = op->in.arrival;

	op->remote = fields->op;
	op->route = shm_route_of_flags(fields->flags);
	op->size = op->in.message.size;
	op->in.recv = NULL;
	op->in.answer_at_match = fields->flags & WIRE_AT_MATCH;
	if (fields->kind == WIRE_MESSAGE) {
		op->step = SHM_UNMATCHED;
		op->done = op->size;
	} else if (fields->kind == WIRE_STREAM) {
		op->step = SHM_FILLING;
		op->peer->filling = op;
	} else {
		op->step = SHM_OFFERED;
	}
	if (!arrival) {
		match(op, recv);
		return;
	}
	arrival->op = op;
	op->ticket = fields->ticket;
	if (op->step == SHM_FILLING)
		aim_at_arrival(op);
	else if (op->step == SHM_OFFERED && op->size <= SHM_OFFERED_ABOVE &&
		 !op->in.answer_at_match)
		shm_op_grow_impatient(op);
}

int shm_take_message(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_arrival *arrival = NULL;
	struct util_recv *recv = NULL;
	struct wire_offer offer;
	struct shm_op *op;

	if (peer->filling || !read_notice(&offer, fields, body))
		return -EPROTO;

	const struct util_message message = shm_message_of(peer, fields, offer.notice.size);

	if (!shm_op_ready(peer->ep))
		return -EAGAIN;
	const int err = meet(peer, &message, fields->kind == WIRE_OFFER ? 0 : message.size,
			     fields->ticket, &recv, &arrival);

	if (err)
		return err == -ECANCELED ? 0 : err;
	if (fields->kind == WIRE_MESSAGE) {
		if (arrival)
			copy_bytes(arrival->bytes, body, message.size);
		else
			iov_scatter(recv->iov, recv->iov_count, 0, body, message.size);
		learn(peer, message.size, shm_route_of_flags(fields->flags), offer.notice.sent_at);
		if (!arrival || !(fields->flags & WIRE_AT_MATCH)) {
			shm_link_answer(peer, fields->op, 0);
			if (!arrival)
				shm_complete_rx(peer, recv, &message, 0);
			return 0;
		}
	}
	op = shm_op_new(peer, SHM_RECEIVE);
	op->in.message = message;
	op->in.arrival = arrival;
	op->in.offer = offer;
	start_op(op, fields, recv);
	return 0;
}

int shm_take_data(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_op *op = fields->op ? shm_op_find(peer, fields->op) : peer->filling;
	bool is_read;

	if (!op)
		return fields->op || peer->skips_data ? 0 : -EPROTO;
	is_read =
		op->role == SHM_ACCESS && op->step == SHM_AWAITING && (op->request.flags & FI_READ);
	if ((op->step != SHM_FILLING && !is_read) || fields->len > op->size - op->done)
		return -EPROTO;
	iov_scatter(op->iov, op->iov_count, op->done, body, fields->len);
	op->done += fields->len;
	if (op->done == op->size && op->role == SHM_RECEIVE)
		has_filled(op);
	else if (op->done == op->size && op->role == SHM_SERVE)
		shm_serve_finish(op);
	return 0;
}
