/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/complete.h"

#define OLEN_MAX ((UINT64_C(1) << 52) - 1)

void shm_report_rx(struct shm_peer *peer, const struct fi_cq_tagged_entry *entry, int err,
		   size_t olen)
{
	struct shm_ep *ep = peer->ep;
	struct util_completion completion = {
		.entry = *entry,
		.source = FI_ADDR_NOTAVAIL,
		.err = (uint64_t)err & 0xfff,
		.olen = olen & OLEN_MAX,
	};

	if (!ep->rx_cq)
		return;
	if (ep->caps & (FI_SOURCE | FI_SOURCE_ERR))
		completion.source = shm_peer_address(peer);
	if (!err && (ep->caps & FI_SOURCE_ERR) && completion.source == FI_ADDR_NOTAVAIL && ep->av &&
	    !shm_av_reverse(ep->av, peer->source, &completion.source)) {
		completion.err = FI_EADDRNOTAVAIL;
		completion.stranger = strdup(peer->name);
	}
	util_cq_write(ep->rx_cq, completion);
}

void shm_fail_rx(struct shm_ep *ep, const struct fi_cq_tagged_entry *entry, int err)
{
	if (ep->rx_cq)
		util_cq_write(ep->rx_cq, (struct util_completion){
						 .entry = *entry,
						 .source = FI_ADDR_NOTAVAIL,
						 .err = (uint64_t)err & 0xfff,
					 });
	/* A peek that finds nothing is an answer, and not an operation that failed. */
	if (ep->counters[SHM_COUNT_RECV] && err != FI_ENOMSG)
		util_cntr_count(ep->counters[SHM_COUNT_RECV], true);
}
