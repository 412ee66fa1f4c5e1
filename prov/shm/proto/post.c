/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/post.h"

#include "shm/core/comp.h"
#include "shm/proto/protocols.h"
#include "shm/proto/session.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/remote.h"

#include <stdlib.h>

static int issue_in_turn(struct shm_peer *peer, const struct shm_request *request)
{
	if (!shm_tx_lane(peer) || peer->ops.barrier ||
	    ((request->flags & FI_FENCE) && shm_peer_unanswered(peer)))
		return -FI_EAGAIN;
	if (request->flags & FI_FENCE)
		shm_lane_fence(peer);
	return shm_issue(peer, request);
}

/* A protocol makes an op of its own, so the one that has held the request's place goes. */
void shm_backlog_flush(struct shm_peer *peer)
{
	while (peer->ops.backlog_len && peer->session.state == SHM_SESSION_OPEN) {
		struct shm_op *op = list_first(&peer->ops.backlog, struct shm_op, link);
		const bool is_issued = op->proto;

		if (is_issued ? op->proto->resume(op) : issue_in_turn(peer, &op->request))
			return;
		if (!is_issued)
			shm_op_free(op);
	}
}

bool shm_post_is_refusing(struct shm_peer *peer)
{
	if (peer->refused_len && !peer->ops.backlog_len &&
	    (!shm_tx_lane(peer) ||
	     (!shm_peer_has_xoff(peer) && shm_lane_reserve(peer, peer->refused_len - 1))))
		peer->refused_len = 0;
	return peer->refused_len;
}

/* Gives 0 if there is a lane, or else what shm_session_connect() does. */
static int connect_peer(struct shm_peer *peer)
{
	const int err = shm_session_check(peer);

	if (err)
		return err;
	if (peer->iface->type == FI_EP_MSG && peer->iface->cm.state != SHM_CONNECTED)
		return -FI_ENOTCONN;
	return shm_tx_lane(peer) ? 0 : shm_session_connect(peer);
}

/* An inject has no completion to fail, so it fails at once. */
static ssize_t fail(struct shm_iface *iface, const struct shm_request *request, int err)
{
	if ((request->flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT && !request->context)
		return err;
	shm_complete_tx(iface, request->flags, request->context, err);
	return 0;
}

static ssize_t ask_to_retry(struct shm_peer *peer, const struct shm_request *request)
{
	peer->refused_len = min_u64(request->len, WIRE_EAGER_MAX) + 1;
	shm_peer_schedule(peer);
	return -FI_EAGAIN;
}

ssize_t shm_post(struct shm_iface *iface, const struct shm_request *request)
{
	const bool is_send = request->flags & FI_SEND;
	struct shm_peer *peer;
	struct shm_op *op;
	int err = shm_peer_resolve(iface, request->addr, &peer);

	if (err)
		return err;
	err = connect_peer(peer);
	if (err && err != -FI_EAGAIN)
		return err == -FI_EBUSY ? err : fail(iface, request, err);
	shm_backlog_flush(peer);
	if (!peer->ops.backlog_len && !issue_in_turn(peer, request)) {
		shm_peer_update_can_send(peer);
		return 0;
	}
	/* What it waits behind may be waiting for a target that computes. */
	if (!is_send && shm_tx_lane(peer))
		shm_remote_call(peer);
	if (shm_op_reserve(iface))
		return util_no_memory(FI_LOG_EP_DATA);
	/* An inject would be lost if the program exited now, as it may. */
	if ((request->flags & FI_INJECT) || peer->ops.backlog_len >= shm_env.tx_size)
		return ask_to_retry(peer, request);
	op = shm_op_new(peer, NULL, is_send ? SHM_SEND : SHM_ACCESS);
	shm_op_keep(op, request, WIRE_MODE_CACHE);
	shm_op_queue(op);
	return 0;
}

int shm_request_cancel(struct shm_iface *iface, const void *context)
{
	struct shm_op *op = NULL;

	do
		op = shm_op_find_context(iface, context, op);
	while (op && shm_op_withdraw(op));
	if (!op)
		return -FI_ENOENT;
	shm_peer_schedule(op->peer);
	shm_op_finish(op, -FI_ECANCELED);
	return 0;
}

struct trigger {
	/* Its link is the counter's, and once it has fired the endpoint's. */
	struct util_trigger base;
	struct list member;
	struct util_node by_context;
	struct shm_iface *iface;
	struct util_cntr *cntr;
	struct shm_request request;
};

static void fire(struct util_trigger *base)
{
	struct shm_iface *iface = container_of(base, struct trigger, base)->iface;

	list_append(&iface->triggers.fired, &base->link);
	shm_iface_wake(iface);
}

void shm_triggers_init(struct shm_iface *iface)
{
	list_init(&iface->triggers.all);
	util_table_init(&iface->triggers.by_context);
	list_init(&iface->triggers.fired);
}

/* Frees it, after an error completion if a code is given. */
static void end(struct trigger *trigger, int err)
{
	const struct shm_request *request = &trigger->request;

	if (err && (request->flags & FI_RECV))
		shm_fail_rx(trigger->iface,
			    &(struct fi_cq_tagged_entry){
				    request->context, .flags = request->flags & SHM_KIND_FLAGS },
			    err);
	else if (err)
		shm_complete_tx(trigger->iface, request->flags, request->context, err);
	list_remove(&trigger->base.link);
	list_remove(&trigger->member);
	util_table_remove(&trigger->iface->triggers.by_context, &trigger->by_context);
	trigger->cntr->users--;
	free(trigger);
}

bool shm_triggers_run(struct shm_iface *iface)
{
	bool worked = false;

	while (!list_empty(&iface->triggers.fired)) {
		struct trigger *trigger =
			list_first(&iface->triggers.fired, struct trigger, base.link);
		const struct shm_request *request = &trigger->request;
		const ssize_t err = request->flags & FI_RECV ? shm_post_recv(iface, request) :
							       shm_post(iface, request);

		if (err == -FI_EAGAIN || err == -FI_EBUSY)
			break;
		end(trigger, (int)err);
		worked = true;
	}
	return worked;
}

int shm_trigger_add(struct shm_iface *iface, const struct shm_request *request,
		    struct util_cntr *cntr, uint64_t threshold)
{
	struct trigger *trigger = malloc(sizeof(*trigger));

	if (!trigger)
		return util_no_memory(FI_LOG_EP_DATA);
	*trigger = (struct trigger){ { .threshold = threshold, .fire = fire },
				     .iface = iface,
				     .cntr = cntr,
				     .request = *request };
	trigger->request.flags &= ~FI_TRIGGER;
	cntr->users++;
	list_append(&iface->triggers.all, &trigger->member);
	util_table_insert(&iface->triggers.by_context, &trigger->by_context,
			  util_hash_of_pointer(request->context));
	util_cntr_add_trigger(cntr, &trigger->base);
	shm_triggers_run(iface);
	return 0;
}

int shm_trigger_cancel(struct shm_iface *iface, const void *context)
{
	struct util_node *node =
		util_table_find(&iface->triggers.by_context, util_hash_of_pointer(context), NULL);

	if (node)
		end(container_of(node, struct trigger, by_context), -FI_ECANCELED);
	return node ? 0 : -FI_ENOENT;
}

void shm_triggers_drop(struct shm_iface *iface)
{
	list_for_each (at, &iface->triggers.all)
		end(container_of(at, struct trigger, member), 0);
	util_table_clear(&iface->triggers.by_context);
}
