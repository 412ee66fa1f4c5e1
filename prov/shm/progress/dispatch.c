/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress/dispatch.h"

#include "shm/proto/ack.h"
#include "shm/proto/cm.h"
#include "shm/proto/rma_target.h"
#include "shm/proto/rx.h"
#include "shm/proto/tx.h"
#include "shm/transport/active.h"
#include "shm/transport/cma.h"
#include "shm/transport/session.h"

#include <errno.h>

#define RUN_FLAGS (WIRE_TAGGED | WIRE_HAS_DATA)
#define RECORDS_PER_BATCH 64
/* More than a ring of each size can hold. */
#define RECORDS_IN_FLIGHT (2 * WIRE_LARGE_EXTENT_SIZE / CACHE_LINE)

typedef int record_handler(struct shm_peer *peer, const struct wire_fields *fields,
			   const void *body);

static record_handler *const handlers[WIRE_KIND_COUNT] = {
	[WIRE_EAGER] = shm_handle_msg,	[WIRE_SAR] = shm_handle_msg,
	[WIRE_RTS] = shm_handle_msg,	[WIRE_CTS] = shm_handle_cts,
	[WIRE_DATA] = shm_handle_data,	[WIRE_ACK] = shm_handle_ack,
	[WIRE_WRITE] = shm_handle_rma,	[WIRE_READ] = shm_handle_rma,
	[WIRE_ATOMIC] = shm_handle_rma, [WIRE_ASSIST] = shm_handle_assist,
	[WIRE_CM] = shm_handle_cm,
};

static ALWAYS_INLINE bool suits_run(const struct util_recv *recv,
				    const struct util_message *message)
{
	return util_pattern_accepts(&recv->pattern, message->tag, message->source) &&
	       message->size <= recv->iov[0].iov_len &&
	       (recv->flags & (FI_COMPLETION | FI_MULTI_RECV | SHM_DEVICE)) == FI_COMPLETION;
}

/*
 * The shortest way in: a run of short messages of like flags, each for the oldest receive, with
 * completions that go straight into the array of the read that is polling. It does what
 * receive_fast() would, but keeps its places in registers. Returns the run's length.
 */
static ALWAYS_INLINE size_t receive_run(struct shm_peer *peer, uint64_t head)
{
	struct shm_iface *iface = peer->iface;
	struct util_match_queues *queues = iface->match.queues;
	struct util_cq *cq = iface->comp.rx_cq;
	struct wire_fields like = { WIRE_EAGER, lane_flags_of(head) & RUN_FLAGS };
	struct util_message message = shm_message_of(peer, &like, 0);
	struct util_posted *posted = &util_match_kind(queues, message.flags)->posted;
	struct lane_cursor at = { .next = peer->rx.cursor.next,
				  .stamp = peer->rx.cursor.stamp,
				  .end = peer->rx.cursor.end };
	struct list *oldest = posted->queue.next;
	size_t bytes = 0;
	size_t count;

	if (unlikely(!shm_rx_is_plain(peer) || posted->index.count))
		return 0;

	struct fi_cq_tagged_entry *entries = cq->direct;
	const size_t most = cq->direct_room;

	for (count = 0; count < most && oldest != &posted->queue; count++) {
		struct util_recv *recv = container_of(oldest, struct util_recv, node.link);
		struct wire_record *record = lane_record(&at);

		head = load_acquire(&record->head);
		message.size = like.len = lane_len_of(head);
		message.tag = load_relaxed(&record->tag);
		if (head != lane_head(at.stamp, &like) || like.len > SHM_SHORT_MAX ||
		    !lane_holds(&at, &like) || load_relaxed(&record->op) ||
		    !suits_run(recv, &message))
			break;
		message.data = load_relaxed(&record->data);
		oldest = oldest->next;
		list_cut(&recv->directed);
		copy_bytes(recv->iov[0].iov_base, wire_record_body(record, like.len), like.len);
		entries[count] = shm_rx_entry(recv, &message, like.len);
		util_pool_give(&queues->recvs, recv);
		lane_consume(&at, &like);
		bytes += like.len;
	}
	if (!count)
		return 0;
	list_cut_before(&posted->queue, oldest);
	cq->direct += count;
	cq->direct_room -= count;
	lane_consume_until(&peer->rx.cursor, &at);
	wire_count_many(&iface->port->stats.modes[WIRE_MODE_CACHE], count, bytes);
	return count;
}

