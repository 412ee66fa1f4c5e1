/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The shortest ways out and in for an eager message. Each gives way at anything unusual. */
#ifndef SHM_PROTO_EAGER_H
#define SHM_PROTO_EAGER_H

#include "shm/core/comp.h"
#include "shm/proto/message.h"
#include "shm/transport/lane_io.h"

/* Sends one buffer of at most WIRE_SHORT_MAX that awaits nothing. -FI_EAGAIN: use shm_post(). */
static ALWAYS_INLINE int shm_send_short(struct shm_iface *iface, const struct shm_request *send)
{
	struct shm_peer *peer = shm_peer_if_ready(iface, send->addr, send->flags);
	const struct wire_fields fields = shm_send_fields(send, WIRE_EAGER, send->len, NULL);
	struct wire_record *record;

	if (unlikely(!peer || shm_awaits_delivery(iface, send->flags)))
		return -FI_EAGAIN;
	ASSERT(!peer->ops.backlog_len && peer->session.state == SHM_SESSION_OPEN);
	record = lane_reserve(&peer->tx.writer, send->len);
	if (unlikely(!record))
		return -FI_EAGAIN;
	copy_bytes(wire_record_body(record, send->len), send->buffer.iov[0].iov_base, send->len);
	lane_publish(&peer->tx.writer, &fields);
	shm_lane_end_message(peer, send->len);
	/* In an exchange, the peer's half is about due. */
	__builtin_prefetch(peer->rx.cursor.next);
	lane_run_ahead(&peer->tx.writer);
	shm_doorbell_ring_if_needed(peer);
	shm_succeed_tx(iface, send->flags, send->context);
	return 0;
}

/* The same for host memory of at most WIRE_EAGER_MAX, for which there is no other protocol. */
int shm_send_eager(struct shm_iface *iface, const struct shm_request *send);

static ALWAYS_INLINE bool shm_recv_suits_run(const struct util_recv *recv,
					     const struct util_message *message)
{
	return util_pattern_accepts(&recv->pattern, message->tag, message->source) &&
	       message->size <= recv->iov[0].iov_len &&
	       (recv->flags & (FI_COMPLETION | FI_MULTI_RECV | SHM_DEVICE)) == FI_COMPLETION;
}

/* A reader that finds this many records at once is behind their writer. */
#define SHM_RUN_IS_BURST 3

/* Whether the next record is a short message of these flags that asks for no answer. It reads the
 * rest. */
static ALWAYS_INLINE bool shm_run_goes_on(const struct lane_cursor *at, struct wire_fields *like)
{
	const struct wire_record *record = lane_record(at);
	const uint64_t head = load_acquire(&record->head);

	like->len = lane_len_of(head);
	like->tag = load_relaxed(&record->tag);
	like->data = load_relaxed(&record->data);
	return head == lane_head(at->stamp, like) && like->len <= WIRE_SHORT_MAX &&
	       lane_holds(at, like) && !load_relaxed(&record->op);
}

/*
 * Takes a run of short messages of like flags, each for the oldest receive, with
 * completions that go straight into the array of the read that is polling. It does what
 * receive_fast() would, but keeps its places in registers. Returns the run's length.
 */
static ALWAYS_INLINE size_t shm_receive_run(struct shm_peer *peer, uint64_t head)
{
	struct shm_iface *iface = peer->iface;
	struct util_match_queues *queues = iface->match.queues;
	struct util_cq *cq = iface->comp.rx_cq;
	struct wire_fields like = { WIRE_EAGER,
				    lane_flags_of(head) & (WIRE_TAGGED | WIRE_HAS_DATA) };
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

		if (!shm_run_goes_on(&at, &like))
			break;
		message.size = like.len;
		message.tag = like.tag;
		message.data = like.data;
		if (!shm_recv_suits_run(recv, &message))
			break;
		if (count == SHM_RUN_IS_BURST)
			lane_read_ahead(&at);
		oldest = oldest->next;
		list_cut(&recv->directed);
		copy_bytes(recv->iov[0].iov_base, wire_record_body(lane_record(&at), like.len),
			   like.len);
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

/* The same where an owner has the receives and the CQ. A message that none awaits is queued there.
 */
size_t shm_receive_run_for_owner(struct shm_peer *peer, uint64_t head, size_t most);

#endif
