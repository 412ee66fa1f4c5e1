/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Eager: a message in one record. */
#include "shm/proto/eager.h"

#include "shm/proto/protocols.h"

/* A reader that waits finds a body sooner in the shared cache. A stream or a longer body loses. */
#define DEMOTED_MAX KIB

/* The long records of a stream are read best in one sweep. */
static ALWAYS_INLINE bool wants_gap(const struct shm_peer *peer, size_t len)
{
	return len > WIRE_SHORT_MAX && (len <= WIRE_GAP || shm_lane_sent_since_reply(peer) <= len);
}

/* The record goes first, and an op is filled in while it travels. */
static ALWAYS_INLINE int issue(struct shm_peer *peer, const struct shm_request *request,
			       enum wire_copy_mode mode)
{
	const size_t len = request->len;
	const size_t gap = wants_gap(peer, len) ? shm_lane_gap(peer, len, mode) : 0;
	struct wire_record *record = shm_lane_reserve(peer, len + gap);

	if (!record)
		return -FI_EAGAIN;

	const uint64_t sent_at = shm_send_time(peer, len);

	if (unlikely(shm_lane_fill(peer, wire_record_body(record, len), mode, request->buffer.iov,
				   request->buffer.count, 0, len))) {
		shm_complete_tx(peer->iface, request->flags, request->context, -FI_EIO);
		return 0;
	}
	if (len > WIRE_SHORT_MAX && len <= DEMOTED_MAX && mode == WIRE_MODE_CACHE &&
	    !shm_lane_sent_since_reply(peer))
		os_demote(wire_record_body(record, len), len);

	struct shm_op *op = shm_awaits_delivery(peer->iface, request->flags) ?
				    shm_op_new(peer, &shm_proto_eager, SHM_SEND) :
				    NULL;
	struct wire_fields fields = shm_send_fields(request, WIRE_EAGER, len, op);

	fields.flags |= shm_mode_flag(mode) | (gap ? WIRE_SPACED : 0) | (sent_at ? WIRE_TIMED : 0);
	fields.ticket = op ? shm_op_draw_ticket(op) : 0;
	if (sent_at)
		record->sent_at = sent_at;
	shm_lane_publish(peer, &fields);
	shm_lane_end_message(peer, len);
	if (len <= WIRE_SHORT_MAX)
		lane_run_ahead(&peer->tx.writer);
	else
		shm_lane_expect_again(peer, len, gap);
	shm_send_written(peer, request, op, mode);
	return 0;
}

int shm_send_eager(struct shm_iface *iface, const struct shm_request *send)
{
	struct shm_peer *peer = shm_peer_if_ready(iface, send->addr, send->flags);

	if (unlikely(!peer || shm_op_reserve(iface)))
		return -FI_EAGAIN;

	return issue(peer, send, shm_mode_for_lane(shm_mode_to(peer, send->len)));
}

/* Copies a message that is not timed to host memory where it fits, and answers its sender. */
static ALWAYS_INLINE void place(struct shm_peer *peer, const struct wire_fields *fields, void *to,
				const void *body)
{
	shm_copy_body(&peer->rx.copy_loop, to, body, fields->len);
	if (fields->op)
		shm_ack(peer, fields->op, 0);
	wire_count(&peer->iface->port->stats.modes[shm_mode_of_flags(fields->flags)], fields->len);
	if (fields->len > WIRE_SHORT_MAX)
		shm_modes_count(&peer->modes, fields->len);
}

/* Delivers a message that is not timed, if a plain receive awaits it. */
static ALWAYS_INLINE int receive_fast(struct shm_peer *peer, const struct wire_fields *fields,
				      const void *body)
{
	struct shm_iface *iface = peer->iface;
	const struct util_message message = shm_message_of(peer, fields, fields->len);
	struct util_match_queues *queues = iface->match.queues;
	struct util_posted *posted = &util_match_kind(queues, message.flags)->posted;
	struct fi_cq_tagged_entry *entry;
	struct util_recv *recv;

	if (unlikely(fields->flags & WIRE_TIMED))
		return -FI_EAGAIN;
	recv = util_posted_find(posted, message.tag, message.source);
	if (unlikely(!recv || recv->iov[0].iov_len < fields->len ||
		     (recv->flags & (FI_MULTI_RECV | SHM_DEVICE))))
		return -FI_EAGAIN;
	entry = shm_place_rx(peer, recv->flags);
	if (unlikely(!entry))
		return -FI_EAGAIN;
	place(peer, fields, recv->iov[0].iov_base, body);
	*entry = shm_rx_entry(recv, &message, message.size);
	util_posted_remove(posted, recv);
	util_pool_give(&queues->recvs, recv);
	return 0;
}

