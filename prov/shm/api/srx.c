/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Contexts that endpoints share, and an owner's calls on its unexpected messages (fi_peer(3)). */
#include "shm/api/ep.h"
#include "shm/proto/message.h"

#include <stdlib.h>

static int stx_close(struct fid *fid)
{
	struct shm_stx *stx = container_of(fid, struct shm_stx, fid.fid);

	if (util_inherited(stx->domain->util.fabric))
		return 0;
	if (util_check_unused(&stx->users, FI_LOG_EP_CTRL, "transmit context"))
		return -FI_EBUSY;
	stx->domain->util.users--;
	free(stx);
	return 0;
}

static struct fi_ops stx_fid_ops = UTIL_FID_OPS(stx_close, UTIL_NOT_OFFERED, UTIL_NOT_OFFERED);

int shm_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid,
		 void *context)
{
	struct shm_stx *stx;

	if (!fid)
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL, "fi_stx_context needs a result");
	stx = malloc(sizeof(*stx));
	if (!stx)
		return util_no_memory(FI_LOG_EP_CTRL);
	*stx = (struct shm_stx){
		.fid = { { FI_CLASS_STX_CTX, context, &stx_fid_ops }, (void *)&shm_plain_ep_ops },
		.domain = container_of(domain, struct shm_domain, util.fid),
	};
	stx->domain->util.users++;
	*fid = &stx->fid;
	return 0;
}

static int hand_over(struct abi_rx_entry *entry, bool wanted)
{
	struct shm_unexp *unexp = entry->peer_context;
	struct util_biased_lock *lock =
		util_lock(&container_of(unexp->peer->iface, struct shm_ep, iface)->handle.group);

	shm_unexp_deliver(unexp,
			  wanted ? shm_recv_of_entry(unexp->peer->iface, unexp, entry) : NULL);
	util_unlock(lock);
	return 0;
}

static int start(struct abi_rx_entry *entry)
{
	return hand_over(entry, true);
}

static int discard(struct abi_rx_entry *entry)
{
	return hand_over(entry, false);
}

static const struct abi_srx_peer_ops peer_ops = {
	sizeof(peer_ops),
	{ start, start },
	{ discard, discard },
};

static fi_addr_t address_of(struct abi_rx_entry *entry)
{
	/* lnx shows us the entries of its other links too. */
	if (entry->srx && entry->srx->peer_ops != &peer_ops)
		return FI_ADDR_UNSPEC;
	return shm_peer_address(((const struct shm_unexp *)entry->peer_context)->peer);
}

void shm_peer_srx_resolve_sources(struct shm_iface *iface)
{
	iface->match.peer_srx->owner_ops->foreach_unspec_addr(iface->match.peer_srx, address_of);
}

static int refuse_match(struct abi_peer_srx *owner, struct abi_match *match,
			struct abi_rx_entry **entry)
{
	return -FI_EOPBADSTATE;
}

static void leave_entry(struct abi_rx_entry *entry)
{
}

static void leave_sources(struct abi_peer_srx *owner,
			  fi_addr_t (*get_addr)(struct abi_rx_entry *entry))
{
}

/* efa frees its queues, and all their entries, before it closes the context and then the endpoint.
 */
static int close_peer_context(struct fid *fid)
{
	static const struct abi_srx_owner_ops ops = { sizeof(ops),
						      { refuse_match, refuse_match },
						      { NULL, NULL },
						      leave_sources,
						      leave_entry };
	static struct abi_peer_srx nobody = { .owner_ops = &ops };
	struct shm_ep *srx = container_of(fid, struct shm_ep, handle.fid.fid);
	struct shm_domain *domain = srx->iface.domain;

	if (util_inherited(domain->util.fabric))
		return 0;
	pthread_mutex_lock(&domain->mutex);
	list_for_each (at, &domain->endpoints) {
		struct shm_ep *ep = container_of(at, struct shm_ep, link);
		struct util_biased_lock *lock = util_lock(&ep->handle.group);

		if (ep->iface.match.peer_srx == srx->iface.match.peer_srx)
			shm_match_import(&ep->iface, &nobody);
		util_unlock(lock);
	}
	pthread_mutex_unlock(&domain->mutex);
	return shm_ep_close(srx);
}

static struct fi_ops peer_fid_ops =
	UTIL_FID_OPS(close_peer_context, UTIL_NOT_OFFERED, shm_handle_control);

int shm_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid,
		 void *context)
{
	const struct abi_peer_context *peer = attr && (attr->op_flags & FI_PEER) ? context : NULL;
	struct shm_ep *srx;
	int err;

	if (!attr || !fid || ((attr->op_flags & FI_PEER) && (!peer || !peer->object)))
		return util_err(
			FI_EINVAL, FI_LOG_EP_CTRL,
			"fi_srx_context needs attributes, a result, and with FI_PEER a context");
	if (peer && util_core.version() < ABI_PEER_SINCE)
		return util_err(
			FI_ENOSYS, FI_LOG_EP_CTRL,
			"the peer API needs libfabric 2.3 or later: or set FI_SHM_USE_BUILTIN=1");
	err = shm_endpoint_create(container_of(domain, struct shm_domain, util.fid), NULL,
				  FI_CLASS_SRX_CTX, context, &srx);
	if (err)
		return err;
	srx->handle.rx_flags = attr->op_flags & SHM_RX_OP_FLAGS;
	srx->iface.caps = attr->caps;
	if (peer) {
		shm_match_import(&srx->iface, peer->object);
		srx->iface.match.peer_srx->peer_ops = &peer_ops;
		srx->handle.fid.fid.ops = &peer_fid_ops;
	}
	*fid = &srx->handle.fid;
	return 0;
}
