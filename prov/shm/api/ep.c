/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's life: created, named, published, enabled and closed. */
#include "base/text.h"
#include "shm/api/cm.h"
#include "shm/api/pep.h"
#include "shm/api/sep.h"
#include "shm/api/submit.h"
#include "shm/core/addr.h"
#include "shm/progress/lifecycle.h"
#include "shm/progress/progress.h"
#include "shm/proto/rx.h"
#include "shm/proto/trigger.h"
#include "shm/transport/cma.h"
#include "shm/transport/lane_io.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static const uint64_t not_live;

static int close_fid(struct fid *fid)
{
	return shm_ep_close(shm_ep_of(fid));
}

static struct fi_ops fid_ops = UTIL_FID_OPS(close_fid, shm_ep_bind, shm_handle_control);

static void take_attributes(struct shm_ep *ep, const struct fi_info *info)
{
	ep->caps = info->caps | (info->rx_attr ? info->rx_attr->caps : 0);
	ep->type = info->ep_attr->type ? info->ep_attr->type : FI_EP_RDM;
	if (info->tx_attr) {
		ep->handle.tx_flags = info->tx_attr->op_flags & SHM_TX_OP_FLAGS;
		ep->order = info->tx_attr->msg_order;
	}
	if (info->rx_attr)
		ep->handle.rx_flags = info->rx_attr->op_flags & SHM_RX_OP_FLAGS;
	/* A connection has one peer, whatever address a verb names. */
	if (ep->type == FI_EP_MSG) {
		ep->addr_mask = 0;
		ep->caps &= ~(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR);
	}
}

int shm_ep_create(struct shm_domain *domain, const struct fi_info *info, size_t fclass,
		  void *context, struct shm_ep **result)
{
	struct shm_ep *ep = aligned_alloc(LINE_PAIR, round_up(sizeof(*ep), LINE_PAIR));
	int err;

	if (!ep)
		return util_no_memory(FI_LOG_EP_CTRL);
	*ep = (struct shm_ep){
		.handle.ep = ep,
		.live = &not_live,
		.addr_mask = UINT64_MAX,
		.queues = &ep->own_inbox,
		.source.ops = &shm_source_ops,
		.domain = domain,
		.identity.process = domain->fabric->self,
		.fifo = -1,
		.event_fid = &ep->handle.fid.fid,
	};
	err = util_lock_group_init(&ep->handle.group, &domain->util.fabric->locks,
				   domain->util.locked);
	if (err) {
		free(ep);
		return err;
	}
	struct list *const lists[] = { &ep->hot,       &ep->busy,  &ep->fired,
				       &ep->impatient, &ep->peers, &ep->spare_ops,
				       &ep->triggers,  &ep->link,  &ep->sharers };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_init(lists[i]);
	shm_handle_init(&ep->handle, fclass, &fid_ops, context);
	util_table_init(&ep->peers_by_id);
	util_match_init(&ep->own_inbox);
	shm_unexps_init(ep);
	if (info)
		take_attributes(ep, info);
	domain->util.users++;
	*result = ep;
	return 0;
}

int shm_ep_choose_name(const struct shm_fabric *fabric, const struct fi_info *info,
		       char name[WIRE_NAME_MAX])
{
	if (info && info->src_addr) {
		const int err = shm_name_copy(name, info->src_addr, info->src_addrlen);

		if (err || shm_name_is_unique(name))
			return err;
	}
	return shm_name_make_up(name, fabric->dir_id);
}

static void unpublish(struct shm_ep *ep)
{
	if (ep->fifo >= 0)
		close(ep->fifo);
	if (ep->port)
		shm_file_close(&ep->file);
	ep->fifo = -1;
	ep->port = NULL;
}

int shm_ep_set_name(struct shm_ep *ep, const char *name)
{
	if (shm_iface_is_live(ep) || ep->peer_count)
		return util_err(FI_EBUSY, FI_LOG_EP_CTRL, "set the name before fi_enable");
	unpublish(ep);
	memcpy(ep->identity.name, name, strlen(name) + 1);
	ep->identity.source = shm_name_id(name);
	ep->id = shm_context_id(ep->identity.source, ep->context);
	return 0;
}

