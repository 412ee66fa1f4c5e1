/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What an endpoint is bound to. */
#include "shm/api/srx.h"
#include "shm/proto/rx.h"

static const uint64_t counted_flags[SHM_COUNTED_KINDS] = {
	[SHM_COUNT_SEND] = FI_SEND,
	[SHM_COUNT_RECV] = FI_RECV,
	[SHM_COUNT_WRITE] = FI_WRITE,
	[SHM_COUNT_READ] = FI_READ,
	[SHM_COUNT_REMOTE_WRITE] = FI_REMOTE_WRITE,
	[SHM_COUNT_REMOTE_READ] = FI_REMOTE_READ,
};

static int refuse_second(const char *what)
{
	return util_err(FI_EINVAL, FI_LOG_EP_CTRL, "the endpoint has %s already", what);
}

static int refuse_other_domain(void)
{
	return util_err(FI_EDOMAIN, FI_LOG_EP_CTRL,
			"open what is bound to an endpoint in the endpoint's domain and fabric");
}

/* Keeps an object from closing before the endpoint. */
static void hold(struct shm_ep *ep, _Atomic size_t *users)
{
	ep->bindings.users[ep->bindings.count++] = users;
	atomic_fetch_add(users, 1);
}

static int bind_av(struct shm_ep *ep, struct shm_av *av)
{
	if (av->domain != ep->domain)
		return refuse_other_domain();
	if (ep->av)
		return ep->av == av ? 0 : refuse_second("an AV");
	ep->av = av;
	hold(ep, &av->users);
	return 0;
}

static int bind_cq(struct shm_ep *ep, struct util_cq *cq, uint64_t flags)
{
	const uint64_t implied = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	if (cq->domain != &ep->domain->util)
		return refuse_other_domain();
	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return util_err(FI_EBADFLAGS, FI_LOG_EP_CTRL,
				"bind a CQ with FI_TRANSMIT or FI_RECV");
	if (((flags & FI_TRANSMIT) && ep->tx_cq) || ((flags & FI_RECV) && ep->rx_cq))
		return refuse_second("a CQ for that direction");
	if (flags & FI_TRANSMIT) {
		ep->tx_cq = cq;
		ep->tx_implied = implied;
		hold(ep, &cq->users);
	}
	if (flags & FI_RECV) {
		ep->rx_cq = cq;
		ep->rx_implied = implied;
		hold(ep, &cq->users);
	}
	return 0;
}

static int bind_counter(struct shm_ep *ep, struct util_cntr *cntr, uint64_t flags)
{
	uint64_t unknown = flags;

	if (cntr->domain != &ep->domain->util)
		return refuse_other_domain();
	for (size_t i = 0; i < SHM_COUNTED_KINDS; i++) {
		unknown &= ~counted_flags[i];
		if ((flags & counted_flags[i]) && ep->counters[i])
			return refuse_second("a counter for that operation");
	}
	if (unknown)
		return util_err(FI_EBADFLAGS, FI_LOG_EP_CTRL,
				"bind a counter with FI_SEND, FI_RECV, FI_READ, FI_WRITE or "
				"their remote kinds");
	for (size_t i = 0; i < SHM_COUNTED_KINDS; i++) {
		if (flags & counted_flags[i]) {
			ep->counters[i] = cntr;
			hold(ep, &cntr->users);
		}
	}
	return 0;
}

static int bind_eq(struct shm_ep *ep, struct util_eq *eq)
{
	if (eq->fabric != ep->domain->util.fabric)
		return refuse_other_domain();
	if (ep->eq)
		return refuse_second("an EQ");
	ep->eq = eq;
	hold(ep, &eq->users);
	return 0;
}

static int bind_stx(struct shm_ep *ep, struct shm_stx *stx)
{
	if (stx->domain != ep->domain)
		return refuse_other_domain();
	if (ep->has_stx)
		return refuse_second("a shared transmit context");
	ep->has_stx = true;
	hold(ep, &stx->users);
	return 0;
}