/* Delivers a message that is not timed, if a plain receive awaits it. */
static ALWAYS_INLINE bool receive_fast(struct shm_peer *peer, const struct wire_fields *fields,
				       const void *body)
{
	struct shm_iface *iface = peer->iface;
	const struct util_message message = shm_message_of(peer, fields, fields->len);
	struct util_match_queues *queues = iface->match.queues;
	struct util_posted *posted = &util_match_kind(queues, message.flags)->posted;
	struct fi_cq_tagged_entry *entry;
	struct util_recv *recv;

	if (unlikely(fields->kind != WIRE_EAGER || (fields->flags & WIRE_TIMED) ||
		     (fields->op && !shm_op_ready(iface))))
		return false;
	recv = util_posted_find(posted, message.tag, message.source);
	if (unlikely(!recv || recv->iov[0].iov_len < fields->len ||
		     (recv->flags & (FI_MULTI_RECV | SHM_DEVICE))))
		return false;
	entry = shm_place_rx(peer, recv);
	if (unlikely(!entry))
		return false;
	shm_copy_body(&peer->rx.copy_loop, recv->iov[0].iov_base, body, message.size);
	if (fields->op)
		shm_ack(peer, fields->op, 0);
	*entry = shm_rx_entry(recv, &message, message.size);
	util_posted_remove(posted, recv);
	util_pool_give(&queues->recvs, recv);
	wire_count(&iface->port->stats.modes[shm_mode_of_flags(fields->flags)], message.size);
	if (message.size > SHM_SHORT_MAX)
		shm_modes_count(&peer->modes, message.size);
	return true;
}

static NOINLINE int dispatch(struct shm_peer *peer, uint64_t head)
{
	struct wire_fields fields;
	int err = 0;

	if (peer->session.rx_err == EPROTO || !lane_read(&peer->rx.cursor, head, &fields) ||
	    fields.kind >= WIRE_KIND_COUNT || !fields.kind) {
		err = -EPROTO;
	} else if (fields.kind == WIRE_JUMP) {
		err = lane_follow(&peer->rx.cursor, fields.tag);
	} else {
		const void *body = wire_record_body(lane_record(&peer->rx.cursor), fields.len);

		util_trace("reads kind %u, %u bytes, op %#" PRIx64, fields.kind, fields.len,
			   fields.op);
		/* The answer's line is on its way here while the request is served. */
		if (fields.op && fields.kind != WIRE_ACK && fields.kind != WIRE_DATA)
			os_prefetch_for_write(peer->tx.writer.at.next);
		/* An RTS can be cancelled until it is matched. */
		if ((fields.kind == WIRE_RTS || shm_lane_take_ticket(peer, fields.ticket)) &&
		    !receive_fast(peer, &fields, body))
			err = handlers[fields.kind](peer, &fields, body);
		if (!err)
			lane_consume(&peer->rx.cursor, &fields);
	}
	if (err == -EPROTO)
		shm_session_close(peer, EPROTO);
	return err;
}

static bool is_awaited(const struct shm_peer *peer)
{
	return peer->iface->match.queues->recvs.taken || shm_peer_unanswered(peer);
}

static NOINLINE bool read_batch(struct shm_peer *peer, uint64_t head)
{
	const bool awaited = is_awaited(peer);

	for (unsigned int left = RECORDS_PER_BATCH; head; head = lane_peek(&peer->rx.cursor)) {
		if (dispatch(peer, head))
			return false;
		/* The start of a lap does not end a run. */
		if (lane_kind_of(head) == WIRE_JUMP &&
		    receive_run(peer, lane_peek(&peer->rx.cursor)))
			break;
		/* The program gets its last completion without waiting for the next line. */
		if (!--left || (awaited && !is_awaited(peer)))
			break;
	}
	return true;
}

NOINLINE bool shm_read_lane(struct shm_peer *peer, uint64_t head)
{
	const uint64_t start = lane_position(&peer->rx.cursor);
	const uint32_t written = peer->tx.writer.at.stamp;
	const bool taken = receive_run(peer, head) || read_batch(peer, head);

	shm_lane_note_batch(peer, lane_position(&peer->rx.cursor) - start,
			    peer->tx.writer.at.stamp != written);
	lane_give_credit(&peer->rx.cursor);
	shm_doorbell_room(peer);
	shm_active_count_batch(peer);
	return taken;
}

bool shm_read_all(struct shm_peer *peer)
{
	const uint32_t first = peer->rx.cursor.stamp;
	uint64_t head;

	while (peer->rx.cursor.stamp - first < RECORDS_IN_FLIGHT * LANE_STAMP_STEP &&
	       (head = lane_peek(&peer->rx.cursor)))
		if (!shm_read_lane(peer, head))
			return peer->session.rx_err == EPROTO;
	return true;
}
