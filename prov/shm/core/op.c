/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/op.h"

#include <stdlib.h>

/* An id is the index + 1, and above it a generation. */
#define GENERATION (UINT64_C(1) << 28)

int shm_ops_grow(struct shm_iface *iface)
{
	struct shm_op **ops = util_array_cover(iface->ops.table, sizeof(void *),
					       &iface->ops.capacity, iface->ops.count);
	struct shm_op *op;

	if (!ops)
		return -FI_EAGAIN;
	iface->ops.table = ops;
	op = malloc(sizeof(*op));
	if (!op)
		return -FI_EAGAIN;
	ops[iface->ops.count++] = op;
	op->id = (iface->ops.count - 3 * GENERATION) & WIRE_OP_MASK;
	op->peer = NULL;
	list_init(&op->by_context.link);
	list_append(&iface->ops.spare, &op->link);
	return 0;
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

struct shm_op *shm_op_new(struct shm_peer *peer, const struct shm_proto *proto, enum shm_role role)
{
	struct shm_op *op = container_of(peer->iface->ops.spare.prev, struct shm_op, link);

	ASSERT(!list_empty(&peer->iface->ops.spare));
	list_remove(&op->link);
	list_append(&peer->ops.all, &op->member);
	memset(&op->position, 0,
	       offsetof(struct shm_op, request) - offsetof(struct shm_op, position));
	op->peer = peer;
	op->proto = proto;
	op->role = role;
	peer->ops.accesses += role == SHM_ACCESS;
	return op;
}

static ALWAYS_INLINE void copy_buffer(struct shm_buffer *to, const struct shm_buffer *from)
{
	to->count = from->count;
	copy_bytes(to->iov, from->iov, from->count * sizeof(*from->iov));
}

/* Only the entries that are in use. */
void shm_op_keep(struct shm_op *op, const struct shm_request *request, enum wire_copy_mode mode)
{
	struct shm_request *kept = &op->request;
	const struct shm_buffer *buffer =
		request->flags & FI_ATOMIC ? &kept->results : &kept->buffer;

	shm_request_init(kept, request->flags, request->addr, request->context, request->tag,
			 request->data);
	kept->len = request->len;
	copy_buffer(&kept->buffer, &request->buffer);
	if (op->role == SHM_ACCESS) {
		kept->access = request->access;
		copy_bytes(kept->ranges, request->ranges,
			   request->access.range_count * sizeof(*request->ranges));
	}
	if (request->flags & FI_ATOMIC) {
		copy_buffer(&kept->comparands, &request->comparands);
		copy_buffer(&kept->results, &request->results);
	}
	op->payload = (struct shm_payload){ buffer->iov, buffer->count, 0, request->len, mode };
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

struct shm_op *shm_op_find(struct shm_peer *peer, uint64_t id)
{
	const size_t index = id % GENERATION - 1;
	struct shm_op *op = index < peer->iface->ops.count ? peer->iface->ops.table[index] : NULL;

	return op && op->id == id && op->peer == peer && op->proto ? op : NULL;
}

uint16_t shm_op_draw_ticket(struct shm_op *op)
{
	op->ticket = ticket_issue(&op->peer->tx.tickets, &shm_tx_lane(op->peer)->tickets);
	return op->ticket;
}

int shm_op_withdraw(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	if (!op->ticket)
		return op->step == SHM_QUEUED ? 0 : -FI_EALREADY;
	return ticket_cancel(&peer->tx.tickets, &shm_tx_lane(peer)->tickets, op->ticket,
			     peer->iface->domain->fabric->features & WIRE_HEAVY_FENCE);
}

/* Puts it in the backlog before a place. */
static void enter_backlog(struct shm_op *op, struct list *place)
{
	list_append(place, &op->link);
	op->peer->ops.backlog_len++;
	op->queued = true;
	note_context(op);
	shm_peer_schedule(op->peer);
}

void shm_op_queue(struct shm_op *op)
{
	enter_backlog(op, &op->peer->ops.backlog);
}

void shm_op_defer(struct shm_op *op, enum shm_step step)
{
	struct shm_peer *peer = op->peer;

	op->step = step;
	/* A request is issued only when none is ahead of it. A CTS makes a reply of it. */
	if (shm_op_is_request(op) && !op->awaited) {
		if (!op->queued)
			enter_backlog(op, peer->ops.backlog.next);
		return;
	}
	list_move(step == SHM_COPYING ? &peer->ops.matched : &peer->ops.replies, &op->link);
	shm_peer_schedule(peer);
}

static void leave_queue(struct shm_op *op)
{
	op->peer->ops.backlog_len -= op->queued;
	op->queued = false;
	list_remove(&op->link);
	if (op->peer->ops.filling == op)
		op->peer->ops.filling = NULL;
}

void shm_op_wait(struct shm_op *op, enum shm_step step)
{
	leave_queue(op);
	op->step = step;
	if (step != SHM_AWAITING_ACK)
		return;
	op->peer->ops.unanswered[op->role == SHM_ACCESS] += !op->awaited;
	op->awaited = true;
	op->position = shm_tx_position(op->peer);
	note_context(op);
}

void shm_op_start_filling(struct shm_op *op)
{
	ASSERT(!op->peer->ops.filling);
	op->step = SHM_FILLING;
	op->peer->ops.filling = op;
}

void shm_op_set_barrier(struct shm_op *op)
{
	op->peer->ops.barrier = op;
	shm_peer_update_can_send(op->peer);
}

void shm_op_start_timeout(struct shm_op *op)
{
	if (list_empty(&op->peer->iface->ops.timed))
		shm_iface_wake(op->peer->iface);
	list_append(&op->peer->iface->ops.timed, &op->link);
}

void shm_op_tick(struct shm_op *op)
{
	op->ticked = !op->ticked;
	if (op->ticked)
		return;
	list_remove(&op->link);
	op->proto->time_out(op);
}

void shm_op_free(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	ASSERT(peer && peer->copy.payload != &op->payload);
	leave_queue(op);
	peer->ops.unanswered[op->role == SHM_ACCESS] -= op->awaited;
	peer->ops.accesses -= op->role == SHM_ACCESS;
	if (op->ticket)
		ticket_release(&peer->tx.tickets, op->ticket);
	if (peer->ops.barrier == op) {
		peer->ops.barrier = NULL;
		shm_peer_update_can_send(peer);
	}
	if (unlikely(list_linked(&op->by_context.link)))
		util_table_remove(&peer->iface->ops.by_context, &op->by_context);
	list_cut(&op->member);
	list_append(&peer->iface->ops.spare, &op->link);
	/* A late answer finds no such operation. */
	op->id = (op->id + GENERATION) & WIRE_OP_MASK;
	op->peer = NULL;
}
