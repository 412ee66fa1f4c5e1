/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reporting to CQs and counters. A code is 0 or negative, and the CQ shows its opposite. */
#ifndef SHM_CORE_COMP_H
#define SHM_CORE_COMP_H

#include "shm/core/op.h"

static ALWAYS_INLINE struct util_cntr *shm_tx_counter(const struct shm_iface *iface, uint64_t flags)
{
	if (flags & FI_SEND)
		return iface->comp.counters[SHM_COUNT_SEND];
	return iface->comp.counters[flags & FI_WRITE ? SHM_COUNT_WRITE : SHM_COUNT_READ];
}

void shm_complete_tx(struct shm_iface *iface, uint64_t flags, void *context, int err);

static ALWAYS_INLINE struct fi_cq_tagged_entry *shm_place_tx(struct shm_iface *iface)
{
	return likely(iface->comp.tx_cq) ? util_cq_place(iface->comp.tx_cq, FI_ADDR_NOTAVAIL) :
					   NULL;
}

/* The same for a success, with the common cases inline. */
static ALWAYS_INLINE void shm_succeed_tx(struct shm_iface *iface, uint64_t flags, void *context)
{
	struct fi_cq_tagged_entry *entry;

	if (likely(!shm_tx_counter(iface, flags))) {
		if (!(flags & FI_COMPLETION))
			return;
		entry = shm_place_tx(iface);
		if (likely(entry)) {
			*entry = (struct fi_cq_tagged_entry){ context, flags & SHM_KIND_FLAGS };
			return;
		}
	}
	shm_complete_tx(iface, flags, context, 0);
}

/* Whether anybody would see an operation's completion, and wants it to wait for the target. */
static ALWAYS_INLINE bool shm_awaits_delivery(const struct shm_iface *iface, uint64_t flags)
{
	return (flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE)) &&
	       ((flags & FI_COMPLETION) || shm_tx_counter(iface, flags));
}

static ALWAYS_INLINE struct fi_cq_tagged_entry
shm_rx_entry(const struct util_recv *recv, const struct util_message *message, size_t len)
{
	return (struct fi_cq_tagged_entry){
		.op_context = recv->context,
		.flags = message->flags,
		.len = len,
		.buf = recv->iov[0].iov_base,
		.data = message->data,
		.tag = message->tag,
	};
}

/* Writes an entry to the receive CQ, with its source if the program has asked for those. */
void shm_report_rx(struct shm_peer *peer, const struct fi_cq_tagged_entry *entry, int err,
		   size_t olen);

/* Fails a receive that has no message. */
void shm_fail_rx(struct shm_iface *iface, const struct fi_cq_tagged_entry *entry, int err);

/* Completes a receive with as much of a message as fitted, and frees it. */
void shm_complete_rx(struct shm_peer *peer, struct util_recv *recv,
		     const struct util_message *message, int err);

static ALWAYS_INLINE fi_addr_t shm_rx_source(struct shm_peer *peer)
{
	return peer->iface->caps & (FI_SOURCE | FI_SOURCE_ERR) ? shm_peer_address(peer) :
								 FI_ADDR_NOTAVAIL;
}

/* Whether a success of a receive from this peer is an entry in rx_cq, and nothing else. */
static ALWAYS_INLINE bool shm_rx_is_plain(struct shm_peer *peer)
{
	return peer->iface->comp.plain_rx &&
	       (!(peer->iface->caps & FI_SOURCE_ERR) || shm_peer_address(peer) != FI_ADDR_NOTAVAIL);
}

/* The place for a receive's success, if filling it is all that there is to do. */
static ALWAYS_INLINE struct fi_cq_tagged_entry *shm_place_rx(struct shm_peer *peer, uint64_t flags)
{
	return likely((flags & FI_COMPLETION) && shm_rx_is_plain(peer)) ?
		       util_cq_place(peer->iface->comp.rx_cq, shm_rx_source(peer)) :
		       NULL;
}

/* Completes a request, and frees its operation. */
void shm_op_finish(struct shm_op *op, int err);

#endif
