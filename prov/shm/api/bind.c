/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What an endpoint is bound to. */
#include "shm/api/ep.h"

#include "shm/proto/message.h"
#include "shm/proto/post.h"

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
static void retain(struct shm_ep *ep, _Atomic size_t *users)
{
	ep->bindings.users[ep->bindings.count++] = users;
	atomic_fetch_add(users, 1);
}

static int bind_av(struct shm_ep *ep, struct shm_av *av)
{
	if (av->domain != ep->iface.domain)
		return refuse_other_domain();
	if (ep->iface.av)
		return ep->iface.av == av ? 0 : refuse_second("an AV");
	ep->iface.av = av;
	retain(ep, &av->users);
	return 0;
}

static int bind_cq(struct shm_ep *ep, struct util_cq *cq, uint64_t flags)
{
	const uint64_t implied = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	if (cq->domain != &ep->iface.domain->util)
		return refuse_other_domain();
	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return util_err(FI_EBADFLAGS, FI_LOG_EP_CTRL,
				"bind a CQ with FI_TRANSMIT or FI_RECV");
	if (((flags & FI_TRANSMIT) && ep->iface.comp.tx_cq) ||
	    ((flags & FI_RECV) && ep->iface.comp.rx_cq))
		return refuse_second("a CQ for that direction");
	if (flags & FI_TRANSMIT) {
		ep->iface.comp.tx_cq = cq;
		ep->iface.comp.tx_implied = implied;
		retain(ep, &cq->users);
	}
	if (flags & FI_RECV) {
		ep->iface.comp.rx_cq = cq;
		ep->iface.comp.rx_implied = implied;
		retain(ep, &cq->users);
	}
	return 0;
}

static int bind_counter(struct shm_ep *ep, struct util_cntr *cntr, uint64_t flags)
{
	uint64_t unknown = flags;

	if (cntr->domain != &ep->iface.domain->util)
		return refuse_other_domain();
	for (size_t i = 0; i < SHM_COUNTED_KINDS; i++) {
		unknown &= ~counted_flags[i];
		if ((flags & counted_flags[i]) && ep->iface.comp.counters[i])
			return refuse_second("a counter for that operation");
	}
	if (unknown)
		return util_err(FI_EBADFLAGS, FI_LOG_EP_CTRL,
				"bind a counter with FI_SEND, FI_RECV, FI_READ, FI_WRITE or "
				"their remote kinds");
	for (size_t i = 0; i < SHM_COUNTED_KINDS; i++) {
		if (flags & counted_flags[i]) {
			ep->iface.comp.counters[i] = cntr;
			retain(ep, &cntr->users);
		}
	}
	return 0;
}

static int bind_eq(struct shm_ep *ep, struct util_eq *eq)
{
	if (eq->fabric != ep->iface.domain->util.fabric)
		return refuse_other_domain();
	if (ep->iface.comp.eq)
		return refuse_second("an EQ");
	ep->iface.comp.eq = eq;
	retain(ep, &eq->users);
	return 0;
}

static int bind_stx(struct shm_ep *ep, struct shm_stx *stx)
{
	if (stx->domain != ep->iface.domain)
		return refuse_other_domain();
	if (ep->has_stx)
		return refuse_second("a shared transmit context");
	ep->has_stx = true;
	retain(ep, &stx->users);
	return 0;
}

static int bind_srx(struct shm_ep *ep, struct shm_ep *srx)
{
	struct util_biased_lock *lock;

	if (srx->iface.domain != ep->iface.domain)
		return refuse_other_domain();
	if (ep->srx || ep->iface.match.peer_srx)
		return refuse_second("a shared receive context");
	/* An owner wants each message's source. It may close the context first, as efa does. */
	if (srx->iface.match.peer_srx) {
		shm_match_import(&ep->iface, srx->iface.match.peer_srx);
		ep->iface.caps |= FI_SOURCE;
		return 0;
	}
	util_lock_group_join(&ep->handle.group, &srx->handle.group);
	lock = util_lock(&srx->handle.group);
	ep->srx = srx;
	shm_match_share(&ep->iface, &srx->iface);
	retain(ep, &srx->users);
	util_unlock(lock);
	return 0;
}

void shm_ep_lead_srx(struct shm_ep *srx)
{
	srx->handle.ep = srx;
	list_for_each (at, &srx->iface.match.sharers) {
		struct shm_ep *ep = container_of(at, struct shm_ep, iface.match.sharers);

		if (shm_iface_is_live(&ep->iface)) {
			srx->handle.ep = ep;
			shm_recvs_hand_over(&srx->iface, &ep->iface);
			return;
		}
	}
}

int shm_ep_add_wait(struct shm_ep *ep, struct util_wait *wait)
{
	struct util_biased_lock *lock;
	int err;

	util_lock_group_join(&ep->handle.group, &wait->group);
	lock = util_lock(&ep->handle.group);
	err = util_wait_add(wait, &ep->iface.waits.source);
	util_unlock(lock);
	return err;
}

/* Tells the fast paths and the peers what has to be counted. */
static void note_counters(struct shm_ep *ep)
{
	struct shm_comp *comp = &ep->iface.comp;

	comp->plain_rx = comp->rx_cq && !comp->counters[SHM_COUNT_RECV];
	atomic_fetch_or(&ep->iface.port->features,
			(comp->counters[SHM_COUNT_REMOTE_WRITE] ? WIRE_COUNTS_WRITES : 0) |
				(comp->counters[SHM_COUNT_REMOTE_READ] ? WIRE_COUNTS_READS : 0));
}