static NOINLINE int deliver(struct shm_peer *peer, const struct wire_fields *fields,
			    const void *body, struct shm_match found)
{
	const struct util_message message = shm_message_of(peer, fields, fields->len);
	const bool timed = (fields->flags & WIRE_TIMED) && fields->len > WIRE_INLINE_MAX;
	int err = 0;

	if (found.unexp)
		copy_bytes(found.unexp->bytes, body, message.size);
	else
		err = shm_lane_scatter(peer, found.recv->iov, found.recv->iov_count, 0, body,
				       message.size);
	shm_receive_note(peer, WIRE_EAGER, shm_mode_of_flags(fields->flags), message.size,
			 timed ? lane_record(&peer->rx.cursor)->sent_at : 0);
	if (found.unexp && (fields->flags & WIRE_AT_MATCH)) {
		struct shm_op *op =
			shm_receive_new(peer, &shm_proto_eager, fields, &message, found);

		op->payload.done = message.size;
		shm_op_wait(op, SHM_BUFFERED);
		return 0;
	}
	shm_ack(peer, fields->op, 0);
	if (found.recv)
		shm_complete_rx(peer, found.recv, &message, err);
	return 0;
}

static NOINLINE int receive(struct shm_peer *peer, const struct wire_fields *fields,
			    const void *body)
{
	const struct util_message message = shm_message_of(peer, fields, fields->len);
	struct shm_match found;
	const int err = shm_match(peer, &message, message.size, 0, &found);

	return err ? err : deliver(peer, fields, body, found);
}

static ALWAYS_INLINE bool is_plain_entry(const struct shm_iface *iface,
					 const struct abi_rx_entry *entry, size_t len)
{
	return entry->count == 1 && len <= entry->iov->iov_len &&
	       ((entry->flags | iface->comp.rx_implied) & FI_COMPLETION) &&
	       !(iface->domain->has_hmem && entry->desc && hmem_describes_device(*entry->desc));
}

/* What receive_fast() does, where an owner has the receives and the CQ. */
static ALWAYS_INLINE int receive_for_owner(struct shm_peer *peer, const struct wire_fields *fields,
					   const void *body)
{
	struct shm_iface *iface = peer->iface;
	const struct util_message message = shm_message_of(peer, fields, fields->len);
	struct shm_match found = { 0 };
	struct abi_rx_entry *entry;

	if (shm_ask_owner(peer, &message, message.size, &entry, &found.unexp))
		return -FI_EAGAIN;
	if (found.unexp || !is_plain_entry(iface, entry, message.size) || !shm_rx_is_plain(peer) ||
	    !iface->comp.rx_cq->owner) {
		found.recv = found.unexp ? NULL : shm_recv_of_entry(iface, NULL, entry);
		return deliver(peer, fields, body, found);
	}
	place(peer, fields, entry->iov->iov_base, body);
	util_cq_tell_owner(iface->comp.rx_cq,
			   &(struct fi_cq_tagged_entry){ entry->context, message.flags,
							 message.size, entry->iov->iov_base,
							 message.data, message.tag },
			   peer->address);
	iface->match.peer_srx->owner_ops->free_entry(entry);
	return 0;
}

size_t shm_receive_run_for_owner(struct shm_peer *peer, uint64_t head, size_t most)
{
	struct lane_cursor *at = &peer->rx.cursor;
	struct wire_fields like = { WIRE_EAGER,
				    lane_flags_of(head) & (WIRE_TAGGED | WIRE_HAS_DATA) };
	size_t count;

	for (count = 0; count < most && shm_run_goes_on(at, &like); count++) {
		if (count == SHM_RUN_IS_BURST)
			lane_read_ahead(at);
		if (receive_for_owner(peer, &like, wire_record_body(lane_record(at), like.len)))
			break;
		lane_consume(at, &like);
	}
	return count;
}

static int on_first_record(struct shm_peer *peer, const struct wire_fields *fields,
			   const void *body)
{
	if (peer->iface->match.peer_srx && !(fields->flags & WIRE_TIMED))
		return receive_for_owner(peer, fields, body);
	return receive_fast(peer, fields, body) ? receive(peer, fields, body) : 0;
}

const struct shm_proto shm_proto_eager = {
	.kind = WIRE_EAGER,
	.issue = issue,
	.on_first_record = on_first_record,
	.on_record = shm_send_on_ack,
	.abort = shm_receive_abort,
};
