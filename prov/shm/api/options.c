/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's control calls: options, default flags, aliases and cancellation. */
#include "shm/api/ep.h"
#include "shm/proto/post.h"

#include <stdlib.h>

static struct shm_handle *handle_of(struct fid *fid)
{
	return container_of(fid, struct shm_handle, fid.fid);
}

/* Mercury awaits FI_ECANCELED for what it has cancelled, even if that has failed meanwhile. */
static void cancel_failed(const struct shm_comp *comp, const void *context)
{
	if (!(comp->tx_cq && util_cq_cancel_failed(comp->tx_cq, context)) && comp->rx_cq)
		util_cq_cancel_failed(comp->rx_cq, context);
}

static ssize_t ep_cancel(struct fid *fid, void *context)
{
	struct util_biased_lock *lock = util_lock(&handle_of(fid)->group);
	struct shm_ep *ep = shm_ep_of(fid);

	/* An operation that is too far along completes as it would have. */
	if (shm_recv_cancel(&ep->iface, context) && shm_request_cancel(&ep->iface, context) &&
	    shm_trigger_cancel(&ep->iface, context))
		cancel_failed(&ep->iface.comp, context);
	util_unlock(lock);
	return 0;
}

static int give(const void *answer, size_t size, void *value, size_t *len)
{
	size_t room;

	if (!value || !len)
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL, "the option's value has nowhere to go");
	room = *len;
	*len = size;
	if (room < size)
		return util_err(FI_ETOOSMALL, FI_LOG_EP_CTRL, "this option has %zu bytes", size);
	memcpy(value, answer, size);
	return 0;
}

static int give_size(size_t size, void *value, size_t *len)
{
	return give(&size, sizeof(size), value, len);
}

static int refuse_option(int level, int name)
{
	util_note(FI_LOG_EP_CTRL, "option %d of level %d is not offered: see libfabric-shm(7)",
		  name, level);
	return -FI_ENOPROTOOPT;
}

int shm_get_constant_option(struct fid *fid, int level, int name, void *value, size_t *len)
{
	switch (level == FI_OPT_ENDPOINT ? name : -1) {
	case FI_OPT_CM_DATA_SIZE:
		return give_size(UTIL_CM_DATA_MAX, value, len);
	case ABI_OPT_MAX_MSG_SIZE:
	case ABI_OPT_MAX_TAGGED_SIZE:
	case ABI_OPT_MAX_RMA_SIZE:
		return give_size(SIZE_MAX, value, len);
	case ABI_OPT_MAX_ATOMIC_SIZE:
	case ABI_OPT_INJECT_MSG_SIZE:
	case ABI_OPT_INJECT_TAGGED_SIZE:
	case ABI_OPT_INJECT_RMA_SIZE:
	case ABI_OPT_INJECT_ATOMIC_SIZE:
		return give_size(SHM_INJECT_SIZE, value, len);
	default:
		return refuse_option(level, name);
	}
}

static int ep_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	if (level == FI_OPT_ENDPOINT && name == FI_OPT_MIN_MULTI_RECV)
		return give_size(shm_ep_of(fid)->iface.match.queues->min_multi_recv, value, len);
	if (level == FI_OPT_ENDPOINT && name == FI_OPT_FI_HMEM_P2P)
		return give(&shm_ep_of(fid)->iface.p2p, sizeof(int), value, len);
	return shm_get_constant_option(fid, level, name, value, len);
}

static int set_p2p(struct shm_iface *iface, const int *value, size_t len)
{
	if (!value || len != sizeof(*value) || *value < FI_HMEM_P2P_ENABLED ||
	    *value > FI_HMEM_P2P_DISABLED)
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL,
				"this option is an int, one of FI_HMEM_P2P_*");
	if (*value == FI_HMEM_P2P_REQUIRED)
		return util_err(
			FI_EOPNOTSUPP, FI_LOG_EP_CTRL,
			"some transfers pass through host memory: use FI_HMEM_P2P_PREFERRED");
	if (shm_iface_is_live(iface))
		return util_err(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				"set FI_OPT_FI_HMEM_P2P before fi_enable");
	iface->p2p = *value;
	return 0;
}

