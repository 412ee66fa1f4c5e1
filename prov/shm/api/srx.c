/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Contexts that endpoints share. */
#include "shm/api/ep.h"
#include "shm/api/objects.h"
#include "shm/proto/match.h"
#include "shm/proto/peer_srx.h"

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
		.fid = { { FI_CLASS_STX_CTX, context, &stx_fid_ops }, &shm_plain_ep_ops },
		.domain = container_of(domain, struct shm_domain, util.fid),
	};
	stx->domain->util.users++;
	*fid = &stx->fid;
	return 0;
}

static int srx_close(struct fid *fid)
{
	return shm_ep_close(container_of(fid, struct shm_ep, handle.fid.fid));
}

static struct fi_ops srx_fid_ops = UTIL_FID_OPS(srx_close, UTIL_NOT_OFFERED, shm_handle_control);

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
	srx->handle.fid.fid.ops = &srx_fid_ops;
	srx->handle.rx_flags = attr->op_flags & SHM_RX_OP_FLAGS;
	shm_ep_make_srx(srx, attr->caps);
	if (peer) {
		shm_match_import(&srx->iface, &shm_peer_srx_matcher, peer->object);
		srx->iface.match.peer_srx->peer_ops = &shm_peer_srx_ops;
	}
	*fid = &srx->handle.fid;
	return 0;
}