int shm_endpoint_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **fid,
		      void *context)
{
	struct shm_domain *domain = container_of(domain_fid, struct shm_domain, util.fid);
	char name[WIRE_NAME_MAX];
	struct shm_ep *ep;
	int err = shm_info_check(info);

	if (err)
		return err;
	if (!fid || util_inherited(domain->util.fabric))
		return util_err(
			FI_EINVAL, FI_LOG_EP_CTRL,
			"an endpoint needs a result, and a domain that this process opened");

	const bool from_pep = shm_is_registered(info->handle, FI_CLASS_PEP);

	/* With a connection request, the source address is the listener's. */
	err = from_pep ? shm_listener_lend_name(info->handle, name) :
			 shm_ep_choose_name(domain->fabric, info->handle ? NULL : info, name);
	if (!err)
		err = shm_ep_create(domain, info, FI_CLASS_EP, context, &ep);
	if (err)
		return err;
	shm_ep_set_name(ep, name);
	err = info->handle && !from_pep && ep->type == FI_EP_MSG ?
		      shm_connection_take(ep, info->handle) :
		      0;
	if (err)
		shm_ep_close(ep);
	else
		*fid = &ep->handle.fid;
	return err;
}

static int init_port(void *mem, size_t size, void *arg)
{
	const struct shm_ep *ep = arg;
	struct wire_port *port = mem;

	wire_header_init(&port->header, WIRE_PORT_MAGIC, size);
	store_relaxed(&port->features,
		      ep->domain->fabric->features | (ep->listener ? WIRE_LISTENS : 0));
	port->mr_table_id = ep->domain->mr_table.id;
	port->owner = ep->identity;
	return 0;
}

int shm_ep_publish(struct shm_ep *ep)
{
	const struct seg_request request = {
		.size = WIRE_PORT_SIZE,
		.reserve = sizeof(struct wire_port),
		.intent = SEG_CREATE_ONLY,
		.life = SEG_WITH_LIVENESS,
		.init = init_port,
		.arg = ep,
	};
	struct seg_fault fault;
	int err;

	if (ep->port)
		return 0;
	if (os_random(&ep->identity.incarnation))
		return util_err(FI_EIO, FI_LOG_EP_CTRL, "no random numbers: allow getrandom(2)");
	err = shm_file_open(&ep->file, WIRE_PORT_MAGIC, ep->id, request, &fault);
	if (err == -EEXIST)
		return util_err(FI_EADDRINUSE, FI_LOG_EP_CTRL,
				"a living endpoint is called \"%s\": choose another name",
				text_printable(ep->identity.name).chars);
	if (err)
		return shm_file_failed(err, &fault);
	ep->port = ep->file.seg.mem;
	return 0;
}

static int check_bindings(const struct shm_ep *ep)
{
	bool reports = ep->tx_cq || ep->rx_cq || ep->listener;

	for (size_t i = 0; i < SHM_COUNTED_KINDS; i++)
		reports |= !!ep->counters[i];
	if (ep->type == FI_EP_MSG && !ep->eq)
		return util_err(FI_ENOEQ, FI_LOG_EP_CTRL, "bind an EQ before fi_enable");
	if (ep->type != FI_EP_MSG && !ep->av)
		return util_err(FI_ENOAV, FI_LOG_EP_CTRL, "bind an AV before fi_enable");
	if (!reports && !ep->scalable && (ep->caps & (FI_MSG | FI_TAGGED)))
		return util_err(FI_ENOCQ, FI_LOG_EP_CTRL,
				"bind a CQ or a counter before fi_enable");
	return 0;
}

static int add_waits(struct shm_ep *ep)
{
	int err = ep->tx_cq ? shm_ep_add_wait(ep, &ep->tx_cq->wait) : 0;

	if (!err && ep->rx_cq)
		err = shm_ep_add_wait(ep, &ep->rx_cq->wait);
	if (!err && ep->eq && ep->type == FI_EP_MSG)
		err = shm_ep_add_wait(ep, &ep->eq->wait);
	for (size_t i = 0; !err && i < SHM_COUNTED_KINDS; i++)
		err = ep->counters[i] ? shm_ep_add_wait(ep, &ep->counters[i]->wait) : 0;
	return err;
}