static int bind_srx(struct shm_ep *ep, struct shm_ep *srx)
{
	struct util_biased_lock *lock;

	if (srx->domain != ep->domain)
		return refuse_other_domain();
	if (ep->srx)
		return refuse_second("a shared receive context");
	if (!srx->owner)
		util_lock_group_join(&ep->handle.group, &srx->handle.group);
	lock = util_lock(&srx->handle.group);
	ep->srx = srx;
	list_append(&srx->sharers, &ep->sharers);
	/* An owner has the queues, and wants to know each message's source. */
	ep->owner = srx->owner;
	if (ep->owner)
		ep->caps |= FI_SOURCE;
	else
		ep->queues = srx->queues;
	hold(ep, &srx->users);
	util_unlock(lock);
	return 0;
}

void shm_ep_lead_srx(struct shm_ep *srx)
{
	srx->handle.ep = srx;
	list_for_each (at, &srx->sharers) {
		struct shm_ep *ep = container_of(at, struct shm_ep, sharers);

		if (shm_iface_is_live(ep) && !ep->owner) {
			srx->handle.ep = ep;
			shm_recvs_hand_over(srx, ep);
			return;
		}
	}
}

int shm_ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct shm_ep *ep = shm_ep_of(fid);

	if (shm_iface_is_live(ep))
		return util_err(FI_EOPBADSTATE, FI_LOG_EP_CTRL, "bind before fi_enable");
	switch (other ? other->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_AV:
		return bind_av(ep, container_of(other, struct shm_av, fid.fid));
	case FI_CLASS_CQ:
		return bind_cq(ep, container_of(other, struct util_cq, fid.fid), flags);
	case FI_CLASS_CNTR:
		return bind_counter(ep, container_of(other, struct util_cntr, fid.fid), flags);
	case FI_CLASS_EQ:
		return bind_eq(ep, container_of(other, struct util_eq, fid.fid));
	case FI_CLASS_STX_CTX:
		return bind_stx(ep, container_of(other, struct shm_stx, fid.fid));
	case FI_CLASS_SRX_CTX:
		return bind_srx(ep, container_of(other, struct shm_ep, handle.fid.fid));
	default:
		return util_err(
			FI_EINVAL, FI_LOG_EP_CTRL,
			"an endpoint takes an AV, a CQ, a counter, an EQ or a shared context");
	}
}

void shm_ep_unbind(struct shm_ep *ep)
{
	if (ep->eq && ep->type == FI_EP_MSG && shm_iface_is_live(ep))
		util_eq_forget(ep->eq, ep->event_fid);
	if (ep->srx) {
		list_remove(&ep->sharers);
		shm_ep_lead_srx(ep->srx);
		shm_recvs_hand_over(ep, ep->srx->handle.ep);
	}
	memset(ep->counters, 0, sizeof(ep->counters));
	ep->tx_cq = NULL;
	ep->rx_cq = NULL;
	ep->plain_rx = false;
	ep->eq = NULL;
}

void shm_ep_release_bindings(struct shm_ep *ep)
{
	while (ep->bindings.count)
		atomic_fetch_sub(ep->bindings.users[--ep->bindings.count], 1);
}

static int add_joined(struct shm_ep *ep, struct util_wait *wait)
{
	int err;

	if (util_set_has(&ep->waits, wait))
		return 0;
	if (!util_set_add(&ep->waits, wait))
		return util_no_memory(FI_LOG_EP_CTRL);
	err = util_wait_add(wait, &ep->source);
	if (err)
		util_set_remove(&ep->waits, wait);
	return err;
}

int shm_ep_add_wait(struct shm_ep *ep, struct util_wait *wait)
{
	struct util_biased_lock *lock;
	int err;

	util_lock_group_join(&ep->handle.group, &wait->group);
	lock = util_lock(&ep->handle.group);
	err = add_joined(ep, wait);
	util_unlock(lock);
	return err;
}

/* An owner's queues may be touched only from within its own calls. */
int shm_ep_add_domain_wait(struct shm_ep *ep, struct util_wait *wait)
{
	return ep->owner ? 0 : shm_ep_add_wait(ep, wait);
}

void shm_ep_remove_wait(struct shm_ep *ep, struct util_wait *wait)
{
	if (util_set_remove(&ep->waits, wait))
		util_wait_remove(wait, &ep->source);
}
