/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/comp.h"

#include "shm/core/av.h"

#define OLEN_MAX ((UINT64_C(1) << 51) - 1)
/* In Open MPI's tags: its sender waits for an empty message, which has the other bit instead. */
#define OMPI_SYNCHRONOUS (UINT64_C(1) << 32)
#define OMPI_ANSWER (UINT64_C(1) << 33)

void shm_report_rx(struct shm_peer *peer, const struct fi_cq_tagged_entry *entry, int err,
		   size_t olen)
{
	struct shm_iface *iface = peer->iface;
	struct util_completion completion = {
		.entry = *entry,
		.source = shm_rx_source(peer),
		.err = (uint64_t)-err & 0xfff,
		.olen = olen & OLEN_MAX,
	};

	if (!iface->comp.rx_cq)
		return;
	if (!err && (iface->caps & FI_SOURCE_ERR) && completion.source == FI_ADDR_NOTAVAIL &&
	    iface->av && !shm_av_reverse(iface->av, peer->source, &completion.source)) {
		completion.err = FI_EADDRNOTAVAIL;
		completion.has_unknown_src = 1;
		completion.unknown_src = strdup(peer->name);
	}
	util_cq_write(iface->comp.rx_cq, &completion);
}

static void write_without_source(struct util_cq *cq, const struct fi_cq_tagged_entry *entry,
				 int err)
{
	if (cq)
		util_cq_write(cq, &(struct util_completion){
					  *entry, { FI_ADDR_NOTAVAIL }, (uint64_t)-err & 0xfff });
}

void shm_fail_rx(struct shm_iface *iface, const struct fi_cq_tagged_entry *entry, int err)
{
	write_without_source(iface->comp.rx_cq, entry, err);
	/* A peek that finds nothing is an answer, and not an operation that failed. */
	if (iface->comp.counters[SHM_COUNT_RECV] && err != -FI_ENOMSG)
		util_cntr_count(iface->comp.counters[SHM_COUNT_RECV], true);
}

/* Returns the tag as Open MPI is to see it. */
static COLD uint64_t answer_ssend(struct shm_peer *peer, uint64_t tag)
{
	struct shm_request answer = { SHM_SILENT | FI_TAGGED | FI_SEND,
				      .tag = tag ^ OMPI_SYNCHRONOUS ^ OMPI_ANSWER };
	struct shm_op *op;

	if (!(tag & OMPI_SYNCHRONOUS) || peer->session.state != SHM_SESSION_OPEN ||
	    shm_op_reserve(peer->iface))
		return tag;
	op = shm_op_new(peer, NULL, SHM_SEND);
	/* The caller may count on a reserved op. */
	if (shm_op_reserve(peer->iface)) {
		shm_op_free(op);
		return tag;
	}
	shm_op_keep(op, &answer, WIRE_MODE_CACHE);
	shm_op_queue(op);
	return tag ^ OMPI_SYNCHRONOUS;
}

void shm_complete_rx(struct shm_peer *peer, struct util_recv *recv,
		     const struct util_message *message, int err)
{
	struct shm_iface *iface = peer->iface;
	struct abi_rx_entry *owners_entry = iface->match.peer_srx ? recv->owners_entry : NULL;
	const size_t len = err ? 0 : min_u64(message->size, recv->len);
	const size_t olen = err ? 0 : message->size - len;
	const bool wanted = recv->flags & FI_COMPLETION;
	struct fi_cq_tagged_entry *place = err || olen ? NULL : shm_place_rx(peer, recv->flags);
	struct fi_cq_tagged_entry own;
	struct fi_cq_tagged_entry *entry = place ? place : &own;

	*entry = shm_rx_entry(recv, message, len);
	if (unlikely(hmem_is_device(entry->buf)))
		entry->buf = hmem_unmark(entry->buf);
	/* Open MPI does not answer what it truncates, nor in 4.1 what it has claimed. */
	if (unlikely(iface->comp.answers_ssend && (olen || (recv->flags & FI_CLAIM))))
		entry->tag = answer_ssend(peer, entry->tag);
	entry->flags |= util_match_release(iface->match.queues, recv);
	if (place)
		return;
	if (olen)
		err = -FI_ETRUNC;
	if (err || wanted || (own.flags & (FI_MULTI_RECV | FI_REMOTE_CQ_DATA)))
		shm_report_rx(peer, &own, err, olen);
	if (iface->comp.counters[SHM_COUNT_RECV])
		util_cntr_count(iface->comp.counters[SHM_COUNT_RECV], err);
	if (owners_entry)
		iface->match.peer_srx->owner_ops->free_entry(owners_entry);
}

void shm_complete_tx(struct shm_iface *iface, uint64_t flags, void *context, int err)
{
	struct util_cntr *counter = shm_tx_counter(iface, flags);

	if ((flags & FI_COMPLETION) || err)
		write_without_source(
			iface->comp.tx_cq,
			&(struct fi_cq_tagged_entry){ context, flags & SHM_KIND_FLAGS }, err);
	if (counter)
		util_cntr_count(counter, err);
}

void shm_op_finish(struct shm_op *op, int err)
{
	if (err)
		shm_complete_tx(op->peer->iface, op->request.flags, op->request.context, err);
	else
		shm_succeed_tx(op->peer->iface, op->request.flags, op->request.context);
	shm_op_free(op);
}
