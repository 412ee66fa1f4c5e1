/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/tx.h"

#include "base/iov.h"
#include "shm/core/mr_table.h"
#include "shm/proto/peers.h"
#include "shm/proto/rma.h"
#include "shm/transport/cma.h"
#include "shm/transport/ipc_cache.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/session.h"
#include "shm/transport/standby.h"

#include <errno.h>

static struct wire_fields fields_of(const struct shm_op *op, enum wire_kind kind, size_t len)
{
	const struct shm_request *request = &op->request;
	const bool answered =
		kind == WIRE_RTS || shm_awaits_delivery(op->peer->iface, request->flags);

	return (struct wire_fields){
		.kind = (uint8_t)kind,
		.flags = shm_wire_flags(request->flags) | shm_mode_flag(op->mode) |
			 (answered && (request->flags & FI_MATCH_COMPLETE) ? WIRE_AT_MATCH : 0),
		.len = (uint16_t)len,
		.tag = request->tag,
		.data = request->data,
		.op = answered ? op->id : 0,
	};
}

/* The whole message is in the receiver's file, where it outlives us. */
static bool on_written(struct shm_op *op)
{
	if (shm_awaits_delivery(op->peer->iface, op->request.flags))
		shm_op_await(op);
	else
		shm_op_finish(op, op->err);
	return true;
}

/* The time for a message's header, or 0. */
static uint64_t time_for(struct shm_peer *peer, size_t size)
{
	return size > SHM_SHORT_MAX && shm_modes_want_time(&peer->modes, size) ? os_now() : 0;
}

static enum wire_copy_mode mode_for(struct shm_peer *peer, size_t size)
{
	if (size <= SHM_SHORT_MAX)
		return WIRE_MODE_CACHE;

	return shm_modes_send(&peer->modes, load_relaxed(&shm_tx_lane(peer)->mode_hints), size);
}

/* Longer device memory is better off with its handle. */
static bool suits_one_record(const struct shm_peer *peer, size_t size, uint64_t flags)
{
	return size <= WIRE_EAGER_MAX || (size <= WIRE_EAGER_IN_EXTENT_MAX &&
					  peer->tx.writer.at.extent && !(flags & SHM_DEVICE));
}

/* Writes an EAGER record by the hinted copy mode. Gives 0, FI_EAGAIN if it has to wait, or a
 * device's positive code. */
static int write_message(struct shm_peer *peer, struct wire_fields *fields, const struct iovec *iov,
			 size_t count, struct shm_op *awaiting)
{
	const size_t len = fields->len;
	const enum wire_copy_mode mode = mode_for(peer, len);
	const size_t gap = len > SHM_SHORT_MAX ? shm_lane_gap(peer, len, mode) : 0;
	struct wire_record *record = shm_lane_reserve(peer, len + gap);
	uint64_t sent_at;

	if (!record)
		return FI_EAGAIN;
	sent_at = time_for(peer, len);
	if (unlikely(shm_lane_fill(peer, wire_record_body(record, len), mode, iov, count, 0, len)))
		return FI_EIO;
	if (awaiting)
		fields->ticket = shm_op_issue(awaiting);
	fields->flags |= shm_mode_flag(mode) | (gap ? WIRE_SPACED : 0);
	if (sent_at) {
		record->sent_at = sent_at;
		fields->flags |= WIRE_TIMED;
	}
	shm_lane_publish(peer, fields);
	if (len <= SHM_SHORT_MAX)
		lane_run_ahead(&peer->tx.writer);
	else
		shm_lane_expect_again(peer, len, gap);
	return 0;
}

/* The record goes first, and the operation is filled in while it travels. */
static bool send_awaited(struct shm_peer *peer, struct wire_fields *fields,
			 const struct shm_transfer *send)
{
	struct shm_op *op = shm_op_new(peer, SHM_SEND);

	if (!op)
		return false;
	fields->op = op->id;
	fields->flags |= send->flags & FI_MATCH_COMPLETE ? WIRE_AT_MATCH : 0;
	if (write_message(peer, fields, &(struct iovec){ send->buf, send->len }, 1, op)) {
		shm_op_free(op);
		return false;
	}
	op->request.flags = send->flags;
	op->request.context = send->context;
	shm_op_await(op);
	return true;
}

bool shm_send_eager(struct shm_iface *iface, const struct shm_transfer *send)
{
	struct shm_peer *peer = shm_peer_if_ready(iface, send->addr, send->flags);
	struct wire_fields fields = { WIRE_EAGER, shm_wire_flags(send->flags), (uint16_t)send->len,
				      send->tag, send->data };

	if (!peer || !suits_one_record(peer, send->len, 0))
		return false;
	if (shm_awaits_delivery(iface, send->flags)) {
		if (!send_awaited(peer, &fields, send))
			return false;
	} else if (!write_message(peer, &fields, &(struct iovec){ send->buf, send->len }, 1,
				  NULL)) {
		shm_succeed_tx(iface, send->flags, send->context);
	} else {
		return false;
	}
	wire_count(&iface->port->stats.sent, send->len);
	return true;
}

