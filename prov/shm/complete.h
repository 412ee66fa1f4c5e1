/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reporting to CQs and counters. Codes are positive, and 0 is success. */
#ifndef SHM_COMPLETE_H
#define SHM_COMPLETE_H

#include "shm/peer.h"

static ALWAYS_INLINE struct util_cntr *shm_tx_counter(const struct shm_ep *ep, uint64_t flags)
{
	if (flags & FI_SEND)
		return ep->counters[SHM_COUNT_SEND];
	return ep->counters[flags & FI_WRITE ? SHM_COUNT_WRITE : SHM_COUNT_READ];
}

static ALWAYS_INLINE void shm_complete_tx(struct shm_ep *ep, uint64_t flags, void *context, int err)
{
	struct util_cntr *counter = shm_tx_counter(ep, flags);

	if (((flags & FI_COMPLETION) || err) && ep->tx_cq)
		util_cq_write(ep->tx_cq, (struct util_completion){
						 .entry = { context, flags & SHM_KIND_FLAGS },
						 .source = FI_ADDR_NOTAVAIL,
						 .err = (uint64_t)err & 0xfff,
					 });
	if (counter)
		util_cntr_count(counter, err);
}

/* Whether anybody would see an operation's completion, and wants it to wait for the target. */
static ALWAYS_INLINE bool shm_awaits_delivery(const struct shm_ep *ep, uint64_t flags)
{
	return (flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE)) &&
	       ((flags & FI_COMPLETION) || shm_tx_counter(ep, flags));
}

/* Writes an entry to the receive CQ, with its source if the program has asked for those. */
void shm_report_rx(struct shm_peer *peer, const struct fi_cq_tagged_entry *entry, int err,
		   size_t olen);

/* Fails a receive that has no message. */
void shm_fail_rx(struct shm_ep *ep, const struct fi_cq_tagged_entry *entry, int err);

/* Completes a receive with as much of a message as fitted, and frees it. */
static ALWAYS_INLINE void shm_complete_rx(struct shm_peer *peer, struct util_recv *recv,
					  const struct util_message *message, int err)
{
	struct shm_ep *ep = peer->ep;
	struct abi_rx_entry *owners_entry = ep->owner ? recv->owners_entry : NULL;
	const size_t len = min_u64(message->size, recv->len);
	const size_t olen = err ? 0 : message->size - len;
	const uint64_t wanted = recv->flags & FI_COMPLETION;
	struct fi_cq_tagged_entry entry = {
		recv->context,	       message->flags, err ? 0 : len,
		recv->iov[0].iov_base, message->data,  message->tag,
	};

	entry.flags |= util_inbox_release(ep->inbox, recv);
	if (unlikely(olen))
		err = FI_ETRUNC;
	if (unlikely(err || (ep->caps & (FI_SOURCE | FI_SOURCE_ERR)) || !ep->rx_cq || !wanted)) {
		const struct fi_cq_tagged_entry copy = entry;

		if (err || wanted || (entry.flags & (FI_MULTI_RECV | FI_REMOTE_CQ_DATA)))
			shm_report_rx(peer, &copy, err, olen);
	} else {
		util_cq_write(ep->rx_cq, (struct util_completion){ .entry = entry,
								   .source = FI_ADDR_NOTAVAIL });
	}
	if (ep->counters[SHM_COUNT_RECV])
		util_cntr_count(ep->counters[SHM_COUNT_RECV], err);
	if (unlikely(owners_entry))
		ep->owner->owner_ops->free_entry(owners_entry);
}

#endif
