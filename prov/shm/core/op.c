/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/op.h"

#include <stdlib.h>

/* An id is the index + 1, and above it a generation. */
#define GENERATION (UINT64_C(1) << 28)

bool shm_ops_grow(struct shm_iface *iface)
{
	struct shm_op **ops =
		util_array_cover(iface->ops.table, &iface->ops.capacity, iface->ops.count);
	struct shm_op *op;

	if (!ops)
		return false;
	iface->ops.table = ops;
	op = malloc(sizeof(*op));
	if (!op)
		return false;
	ops[iface->ops.count++] = op;
	op->id = (iface->ops.count - 3 * GENERATION) & WIRE_OP_MASK;
	op->peer = NULL;
	list_init(&op->by_context.link);
	list_append(&iface->ops.spare, &op->link);
	return true;
}

void shm_ops_init(struct shm_iface *iface)
{
	list_init(&iface->ops.spare);
	list_init(&iface->ops.timed);
	util_table_init(&iface->ops.by_context);
}

void shm_peer_ops_init(struct shm_peer *peer)
{
	list_init(&peer->ops.all);
	list_init(&peer->ops.backlog);
	list_init(&peer->ops.replies);
	list_init(&peer->ops.matched);
}

void shm_ops_clear(struct shm_iface *iface)
{
	for (size_t i = 0; i < iface->ops.count; i++)
		free(iface->ops.table[i]);
	free(iface->ops.table);
	util_table_clear(&iface->ops.by_context);
}

struct shm_op *shm_op_new(struct shm_peer *peer, enum shm_role role)
{
	struct shm_iface *iface = peer->iface;
	struct shm_op *op;

	if (!shm_op_ready(iface))
		return NULL;
	op = container_of(iface->ops.spare.prev, struct shm_op, link);
	list_remove(&op->link);
	list_append(&peer->ops.all, &op->member);
	op->peer = peer;
	memset(&op->remote, 0, offsetof(struct shm_op, request) - offsetof(struct shm_op, remote));
	op->role = role;
	return op;
}

static void note_context(struct shm_op *op)
{
	struct shm_iface *iface = op->peer->iface;

	if (unlikely(iface->ops.keeps_contexts) && !list_linked(&op->by_context.link))
		util_table_insert(&iface->ops.by_context, &op->by_context,
				  util_hash_of_pointer(op->request.context));
}

struct shm_op *shm_op_find_context(struct shm_iface *iface, const void *context,
				   struct shm_op *after)
{
	const size_t unnoted = iface->ops.keeps_contexts ? 0 : iface->ops.count;
	struct util_node *node;

	iface->ops.keeps_contexts = true;
	for (size_t i = 0; i < unnoted; i++)
		if (iface->ops.table[i]->peer && shm_op_is_request(iface->ops.table[i]))
			note_context(iface->ops.table[i]);
	node = util_table_find(&iface->ops.by_context, util_hash_of_pointer(context),
			       after ? &after->by_context : NULL);
	return node ? container_of(node, struct shm_op, by_context) : NULL;
}

void shm_op_dequeue(struct shm_op *op)
{
	op->peer->ops.backlog_len -= op->queued;
	op->queued = false;
	list_remove(&op->link);
}

static void queue(struct shm_op *op, struct list *head, enum shm_step step)
{
	ASSERT(!op->queued);
	op->step = step;
	list_move(head, &op->link);
	shm_peer_schedule(op->peer);
}

void shm_op_queue_request(struct shm_op *op)
{
	op->peer->ops.backlog_len++;
	queue(op, &op->peer->ops.backlog, op->step);
	op->queued = true;
	note_context(op);
}

void shm_op_queue_reply(struct shm_op *op, enum shm_step step)
{
	queue(op, &op->peer->ops.replies, step);
}

void shm_op_queue_copy(struct shm_op *op)
{
	queue(op, &op->peer->ops.matched, SHM_COPYING);
}

void shm_op_start_filling(struct shm_op *op)
{
	ASSERT(!op->peer->ops.filling);
	op->step = SHM_FILLING;
	op->peer->ops.filling = op;
}

void shm_op_stop_filling(struct shm_op *op)
{
	if (op->peer->ops.filling == op)
		op->peer->ops.filling = NULL;
}

void shm_op_set_barrier(struct shm_op *op)
{
	op->peer->ops.barrier = op;
}

static void stop_awaiting(struct shm_op *op)
{
	if (op->awaited)
		op->peer->ops.unanswered[op->role]--;
	op->awaited = false;
	if (op->ticket && shm_op_is_request(op))
		ticket_release(&op->peer->tx.tickets, op->ticket);
	op->ticket = 0;
	/* A late answer finds no such operation. */
	op->id = (op->id + GENERATION) & WIRE_OP_MASK;
}

void shm_op_free(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	ASSERT(peer && peer->cma.copy.op != op);
	stop_awaiting(op);
	peer->ops.backlog_len -= op->queued;
	if (peer->ops.barrier == op)
		peer->ops.barrier = NULL;
	shm_op_stop_filling(op);
	if (op->bytes)
		free(op->bytes);
	if (unlikely(list_linked(&op->by_context.link)))
		util_table_remove(&peer->iface->ops.by_context, &op->by_context);
	list_remove(&op->member);
	list_move(&peer->iface->ops.spare, &op->link);
	op->peer = NULL;
}

struct shm_op *shm_op_find(struct shm_peer *peer, uint64_t id)
{
	const size_t index = id % GENERATION - 1;
	struct shm_op *op = index < peer->iface->ops.count ? peer->iface->ops.table[index] : NULL;

	return op && op->id == id && op->peer == peer ? op : NULL;
}

uint16_t shm_op_issue(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	op->position = shm_tx_position(peer);
	op->ticket = ticket_issue(&peer->tx.tickets, &shm_tx_lane(peer)->tickets);
	return op->ticket;
}

bool shm_op_recall(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	return op->ticket &&
	       ticket_cancel(&peer->tx.tickets, &shm_tx_lane(peer)->tickets, op->ticket,
			     peer->iface->domain->fabric->features & WIRE_HEAVY_FENCE);
}

void shm_op_await(struct shm_op *op)
{
	ASSERT(shm_op_is_request(op));
	shm_op_dequeue(op);
	if (!op->awaited)
		op->peer->ops.unanswered[op->role]++;
	op->awaited = true;
	op->step = SHM_AWAITING_ACK;
	note_context(op);
}

void shm_op_start_timeout(struct shm_op *op)
{
	if (list_empty(&op->peer->iface->ops.timed))
		shm_iface_wake(op->peer->iface);
	list_append(&op->peer->iface->ops.timed, &op->link);
}

bool shm_op_expires(struct shm_op *op)
{
	op->ticked = !op->ticked;
	if (!op->ticked)
		list_remove(&op->link);
	return !op->ticked;
}

void shm_op_restart(struct shm_op *op)
{
	stop_awaiting(op);
	if (op->peer->ops.barrier == op)
		op->peer->ops.barrier = NULL;
	op->done = 0;
	op->step = SHM_NEW;
	shm_op_queue_request(op);
	list_cut(&op->link);
	list_append(op->peer->ops.backlog.next, &op->link);
}
