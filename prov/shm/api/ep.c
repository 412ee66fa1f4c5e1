/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's life: created, named, published, enabled and closed. */
#include "shm/api/ep.h"

#include "shm/core/addr.h"
#include "shm/progress/progress.h"
#include "shm/proto/cm.h"
#include "shm/proto/message.h"
#include "shm/proto/post.h"
#include "shm/proto/session.h"
#include "shm/transport/lane_io.h"

#include <errno.h>
#include <stdlib.h>

/* A killed process keeps its locks, and so its names, until a peer's copy with it has ended. */
#define AFTERLIFE (100 * MILLISECOND)

static const uint64_t not_live;

static void take_attributes(struct shm_ep *ep, const struct fi_info *info)
{
	ep->iface.caps = info->caps | (info->rx_attr ? info->rx_attr->caps : 0);
	ep->iface.type = info->ep_attr->type ? info->ep_attr->type : FI_EP_RDM;
	if (info->tx_attr) {
		ep->handle.tx_flags = info->tx_attr->op_flags & SHM_TX_OP_FLAGS;
		ep->iface.order = info->tx_attr->msg_order;
	}
	if (info->rx_attr)
		ep->handle.rx_flags = info->rx_attr->op_flags & SHM_RX_OP_FLAGS;
	if (ep->iface.type == FI_EP_MSG)
		ep->iface.caps &= ~(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR);
}

int shm_ep_create(struct shm_domain *domain, const struct fi_info *info, struct shm_ep **result)
{
	struct shm_ep *ep = aligned_alloc(LINE_PAIR, round_up(sizeof(*ep), LINE_PAIR));
	int err;

	if (!ep)
		return util_no_memory(FI_LOG_EP_CTRL);
	*ep = (struct shm_ep){ .handle = { .ep = ep, .has_hmem = domain->has_hmem },
			       .iface = { .live = &not_live,
					  .domain = domain,
					  .number = 1 +
						    domain->ports_made++ % (WIRE_PORT_NUMBERS - 1),
					  .identity.process = domain->fabric->self } };
	err = util_lock_group_init(&ep->handle.group, &domain->util.fabric->locks);
	if (err) {
		free(ep);
		return err;
	}
	if (info)
		take_attributes(ep, info);
	list_init(&ep->link);
	list_init(&ep->by_number.link);
	list_init(&ep->iface.pending.peers);
	list_init(&ep->iface.active.peers);
	shm_peers_init(&ep->iface);
	shm_ops_init(&ep->iface);
	shm_match_init(&ep->iface);
	shm_cm_init(&ep->iface, &ep->handle.fid.fid, NULL);
	shm_triggers_init(&ep->iface);
	shm_waits_init(&ep->iface);
	/* A shared receive context has no port, and is always enabled. */
	if (!info) {
		ep->iface.comp.rx_implied = FI_COMPLETION;
		ep->iface.live = domain->util.fabric->locks.fork_guard;
	}
	domain->util.users++;
	*result = ep;
	return 0;
}

static void unpublish(struct shm_ep *ep)
{
	if (ep->iface.port)
		shm_file_close(&ep->file);
	ep->iface.port = NULL;
}

static void derive_ids(struct shm_ep *ep)
{
	ep->iface.identity.source = shm_name_id(ep->iface.identity.name);
	ep->iface.id = shm_context_id(ep->iface.identity.source, ep->context);
}

static int pick_service(struct shm_ep *ep)
{
	const int err = shm_name_pick_service(ep->iface.identity.name);

	derive_ids(ep);
	return err;
}

bool shm_ep_wants_free_service(const struct shm_ep *ep, const char *name)
{
	return (ep->iface.type == FI_EP_MSG || ep->iface.domain->addr_format != FI_ADDR_STR) &&
	       shm_name_has_service_zero(name);
}

int shm_ep_set_name(struct shm_ep *ep, const char *name)
{
	if (shm_iface_is_live(&ep->iface) || ep->iface.peers.count)
		return util_err(FI_EBUSY, FI_LOG_EP_CTRL, "set the name before fi_enable");
	unpublish(ep);
	memcpy(ep->iface.identity.name, name, strlen(name) + 1);
	derive_ids(ep);
	ep->may_change_service = shm_ep_wants_free_service(ep, name);
	return ep->may_change_service ? pick_service(ep) : 0;
}

static int init_port(void *mem, size_t size, void *arg)
{
	const struct shm_ep *ep = arg;
	struct wire_port *port = mem;

	wire_header_init(&port->header, WIRE_PORT_MAGIC, size);
	store_relaxed(&port->features, ep->iface.domain->fabric->features |
					       (ep->iface.cm.listener_info ? WIRE_LISTENS : 0));
	port->number = ep->iface.number;
	port->mr_table_id = ep->iface.domain->mr_table.id;
	port->extent_budget = shm_extents_are_left() ? shm_env.extent_budget : 0;
	port->owner = ep->iface.identity;
	return 0;
}

