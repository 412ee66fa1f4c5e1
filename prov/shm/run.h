/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The shortest way in: a run of one-line messages, each for the oldest receive, with completions
 * that go straight into the array of the read that is polling. It does what shm_take_message()
 * would, but keeps its place in the lane, the queue and the array in registers.
 */
#ifndef SHM_RUN_H
#define SHM_RUN_H

#include "shm/receive.h"

static ALWAYS_INLINE bool shm_run_suits(const struct util_recv *recv,
					const struct util_message *message)
{
	return util_pattern_accepts(&recv->pattern, message->tag, message->source) &&
	       message->size <= recv->iov[0].iov_len &&
	       (recv->flags & (FI_COMPLETION | FI_MULTI_RECV)) == FI_COMPLETION;
}

/* The next record has this head, and the run has those of like flags. Returns its length. */
static ALWAYS_INLINE size_t shm_take_run(struct shm_peer *peer, uint64_t head)
{
	struct shm_ep *ep = peer->ep;
	struct util_inbox *inbox = ep->inbox;
	struct util_cq *cq = ep->rx_cq;
	const uint8_t flags = (uint8_t)(head >> 40) & (WIRE_TAGGED | WIRE_HAS_DATA);
	struct util_message message =
		shm_message_of(peer, &(struct wire_fields){ .flags = flags }, 0);
	struct util_posted *posted = &util_inbox_queues(inbox, message.flags)->posted;
	const struct wire_record *record = lane_record(&peer->in);
	struct list *oldest = posted->queue.next;
	uint32_t stamp = peer->in.stamp;
	size_t bytes = 0;
	size_t count;

	if (unlikely(!ep->plain_rx || posted->index.count))
		return 0;

	struct fi_cq_tagged_entry *entry = cq->direct;
	/* The ring's last line is for a JUMP. */
	const size_t most =
		min_u64(cq->direct_room, (size_t)(peer->in.end - peer->in.next) / CACHE_LINE - 1);

	for (count = 0; count < most && oldest != &posted->queue;
	     count++, record++, stamp += LANE_STAMP_STEP) {
		struct util_recv *recv = owner_of(oldest, struct util_recv, node.link);

		head = load_acquire(&record->head);
		message.size = head >> 48;
		message.tag = load_relaxed(&record->tag);
		if ((uint32_t)head != stamp ||
		    (uint16_t)(head >> 32) != (WIRE_MESSAGE | flags << 8) ||
		    message.size > WIRE_INLINE_MAX || load_relaxed(&record->op) ||
		    !shm_run_suits(recv, &message))
			break;
		void *buf = recv->iov[0].iov_base;

		*entry++ = (struct fi_cq_tagged_entry){ recv->context,
							message.flags,
							message.size,
							buf,
							load_relaxed(&record->data),
							message.tag };
		oldest = oldest->next;
		util_pool_give(&inbox->recvs, recv);
		copy_short(buf, record->bytes, message.size);
		bytes += message.size;
	}
	if (!count)
		return 0;
	list_cut_before(&posted->queue, oldest);
	cq->direct = entry;
	cq->direct_room -= count;
	peer->in.next += count * CACHE_LINE;
	peer->in.stamp = stamp;
	wire_count_many(&ep->port->stats.routes[WIRE_ROUTE_CACHE], count, bytes);
	return count;
}

#endif
