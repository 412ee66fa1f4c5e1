/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress/dispatch.h"

#include "shm/api/cm.h"
#include "shm/proto/rma_target.h"
#include "shm/proto/rx.h"
#include "shm/proto/tx.h"
#include "shm/transport/cma.h"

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
	       (recv->flags & (FI_COMPLETION | FI_MULTI_RECV)) == FI_COMPLETION;
}

/*
 * The shortest way in: a run of short messages of like flags, each for the oldest receive, with
 * completions that go straight into the array of the read that is polling. It does what
 * receive_fast() would, but keeps its places in registers. Returns the run's length.
 */
static ALWAYS_INLINE size_t receive_run(struct shm_peer *peer, uint64_t head)
{
	struct shm_ep *ep = peer->ep;
	struct util_match_queues *queues = ep->queues;
	struct util_cq *cq = ep->rx_cq;
	struct wire_fields like = { WIRE_EAGER, lane_flags_of(head) & RUN_FLAGS };
	struct util_message message = shm_message_of(peer, &like, 0);
	struct util_posted *posted = &util_match_kind(queues, message.flags)->posted;
	struct lane_cursor at = { .next = peer->in.next,
				  .stamp = peer->in.stamp,
				  .end = peer->in.end };
	struct list *oldest = posted->queue.next;
	size_t bytes = 0;
	size_t count;

	if (unlikely(!ep->plain_rx || posted->index.count))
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
	peer->in.next = at.next;
	peer->in.stamp = at.stamp;
	wire_count_many(&ep->port->stats.modes[WIRE_MODE_CACHE], count, bytes);
	return count;
}

/* Delivers a message that is not timed and needs no answer, if a plain receive awaits it. */
static ALWAYS_INLINE bool receive_fast(struct shm_peer *peer, const struct wire_fields *fields,
				       const void *body)
{
	struct shm_ep *ep = peer->ep;
	const struct util_message message = shm_message_of(peer, fields, fields->len);
	struct util_match_queues *queues = ep->queues;
	struct util_posted *posted = &util_match_kind(queues, message.flags)->posted;
	struct fi_cq_tagged_entry *entry;
	struct util_recv *recv;

	if (unlikely(fields->kind != WIRE_EAGER || fields->op || (fields->flags & WIRE_TIMED)))
		return false;
	recv = util_posted_find(posted, message.tag, message.source);
	if (unlikely(!recv || recv->iov[0].iov_len < fields->len || (recv->flags & FI_MULTI_RECV)))
		return false;
	entry = shm_place_rx(ep, recv);
	if (unlikely(!entry))
		return false;
	copy_bytes(recv->iov[0].iov_base, body, message.size);
	*entry = shm_rx_entry(recv, &message, message.size);
	util_posted_remove(posted, recv);
	util_pool_give(&queues->recvs, recv);
	wire_count(&ep->port->stats.modes[shm_mode_of_flags(fields->flags)], message.size);
	if (message.size > SHM_SHORT_MAX)
		peer->modes.bytes_since += message.size;

	return true;
}

/* An offer's ticket is left until it is matched, which an owner would do without telling us. */
static bool is_cancelled(struct shm_peer *peer, struct wire_fields *fields)
{
	const uint16_t ticket = fields->ticket;

	if (!ticket || (fields->kind == WIRE_RTS && !peer->ep->owner))
		return false;
	fields->ticket = 0;
	/* A record is read again if there was no memory for it. */
	if (peer->ticket_taken_at == lane_position(&peer->in))
		return false;
	peer->ticket_taken_at = lane_position(&peer->in);
	peer->skips_data = !ticket_take(&peer->in.lane->tickets, ticket, &peer->fence);
	return peer->skips_data;
}

static NOINLINE int dispatch(struct shm_peer *peer, uint64_t head)
{
	struct wire_fields fields;
	int err = 0;

	if (peer->session.rx_err == EPROTO || !lane_read(&peer->in, head, &fields) ||
	    fields.kind >= WIRE_KIND_COUNT || !fields.kind) {
		err = -EPROTO;
	} else if (fields.kind == WIRE_JUMP) {
		err = lane_follow(&peer->in, fields.tag);
	} else {
		const void *body = wire_record_body(lane_record(&peer->in), fields.len);

		if (!is_cancelled(peer, &fields) && !receive_fast(peer, &fields, body))
			err = handlers[fields.kind](peer, &fields, body);
		if (!err)
			lane_consume(&peer->in, &fields);
	}
	if (err == -EPROTO)
		shm_session_close(peer, EPROTO);
	return err;
}

static bool is_awaited(const struct shm_peer *peer)
{
	return peer->ep->queues->recvs.taken || shm_peer_unanswered(peer);
}

static NOINLINE bool read_batch(struct shm_peer *peer, uint64_t head)
{
	const bool awaited = is_awaited(peer);

	for (unsigned int left = RECORDS_PER_BATCH; head; head = lane_peek(&peer->in)) {
		if (dispatch(peer, head))
			return false;
		/* The program gets its last completion without waiting for the next line. */
		if (!--left || (awaited && !is_awaited(peer)))
			break;
	}
	return true;
}

NOINLINE bool shm_read_lane(struct shm_peer *peer, uint64_t head)
{
	const uint64_t start = lane_position(&peer->in);
	const bool taken = receive_run(peer, head) || read_batch(peer, head);

	shm_lane_note_batch(peer, lane_position(&peer->in) - start);
	lane_give_credit(&peer->in);
	shm_doorbell_room(peer);
	if (unlikely(++peer->batches == SHM_BATCHES_BEFORE_POLLED))
		shm_lane_signal(peer, peer->signals | WIRE_POLLED);
	return taken;
}

bool shm_read_all(struct shm_peer *peer)
{
	const uint32_t first = peer->in.stamp;
	uint64_t head;

	while (peer->in.stamp - first < RECORDS_IN_FLIGHT * LANE_STAMP_STEP &&
	       (head = lane_peek(&peer->in)))
		if (!shm_read_lane(peer, head))
			return peer->session.rx_err == EPROTO;
	return true;
}