/* Sandia OpenSHMEM binds these after fi_enable, as the sockets provider allows. */
static int bind_late(struct shm_ep *ep, struct fid *other, uint64_t flags)
{
	struct util_biased_lock *lock;
	struct util_cntr *cntr;
	int err;

	if (other && other->fclass == FI_CLASS_STX_CTX)
		return bind_stx(ep, container_of(other, struct shm_stx, fid.fid));
	if (!other || other->fclass != FI_CLASS_CNTR)
		return util_err(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				"bind all but counters before fi_enable");
	cntr = container_of(other, struct util_cntr, fid.fid);
	if (cntr->domain != &ep->iface.domain->util)
		return refuse_other_domain();
	/* If the binding fails, the counter still drives the endpoint. */
	cntr->on_close = shm_domain_forget_counter;
	err = shm_ep_add_wait(ep, &cntr->wait);
	if (err)
		return err;
	lock = util_lock(&ep->handle.group);
	err = bind_counter(ep, cntr, flags);
	note_counters(ep);
	util_unlock(lock);
	return err;
}

int shm_ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct shm_ep *ep = shm_ep_of(fid);

	if (shm_iface_is_live(&ep->iface))
		return bind_late(ep, other, flags);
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
	if (ep->iface.comp.eq && ep->iface.type == FI_EP_MSG && shm_iface_is_live(&ep->iface))
		util_eq_forget(ep->iface.comp.eq, ep->iface.cm.fid);
	if (ep->srx) {
		list_remove(&ep->iface.match.sharers);
		shm_ep_lead_srx(ep->srx);
		shm_recvs_hand_over(&ep->iface, &ep->srx->handle.ep->iface);
	}
	/* What is dropped has no completion, but a shared context has to get its buffers back. */
	ep->iface.comp = (struct shm_comp){ .rx_cq = ep->srx ? ep->iface.comp.rx_cq : NULL };
}

void shm_ep_release_bindings(struct shm_ep *ep)
{
	while (ep->bindings.count)
		atomic_fetch_sub(ep->bindings.users[--ep->bindings.count], 1);
}

/* An owner's queues may be touched only from within its own calls. */
int shm_ep_add_domain_wait(struct shm_ep *ep, struct util_wait *wait)
{
	return ep->iface.match.peer_srx ? 0 : shm_ep_add_wait(ep, wait);
}

int shm_domain_add_wait(struct shm_domain *domain, struct util_wait *wait)
{
	int err = 0;

	pthread_mutex_lock(&domain->mutex);
	list_move(&domain->waits, &wait->in_domain);
	list_for_each (at, &domain->endpoints)
		if (!err)
			err = shm_ep_add_domain_wait(container_of(at, struct shm_ep, link), wait);
	pthread_mutex_unlock(&domain->mutex);
	return err;
}

void shm_domain_forget_counter(struct util_cntr *cntr)
{
	struct shm_domain *domain = container_of(cntr->domain, struct shm_domain, util);
	struct util_biased_lock *lock;

	pthread_mutex_lock(&domain->mutex);
	list_remove(&cntr->wait.in_domain);
	lock = util_lock(&cntr->wait.group);
	util_sources_clear(&cntr->wait.sources);
	util_unlock(lock);
	pthread_mutex_unlock(&domain->mutex);
}

int shm_ep_check_bindings(const struct shm_ep *ep)
{
	bool reports = ep->iface.comp.tx_cq || ep->iface.comp.rx_cq || ep->iface.cm.listener_info;

	for (size_t i = 0; i < SHM_COUNTED_KINDS; i++)
		reports |= !!ep->iface.comp.counters[i];
	if (ep->iface.type == FI_EP_MSG && !ep->iface.comp.eq)
		return util_err(FI_ENOEQ, FI_LOG_EP_CTRL, "bind an EQ before fi_enable");
	if (ep->iface.type != FI_EP_MSG && !ep->iface.av)
		return util_err(FI_ENOAV, FI_LOG_EP_CTRL, "bind an AV before fi_enable");
	if (!reports && !ep->scalable && (ep->iface.caps & (FI_MSG | FI_TAGGED)))
		return util_err(FI_ENOCQ, FI_LOG_EP_CTRL,
				"bind a CQ or a counter before fi_enable");
	return 0;
}

int shm_ep_add_waits(struct shm_ep *ep)
{
	int err = ep->iface.comp.tx_cq ? shm_ep_add_wait(ep, &ep->iface.comp.tx_cq->wait) : 0;

	note_counters(ep);
	if (!err && ep->iface.comp.rx_cq)
		err = shm_ep_add_wait(ep, &ep->iface.comp.rx_cq->wait);
	if (!err && ep->iface.comp.eq && ep->iface.type == FI_EP_MSG)
		err = shm_ep_add_wait(ep, &ep->iface.comp.eq->wait);
	for (size_t i = 0; !err && i < SHM_COUNTED_KINDS; i++)
		err = ep->iface.comp.counters[i] ?
			      shm_ep_add_wait(ep, &ep->iface.comp.counters[i]->wait) :
			      0;
	return err;
}