/* Writes the record that starts a message of several. */
static bool write_first(struct shm_op *op, enum wire_kind kind, const void *body, size_t len)
{
	struct wire_fields fields = fields_of(op, kind, len);

	if (!shm_lane_reserve(op->peer, len))
		return false;
	fields.ticket = shm_op_issue(op);
	return shm_lane_write(op->peer, &fields, body);
}

/* Its handle and its window are filled in. */
static bool write_rts(struct shm_op *op, struct wire_device_rts *body)
{
	body->rts.header = (struct wire_msg_header){ op->size, os_now() };
	/* The kernel cannot copy device memory, so only a handle has a use for its address. */
	if (body->handle.id)
		shm_buffer_describe(&body->rts.buffer,
				    &(struct iovec){ hmem_unmark(op->iov->iov_base), op->size }, 1);
	else if (!(op->request.flags & SHM_DEVICE))
		shm_buffer_describe(&body->rts.buffer, op->iov, op->iov_count);
	if (!write_first(op, WIRE_RTS, body, body->handle.id ? sizeof(*body) : sizeof(body->rts)))
		return false;
	op->mode = WIRE_MODE_CMA;
	shm_op_await(op);
	return true;
}

static bool start_sar(struct shm_op *op)
{
	const struct wire_msg_header header = { op->size, time_for(op->peer, op->size) };

	if (!write_first(op, WIRE_SAR, &header, sizeof(header)))
		return false;
	op->step = SHM_STREAMING;
	return shm_lane_write_data(op) && on_written(op);
}

/* RTSs wait for their receives, so with too many of them the receiver is made to buffer. */
static bool may_send_rts(const struct shm_peer *peer, size_t size)
{
	const size_t left =
		shm_env.tx_size - min_u64(peer->ops.unanswered[SHM_SEND], shm_env.tx_size);

	return left > shm_env.buffer_threshold || size > WIRE_SAR_MAX;
}

static bool issue_eager(struct shm_op *op)
{
	struct wire_fields fields = fields_of(op, WIRE_EAGER, op->size);
	const int err =
		write_message(op->peer, &fields, op->iov, op->iov_count, fields.op ? op : NULL);

	if (!err)
		return on_written(op);
	if (err != FI_EAGAIN)
		shm_op_finish(op, err);
	return err != FI_EAGAIN;
}

static bool prefers_rts(const struct shm_op *op, struct wire_device_rts *body)
{
	if (op->request.flags & SHM_DEVICE)
		return (op->iov_count == 1 && shm_ipc_may_work(op->peer) &&
			hmem_export(op->iov->iov_base, op->size, &body->handle)) ||
		       op->size > SHM_RNDV_ABOVE;
	return (op->iov_count == 1 &&
		shm_mr_find_window(op->peer->iface->domain, op->iov, &body->rts.window)) ||
	       op->size > SHM_RNDV_ABOVE || op->mode == WIRE_MODE_CMA;
}

static bool issue_send(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	if (op->step == SHM_STREAMING)
		return shm_lane_write_data(op) && on_written(op);
	if (shm_peer_has_xoff(peer))
		return false;
	if (suits_one_record(peer, op->size, op->request.flags))
		return issue_eager(op);
	struct wire_device_rts body = { 0 };

	op->mode = mode_for(peer, op->size);
	if (may_send_rts(peer, op->size) && prefers_rts(op, &body))
		return write_rts(op, &body);
	/* A lane's own ring would take many turns. But without room, the peer might not get a lane
	 * to answer by. */
	if (op->size > 2 * WIRE_RING_SIZE && may_send_rts(peer, op->size) &&
	    shm_cma_may_work(peer) && !(op->request.flags & SHM_DEVICE) &&
	    !shm_lane_prepare_for(peer, op->size) &&
	    (shm_rx_lane(peer) || !peer->tx.may_not_grow[false])) {
		if (!write_rts(op, &body))
			return false;
		shm_lane_count_bypass(peer, op->size);
		return true;
	}
	return start_sar(op);
}

static bool is_blocked(const struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	if (op->step != SHM_NEW)
		return false;
	if (op->request.flags & FI_FENCE) {
		shm_rma_order(peer);
		if (shm_peer_unanswered(peer))
			return true;
	}
	return peer->ops.barrier;
}

/* True if the operation has left the backlog, or need not enter it. It may be gone. */
static bool issue(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	if (peer->session.state != SHM_SESSION_OPEN || !shm_tx_lane(peer) || is_blocked(op))
		return false;
	return op->role == SHM_SEND ? issue_send(op) : shm_rma_issue(op);
}