static int ep_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	const bool is_switch =
		name == ABI_OPT_CUDA_API_PERMITTED || name == ABI_OPT_SHARED_MEMORY_PERMITTED;
	struct util_biased_lock *lock;
	const struct shm_domain *domain = shm_ep_of(fid)->iface.domain;

	if (level == FI_OPT_ENDPOINT && name == FI_OPT_FI_HMEM_P2P)
		return set_p2p(&shm_ep_of(fid)->iface, value, len);
	if (level != FI_OPT_ENDPOINT || (name != FI_OPT_MIN_MULTI_RECV && !is_switch))
		return refuse_option(level, name);
	if (!value || len != (is_switch ? sizeof(bool) : sizeof(size_t)))
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL, "this option is a %s",
				is_switch ? "bool" : "size_t");
	if (name == ABI_OPT_SHARED_MEMORY_PERMITTED && !*(const unsigned char *)value)
		return util_err(FI_EOPNOTSUPP, FI_LOG_EP_CTRL,
				"without shared memory, use another provider");
	if (name == ABI_OPT_CUDA_API_PERMITTED && !*(const unsigned char *)value &&
	    domain->has_hmem && domain->hmem.may_use_cuda && !domain->hmem.override.size)
		return util_err(FI_EOPNOTSUPP, FI_LOG_EP_CTRL,
				"FI_HMEM calls CUDA: do without it, or set hmem_override_ops");
	if (is_switch)
		return 0;
	lock = util_lock(&handle_of(fid)->group);
	memcpy(&shm_ep_of(fid)->iface.match.queues->min_multi_recv, value, len);
	util_unlock(lock);
	return 0;
}

struct abi_ep_ops shm_ep_ops = {
	.size = sizeof(shm_ep_ops),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = UTIL_NOT_OFFERED,
	.rx_ctx = UTIL_NOT_OFFERED,
	.rx_size_left = UTIL_NOT_OFFERED,
	.tx_size_left = UTIL_NOT_OFFERED,
	.export_xpu = UTIL_NOT_OFFERED,
};

/* For objects that have no queues. */
struct abi_ep_ops shm_plain_ep_ops = {
	sizeof(struct abi_ep_ops), UTIL_NOT_OFFERED, shm_get_constant_option,
	UTIL_NOT_OFFERED,	   UTIL_NOT_OFFERED, UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,	   UTIL_NOT_OFFERED, UTIL_NOT_OFFERED,
};

static int default_flags(struct shm_handle *handle, uint64_t *flags, bool set)
{
	const uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	uint64_t *own = direction == FI_RECV ? &handle->rx_flags : &handle->tx_flags;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL, "name either FI_TRANSMIT or FI_RECV");
	if (set)
		*own = *flags & (direction == FI_RECV ? SHM_RX_OP_FLAGS : SHM_TX_OP_FLAGS);
	else
		*flags = *own;
	return 0;
}

static int close_alias(struct fid *fid)
{
	struct shm_ep *ep = shm_ep_of(fid);

	if (util_inherited(ep->iface.domain->util.fabric))
		return 0;
	util_lock_group_destroy(&handle_of(fid)->group);
	ep->users--;
	free(handle_of(fid));
	return 0;
}

static struct fi_ops alias_ops = UTIL_FID_OPS(close_alias, shm_ep_bind, shm_handle_control);

static int open_alias(struct shm_handle *original, const struct fi_alias *request)
{
	struct shm_ep *ep = original->ep;
	struct shm_handle *alias = malloc(sizeof(*alias));
	uint64_t flags = request->flags;
	int err;

	if (!alias)
		return util_no_memory(FI_LOG_EP_CTRL);
	*alias = (struct shm_handle){ .fid = original->fid,
				      .ep = ep,
				      .tx_flags = original->tx_flags,
				      .rx_flags = original->rx_flags,
				      .has_hmem = original->has_hmem };
	alias->fid.fid.ops = &alias_ops;
	err = default_flags(alias, &flags, true);
	if (!err)
		err = util_lock_group_init(&alias->group, original->group.locks);
	if (err) {
		free(alias);
		return err;
	}
	util_lock_group_join(&original->group, &alias->group);
	ep->users++;
	*request->fid = &alias->fid.fid;
	return 0;
}

int shm_handle_control(struct fid *fid, int command, void *arg)
{
	const bool is_srx = fid->fclass == FI_CLASS_SRX_CTX;

	if (command == FI_ENABLE)
		return is_srx ? 0 : shm_ep_enable(shm_ep_of(fid));
	if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		return default_flags(handle_of(fid), arg, command == FI_SETOPSFLAG);
	if (command == FI_ALIAS && arg && !is_srx)
		return open_alias(handle_of(fid), arg);
	return (int)util_not_offered();
}
