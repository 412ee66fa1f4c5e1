/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/op.h"

#include "shm/core/comp.h"
#include "shm/proto/rma_target.h"
#include "shm/proto/rx.h"

#include <stdlib.h>

/* An id is the index + 1, and above it a generation. */
#define GENERATION (UINT64_C(1) << 28)

bool shm_ops_grow(struct shm_ep *ep)
{
	struct shm_op **ops = util_array_cover(ep->ops, &ep->op_capacity, ep->op_count);
	struct shm_op *op;

	if (!ops)
		return false;
	ep->ops = ops;
	op = malloc(sizeof(*op));
	if (!op)
		return false;
	ops[ep->op_count++] = op;
	op->id = (ep->op_count - 3 * GENERATION) & WIRE_OP_MASK;
	op->peer = NULL;
	list_append(&ep->spare_ops, &op->link);
	return true;
}

void shm_ops_clear(struct shm_ep *ep)
{
	for (size_t i = 0; i < ep->op_count; i++)
		free(ep->ops[i]);
	free(ep->ops);
}

struct shm_op *shm_op_new(struct shm_peer *peer, enum shm_role role)
{
	struct shm_ep *ep = peer->ep;
	struct shm_op *op;

	if (!shm_op_ready(ep))
		return NULL;
	op = container_of(ep->spare_ops.prev, struct shm_op, link);
	list_remove(&op->link);
	list_append(&peer->ops, &op->member);
	op->peer = peer;
	memset(&op->remote, 0, offsetof(struct shm_op, request) - offsetof(struct shm_op, remote));
	op->role = role;
	return op;
}

static void stop_awaiting(struct shm_op *op)
{
	if (op->awaited)
		op->peer->unanswered[op->role]--;
	op->awaited = false;
	if (op->ticket && shm_op_is_request(op))
		ticket_release(&op->peer->tickets, op->ticket);
	op->ticket = 0;
	/* A late answer finds no such operation. */
	op->id = (op->id + GENERATION) & WIRE_OP_MASK;
}

void shm_op_free(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	stop_awaiting(op);
	if (peer->barrier == op)
		peer->barrier = NULL;
	if (peer->filling == op)
		peer->filling = NULL;
	if (op->bytes)
		free(op->bytes);
	list_remove(&op->member);
	list_move(&peer->ep->spare_ops, &op->link);
	op->peer = NULL;
}

struct shm_op *shm_op_find(struct shm_peer *peer, uint64_t id)
{
	const size_t index = id % GENERATION - 1;
	struct shm_op *op = index < peer->ep->op_count ? peer->ep->ops[index] : NULL;

	return op && op->id == id && op->peer == peer ? op : NULL;
}

uint16_t shm_op_issue(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	op->position = lane_position(&peer->out.at);
	op->ticket = ticket_issue(&peer->tickets, &peer->out.at.lane->tickets);
	return op->ticket;
}

void shm_op_await(struct shm_op *op)
{
	if (!op->awaited)
		op->peer->unanswered[op->role]++;
	op->awaited = true;
	op->step = SHM_AWAITING_ACK;
}

void shm_op_start_timeout(struct shm_op *op)
{
	if (list_empty(&op->peer->ep->impatient))
		shm_iface_wake(op->peer->ep);
	list_append(&op->peer->ep->impatient, &op->link);
}

void shm_op_restart(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	stop_awaiting(op);
	op->step = SHM_NEW;
	list_move(&peer->backlog, &op->link);
	peer->backlog_len++;
	shm_peer_schedule(peer);
}

void shm_op_finish(struct shm_op *op, int err)
{
	if (err)
		shm_complete_tx(op->peer->ep, op->request.flags, op->request.context, err);
	else
		shm_succeed_tx(op->peer->ep, op->request.flags, op->request.context);
	shm_op_free(op);
}

void shm_op_abort(struct shm_op *op, int err)
{
	if (shm_op_is_request(op))
		shm_complete_tx(op->peer->ep, op->request.flags, op->request.context, err);
	else if (op->role == SHM_RECEIVE)
		shm_receive_abort(op, err);
	else if (op->role == SHM_RMA_TARGET)
		shm_rma_target_release(op);
	shm_op_free(op);
}