int shm_ep_publish(struct shm_ep *ep)
{
	const struct seg_params params = {
		.size = clamp_u64(seg_size_limit(), WIRE_LEAST_PORT_SIZE, WIRE_PORT_SIZE),
		.reserve = sizeof(struct wire_port),
		.head = WIRE_HEAD_SIZE,
		.intent = SEG_CREATE_ONLY,
		.life = SEG_WITH_LIVENESS,
		.init = init_port,
		.arg = ep,
	};
	struct seg_fault fault;
	int err;

	if (ep->iface.port)
		return 0;
	if (os_random(&ep->iface.identity.incarnation))
		return util_err(FI_EIO, FI_LOG_EP_CTRL, "no random numbers: allow getrandom(2)");
	ep->iface.identity.life = shm_roster_enter(0);
	for (const uint64_t end = os_now() + AFTERLIFE;;) {
		err = shm_file_open(&ep->file, WIRE_PORT_MAGIC, ep->iface.id, params, &fault);
		if (err != -EEXIST)
			break;
		if (ep->may_change_service && !ep->scalable && !pick_service(ep))
			continue;
		if (os_now() > end)
			break;
		os_nap(MILLISECOND);
	}
	if (err == -EEXIST)
		return util_err(FI_EADDRINUSE, FI_LOG_EP_CTRL,
				"a living endpoint is called \"%s\": choose another name",
				text_printable(ep->iface.identity.name).chars);
	if (err)
		return shm_file_failed(err, &fault);
	ep->iface.port = ep->file.seg.mem;
	ep->iface.port_ref = &ep->file.seg.ref;
	return 0;
}

int shm_ep_enable(struct shm_ep *ep)
{
	struct shm_domain *domain = ep->iface.domain;
	struct util_biased_lock *lock;
	int err;

	if (shm_iface_is_live(&ep->iface))
		return 0;
	if (util_inherited(domain->util.fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_EP_CTRL,
				"a forked child must open its own endpoint");
	err = ep->hooks ? ep->hooks->before_enable(ep) : 0;
	if (!err)
		err = shm_ep_check_bindings(ep);
	if (!err)
		err = shm_ep_publish(ep);
	if (!err)
		err = shm_ep_add_waits(ep);
	if (err)
		return err;
	if (shm_iface_shares_devices(&ep->iface))
		atomic_fetch_or(&ep->iface.port->features, WIRE_IPC);

	pthread_mutex_lock(&domain->mutex);
	for (struct list *at = domain->waits.next; !err && at != &domain->waits; at = at->next)
		err = shm_ep_add_domain_wait(ep, container_of(at, struct util_wait, in_domain));
	if (!err) {
		list_append(&domain->endpoints, &ep->link);
		util_table_insert(&domain->by_number, &ep->by_number, ep->iface.number);
		lock = util_lock(&ep->handle.group);
		ep->iface.live = domain->util.fabric->locks.fork_guard;
		if (ep->srx)
			shm_ep_lead_srx(ep->srx);
		shm_iface_wake(&ep->iface);
		util_unlock(lock);
		shm_thread_attend(ep);
		atomic_fetch_or(&ep->iface.port->features, WIRE_ENABLED);
	}
	pthread_mutex_unlock(&domain->mutex);
	return !err && ep->hooks ? ep->hooks->after_enable(ep) : err;
}

/* Keeps peers from starting on our memory. -FI_EAGAIN: one is still at it. */
static int exclude_peers(struct shm_ep *ep)
{
	bool busy;

	if (!ep->iface.port)
		return 0;
	atomic_fetch_or(&ep->iface.port->features, WIRE_CLOSED);
	busy = shm_mr_is_in_use(&ep->iface, 0);
	list_for_each (at, &ep->iface.peers.all)
		busy |= shm_session_stop_copy(container_of(at, struct shm_peer, link)) != 0;
	return busy ? -FI_EAGAIN : 0;
}

/* What was pending is dropped without a completion. */
static void drop_work(struct shm_ep *ep)
{
	shm_progress_flush_replies(&ep->iface);
	ep->iface.live = &not_live;
	shm_waits_destroy(&ep->iface);
	if (ep->hooks)
		ep->hooks->on_stop(ep);
	shm_triggers_drop(&ep->iface);
	list_for_each (at, &ep->iface.peers.all) {
		shm_session_drop(container_of(at, struct shm_peer, link));
		shm_peer_free(container_of(at, struct shm_peer, link));
	}
}

static int try_to_stop(struct shm_ep *ep)
{
	struct util_biased_lock *lock;
	int err;

	pthread_mutex_lock(&ep->iface.domain->mutex);
	lock = util_lock(&ep->handle.group);
	err = exclude_peers(ep);
	if (!err) {
		shm_ep_unbind(ep);
		if (list_linked(&ep->link))
			util_table_remove(&ep->iface.domain->by_number, &ep->by_number);
		list_remove(&ep->link);
		drop_work(ep);
		util_unlock(lock);
		util_lock_group_destroy(&ep->handle.group);
		shm_ep_release_bindings(ep);
	} else {
		util_unlock(lock);
	}
	pthread_mutex_unlock(&ep->iface.domain->mutex);
	return err;
}

int shm_ep_close(struct shm_ep *ep)
{
	const uint64_t deadline = os_now() + SHM_CLOSE_TIMEOUT;

	if (util_inherited(ep->iface.domain->util.fabric))
		return 0;
	if (util_check_unused(&ep->users, FI_LOG_EP_CTRL, "endpoint or context"))
		return -FI_EBUSY;
	while (try_to_stop(ep)) {
		if (os_now() > deadline)
			return util_err(
				FI_EBUSY, FI_LOG_EP_CTRL,
				"a peer is stopped in the middle of a copy with our memory: "
				"keep the buffers, and close again later");
		os_nap(SHM_CLOSE_NAP);
	}
	if (ep->iface.port)
		util_note(FI_LOG_EP_CTRL, "\"%s\" closes, and has sent %" PRIu64 " messages",
			  text_printable(ep->iface.identity.name).chars,
			  ep->iface.port->stats.sent.transfers);
	unpublish(ep);
	if (ep->hooks)
		ep->hooks->on_free(ep);
	shm_ops_clear(&ep->iface);
	shm_peers_destroy(&ep->iface);
	shm_match_destroy(&ep->iface);
	shm_lanes_destroy(&ep->iface);
	ep->iface.domain->util.users--;
	free(ep);
	return 0;
}
