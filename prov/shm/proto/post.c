/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/post.h"

#include "shm/core/comp.h"
#include "shm/proto/choose.h"
#include "shm/proto/peers.h"
#include "shm/proto/session.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/remote.h"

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

static NOINLINE ssize_t post_in_turn(struct shm_iface *iface, const struct shm_request *request)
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

ssize_t shm_post(struct shm_iface *iface, const struct shm_request *request)
{
	struct shm_peer *peer = shm_peer_if_ready(iface, request->addr, request->flags);

	return likely(peer) && !shm_issue(peer, request) ? 0 : post_in_turn(iface, request);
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