void shm_backlog_flush(struct shm_peer *peer)
{
	while (peer->ops.backlog_len && issue(list_first(&peer->ops.backlog, struct shm_op, link)))
		continue;
}

bool shm_send_is_refusing(struct shm_peer *peer)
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
	shm_complete_tx(iface, request->flags, request->context, -err);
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
	const size_t len = request->len;
	struct shm_peer *peer;
	struct shm_op *op;
	int err = shm_peer_resolve(iface, request->addr, &peer);

	if (err)
		return err;
	if (!load_relaxed(peer->can_send))
		err = connect_peer(peer);
	if (err == -FI_EBUSY)
		return err;
	if (err && err != -FI_EAGAIN)
		return fail(iface, request, err);
	if (!is_send)
		shm_standby_watch(peer);
	if (peer->ops.backlog_len)
		shm_backlog_flush(peer);
	if (peer->ops.backlog_len >= shm_env.tx_size)
		return ask_to_retry(peer, request);

	op = shm_op_new(peer, is_send ? SHM_SEND : SHM_RMA);
	if (!op)
		return util_no_memory(FI_LOG_EP_DATA);
	shm_request_copy(&op->request, request);
	op->iov = op->request.buffer.iov;
	op->iov_count = request->buffer.count;
	op->size = len;
	if (!peer->ops.backlog_len && issue(op)) {
		shm_peer_update_can_send(peer);
	} else if (request->flags & FI_INJECT) {
		/* It would be lost if the program exited now, as it may. */
		shm_op_free(op);
		return ask_to_retry(peer, request);
	} else {
		shm_op_queue_request(op);
	}
	if (is_send)
		wire_count(&iface->port->stats.sent, len);
	return 0;
}

static bool cancel(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	if (op->step != SHM_NEW && !shm_op_recall(op))
		return false;
	shm_op_finish(op, FI_ECANCELED);
	shm_peer_schedule(peer);
	return true;
}

bool shm_request_cancel(struct shm_iface *iface, const void *context)
{
	struct shm_op *op = NULL;

	do
		op = shm_op_find_context(iface, context, op);
	while (op && !cancel(op));
	return op;
}

/* What a peer may say of a request. Any other code is garbage. */
static bool is_peers_error(uint64_t code)
{
	return code == FI_ENOKEY || code == FI_EACCES || code == FI_EINVAL || code == FI_ENOSPC ||
	       code == FI_EFAULT || code == FI_EIO;
}

void shm_requests_fail_dropped(struct shm_peer *peer)
{
	const struct wire_lane *lane = shm_tx_lane(peer);
	const uint64_t until = load_acquire(&lane->dropped_until);
	const int err = load_relaxed(&lane->dropped_err) == FI_ENOSPC ? FI_ENOSPC : FI_EREMOTEIO;
	bool any = false;

	if (!until)
		return;
	list_for_each (at, &peer->ops.all) {
		struct shm_op *op = container_of(at, struct shm_op, member);

		if (op->step == SHM_AWAITING_ACK &&
		    lane_before(op->position, until + LANE_FIRST_POSITION)) {
			shm_op_finish(op, err);
			any = true;
		}
	}
	if (!any)
		return;
	shm_peer_schedule(peer);
	util_warn(FI_LOG_EP_DATA,
		  "\"%s\" cannot answer us: check the room in FI_SHM_DIR, and its ulimit -n",
		  shm_peer_label(peer));
}

int shm_handle_cts(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_op *op = shm_op_find(peer, fields->op);

	if (!op)
		return 0;
	if (op->role != SHM_SEND || op->step != SHM_AWAITING_ACK || op->mode != WIRE_MODE_CMA ||
	    fields->data > op->size || !fields->tag)
		return -EPROTO;
	op->remote = fields->tag;
	op->size = fields->data;
	op->mode = shm_mode_of_flags(fields->flags);
	shm_op_queue_reply(op, SHM_STREAMING);
	return 0;
}

int shm_handle_ack(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_op *op = shm_op_find(peer, fields->op);
	const int err = (int)fields->tag;

	if (fields->tag && !is_peers_error(fields->tag))
		return -EPROTO;
	/* A write that was complete here when it left has been refused after all. */
	if (!fields->op && err)
		shm_complete_tx(peer->iface, FI_RMA | FI_WRITE, NULL, shm_rma_refused(peer, err));
	if (!op)
		return 0;
	if (op->step != SHM_AWAITING_ACK)
		return -EPROTO;
	if (!err && (op->request.flags & FI_READ)) {
		if (fields->len != op->size - op->done)
			return -EPROTO;
		if (hmem_scatter(op->iov, op->iov_count, op->done, body, fields->len))
			op->err = FI_EIO;
	}
	if (op->routed && !err)
		shm_rma_end_route(op);
	if (err && op->role == SHM_RMA)
		shm_rma_refused(peer, err);
	shm_op_finish(op, err ? err : op->err);
	return 0;
}