int shm_ep_enable(struct shm_ep *ep)
{
	struct shm_domain *domain = ep->domain;
	struct util_biased_lock *lock;
	int err;

	if (shm_iface_is_live(ep))
		return 0;
	if (util_inherited(domain->util.fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				"a forked child must open its own endpoint");
	err = ep->scalable ? shm_scalable_prepare(ep) : 0;
	if (!err)
		err = check_bindings(ep);
	if (!err)
		err = shm_ep_publish(ep);
	if (!err)
		err = add_waits(ep);
	if (err)
		return err;
	ep->plain_rx = ep->rx_cq && !(ep->caps & (FI_SOURCE | FI_SOURCE_ERR)) &&
		       !ep->counters[SHM_COUNT_RECV];
	if (ep->counters[SHM_COUNT_REMOTE_WRITE] || ep->counters[SHM_COUNT_REMOTE_READ])
		atomic_fetch_or(&ep->port->features, WIRE_COUNTS_RMA);

	pthread_mutex_lock(&domain->mutex);
	for (size_t i = 0; !err && i < domain->waits.count; i++)
		err = shm_ep_add_domain_wait(ep, domain->waits.members[i]);
	if (!err) {
		list_append(&domain->endpoints, &ep->link);
		lock = util_lock(&ep->handle.group);
		ep->live = domain->util.fabric->fork_guard;
		if (ep->srx)
			shm_ep_lead_srx(ep->srx);
		shm_iface_wake(ep);
		util_unlock(lock);
	}
	pthread_mutex_unlock(&domain->mutex);
	return !err && ep->scalable ? shm_scalable_pair_up(ep) : err;
}

/* Keeps peers from starting on our memory, and says whether none is still at it. */
static bool exclude_peers(struct shm_ep *ep)
{
	bool alone;

	if (!ep->port)
		return true;
	atomic_fetch_or(&ep->port->features, WIRE_CLOSED);
	alone = !shm_mr_is_in_use(ep, UINT64_MAX);
	list_for_each (at, &ep->peers)
		alone &= shm_copy_cancel(container_of(at, struct shm_peer, link));
	return alone;
}

/* What was pending is dropped without a completion. */
static void drop_work(struct shm_ep *ep)
{
	/* Answers are owed, and are of use to their peers even now. */
	list_for_each (at, &ep->busy)
		shm_replies_flush(container_of(at, struct shm_peer, busy));
	ep->live = &not_live;
	while (ep->waits.count)
		shm_ep_remove_wait(ep, ep->waits.members[0]);
	shm_scalable_part(ep);
	shm_triggers_drop(ep);
	list_for_each (at, &ep->peers) {
		struct shm_peer *peer = container_of(at, struct shm_peer, link);

		shm_session_drop(peer);
		shm_peer_free(peer);
	}
}

static bool try_to_stop(struct shm_ep *ep)
{
	struct util_biased_lock *lock;
	bool stopped;

	pthread_mutex_lock(&ep->domain->mutex);
	lock = util_lock(&ep->handle.group);
	stopped = exclude_peers(ep);
	if (stopped) {
		shm_ep_unbind(ep);
		list_remove(&ep->link);
		drop_work(ep);
		util_unlock(lock);
		util_lock_group_destroy(&ep->handle.group);
		shm_ep_release_bindings(ep);
	} else {
		util_unlock(lock);
	}
	pthread_mutex_unlock(&ep->domain->mutex);
	return stopped;
}

int shm_ep_close(struct shm_ep *ep)
{
	const uint64_t deadline = os_now() + SHM_CLOSE_TIMEOUT;

	if (util_inherited(ep->domain->util.fabric))
		return 0;
	if (util_check_unused(&ep->users, FI_LOG_EP_CTRL, "endpoint or context"))
		return -FI_EBUSY;
	while (!try_to_stop(ep)) {
		if (os_now() > deadline)
			return util_err(
				FI_EBUSY, FI_LOG_EP_CTRL,
				"a peer is stopped in the middle of a copy with our memory: "
				"keep the buffers, and close again later");
		os_nap(SHM_CLOSE_NAP);
	}
	if (ep->port)
		util_note(FI_LOG_EP_CTRL, "\"%s\" closes, and has sent %" PRIu64 " messages",
			  text_printable(ep->identity.name).chars, ep->port->stats.sent.transfers);
	unpublish(ep);
	if (ep->scalable)
		shm_scalable_forget(ep);
	shm_ops_clear(ep);
	for (size_t i = 0; i < SHM_UNEXP_POOLS; i++)
		util_pool_clear(&ep->unexps[i]);
	util_match_destroy(&ep->own_inbox);
	util_table_clear(&ep->peers_by_id);
	ep->domain->util.users--;
	util_set_destroy(&ep->waits);
	free(ep->readers);
	free(ep->slots);
	free(ep);
	return 0;
}
