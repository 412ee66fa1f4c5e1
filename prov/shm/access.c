/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An access takes the first of these ways that is open: loads and stores in a window; for a large
 * one a kernel copy; or the lane, for the target to serve. The first two bypass the lane, so they
 * wait until the target has read what they must not overtake.
 */
#include "shm/access.h"

#include "base/text.h"
#include "shm/copy.h"
#include "shm/send.h"
#include "shm/verbs.h"
#include "shm/window.h"

#define ORDERS_AFTER_SENDS (FI_ORDER_RAS | FI_ORDER_WAS)
#define ORDERS_AFTER_READS \
	(FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RAR | FI_ORDER_RMA_WAR | FI_ORDER_RMA_RAR)

static const char *remedy_for(int err)
{
	if (err == FI_ENOKEY)
		return "check the key, and that the region is still open";
	if (err == FI_ENOSPC)
		return "the region's file system is full: enlarge it";
	return "check the address, the length and the region's access rights";
}

int shm_access_refused(const struct shm_peer *peer, int err)
{
	util_warn(FI_LOG_EP_DATA, "\"%s\" refuses an access (%s): %s",
		  text_printable(peer->name).chars, fi_strerror(err), remedy_for(err));
	return err;
}

static bool is_read(const struct shm_request *request)
{
	return (request->flags & (FI_RMA | FI_READ)) == (FI_RMA | FI_READ);
}

static uint32_t rights_for(uint64_t flags, unsigned int atomic_op)
{
	if (!(flags & FI_READ))
		return WIRE_MAY_WRITE;
	return (flags & FI_RMA) || atomic_op == FI_ATOMIC_READ ? WIRE_MAY_READ :
								 WIRE_MAY_READ | WIRE_MAY_WRITE;
}

static size_t spans_size(const struct shm_request *request)
{
	return request->shape.span_count * sizeof(struct wire_span);
}

static struct wire_fields fields_of(const struct shm_request *request, size_t payload)
{
	const bool atomic = request->flags & FI_ATOMIC;
	const enum wire_kind rma_kind = is_read(request) ? WIRE_READ : WIRE_WRITE;

	return (struct wire_fields){
		.kind = (uint8_t)(atomic ? WIRE_ATOMIC : rma_kind),
		.flags = shm_wire_flags(request->flags) |
			 (atomic && (request->flags & FI_READ) ? WIRE_FETCH : 0),
		.len = (uint16_t)(spans_size(request) + payload),
		.tag = request->shape.tag,
		.data = request->data,
	};
}

static size_t operands_size(const struct shm_request *request)
{
	const bool has_none = is_read(request) ||
			      ((request->flags & FI_ATOMIC) && request->shape.op == FI_ATOMIC_READ);

	return has_none || request->len > WIRE_EAGER_MAX ? 0 : request->len;
}

static size_t payload_size(const struct shm_request *request)
{
	return operands_size(request) * (request->comparands.count ? 2 : 1);
}

static void gather_payload(char *payload, const struct shm_request *request)
{
	const size_t len = operands_size(request);

	iov_gather(payload, request->buffer.iov, request->buffer.count, 0, len);
	iov_gather(payload + len, request->comparands.iov, request->comparands.count, 0, len);
}

static bool write_request(struct shm_op *op, bool is_allowed)
{
	const struct shm_request *request = &op->request;
	struct shm_peer *peer = op->peer;
	const bool is_large = op->size > WIRE_EAGER_MAX;
	const bool answered = !is_allowed || is_large || (request->flags & FI_READ) ||
			      shm_awaits_delivery(peer->ep, request->flags);
	const bool ordered = !is_read(request) || (peer->ep->order & ORDERS_AFTER_READS);
	struct wire_fields fields = fields_of(request, payload_size(request));
	struct wire_record *record = shm_link_reserve(peer, fields.len);
	char *body;

	if (!record)
		return false;
	if (is_large && !is_read(request))
		op->route = shm_advised_route(load_relaxed(&peer->out.at.lane->advice), op->size);
	if (op->route != WIRE_ROUTE_MEMORY)
		op->route = WIRE_ROUTE_CACHE;
	body = wire_record_body(record, fields.len);
	copy_bytes(body, request->spans, spans_size(request));
	gather_payload(body + spans_size(request), request);
	if (answered) {
		fields.op = op->id;
		fields.ticket = shm_op_issue(op);
	}
	shm_link_publish(peer, &fields);
	wire_count(&peer->ep->port->stats.routes[op->route], op->size);
	if (ordered)
		peer->ordered_until = lane_position(&peer->out.at);

	if (fields.flags & WIRE_FETCH) {
		op->iov = request->results.iov;
		op->iov_count = request->results.count;
	}
	if (!answered) {
		shm_op_finish(op, 0);
	} else if (is_large && !is_read(request)) {
		op->step = SHM_STREAMING;
		return false;
	} else {
		shm_op_await(op);
		if (is_large && ordered)
			peer->barrier = op;
		if (!ordered && is_allowed && !op->overdue && !is_large && op->size)
			shm_op_grow_impatient(op);
	}
	return true;
}

static bool is_lock_free(const struct shm_request *request, const struct shm_reach *reach)
{
	const size_t size = util_atomic_size(request->shape.datatype, request->shape.op);

	for (size_t i = 0; i < reach->far.count; i++)
		if (!util_atomic_is_lock_free(size, (uintptr_t)reach->far.iov[i].iov_base))
			return false;
	return true;
}

static void apply_atomic(const struct shm_request *request, const struct shm_buffer *mapped)
{
	char payload[WIRE_EAGER_MAX];
	char results[WIRE_EAGER_MAX];
	struct util_atomic atomic = { request->shape.datatype, request->shape.op, payload,
				      payload + operands_size(request), results };

	gather_payload(payload, request);
	for (size_t i = 0; i < mapped->count; i++)
		util_atomic_apply(&atomic, mapped->iov[i].iov_base, mapped->iov[i].iov_len);
	iov_scatter(request->results.iov, request->results.count, 0, results, request->len);
}

/* Gives -FI_ENOENT if this is no way for it. */
static int access_window(struct shm_peer *peer, const struct shm_request *request,
			 struct shm_reach *reach)
{
	const struct shm_buffer *own = &request->buffer;
	const bool atomic = request->flags & FI_ATOMIC;
	const bool writes = rights_for(request->flags, request->shape.op) & WIRE_MAY_WRITE;
	const int err = atomic && !is_lock_free(request, reach) ?
				-FI_ENOENT :
				shm_window_enter_mapped(peer, reach, writes);

	if (err)
		return err;
	if (atomic)
		apply_atomic(request, &reach->mapped);
	for (size_t i = 0, offset = 0; !atomic && i < reach->mapped.count; i++) {
		const struct iovec *part = &reach->mapped.iov[i];

		if (is_read(request))
			iov_scatter(own->iov, own->count, offset, part->iov_base, part->iov_len);
		else
			iov_gather(part->iov_base, own->iov, own->count, offset, part->iov_len);
		offset += part->iov_len;
	}
	shm_window_leave(peer);
	return 0;
}

static bool may_bypass_lane(struct shm_peer *peer)
{
	const bool after_all = peer->ep->order & ORDERS_AFTER_SENDS;

	return lane_has_passed(&peer->out,
			       after_all ? lane_position(&peer->out.at) : peer->ordered_until);
}

static bool target_must_hear(const struct shm_peer *peer, const struct shm_request *request,
			     const struct shm_reach *reach)
{
	return reach->counted || (request->flags & FI_REMOTE_CQ_DATA) ||
	       shm_peer_has(peer, WIRE_COUNTS_ACCESS);
}

bool shm_access_at_once(struct fid_ep *fid, const struct shm_simple_access *access)
{
	struct shm_handle *handle = shm_handle_of(fid);
	struct util_lock *lock = util_enter(&handle->guard);
	struct shm_ep *ep = handle->ep;
	struct shm_peer *peer = shm_peer_if_known(ep, access->addr);
	const uint64_t flags = access->flags;
	const size_t len = access->span.len;
	void *target = NULL;

	if (peer && !list_empty(&peer->windows) && shm_ep_is_live(ep) && load_relaxed(peer->gate) &&
	    !(flags & (FI_FENCE | FI_TRIGGER | FI_REMOTE_CQ_DATA)) && len <= WIRE_EAGER_MAX &&
	    may_bypass_lane(peer))
		target = shm_window_enter_known(
			peer, &access->span,
			rights_for(flags, access->atomic ? access->atomic->op : 0),
			access->atomic ? len : 1);
	if (target) {
		if (access->atomic)
			util_atomic_apply(access->atomic, target, len);
		else if (flags & FI_READ)
			copy_bytes(access->buf, target, len);
		else
			copy_bytes(target, access->buf, len);
		shm_window_leave(peer);
		wire_count(&ep->port->stats.routes[WIRE_ROUTE_WINDOW], len);
		shm_succeed_tx(ep, shm_with_implied(ep, flags), access->context);
	}
	util_leave(lock);
	return target;
}

static bool suits_kernel(const struct shm_op *op)
{
	return (op->size > WIRE_EAGER_MAX || op->overdue) && !op->kernel_failed &&
	       shm_copy_may_work(op->peer);
}

/* Leaves the step as it is if the operation has to wait. */
static bool start(struct shm_op *op)
{
	const struct shm_request *request = &op->request;
	struct shm_peer *peer = op->peer;
	struct shm_reach reach;
	const int err = shm_window_survey(peer, request->spans, request->shape.span_count,
					  rights_for(request->flags, request->shape.op), &reach);

	if (err == -FI_EACCES) {
		shm_op_finish(op, shm_access_refused(peer, FI_EACCES));
		return true;
	}
	if (!err && (reach.mappable || suits_kernel(op)) && may_bypass_lane(peer)) {
		op->must_notify = target_must_hear(peer, request, &reach);
		/* An inject is all or nothing. */
		if (op->must_notify && !shm_link_reserve(peer, spans_size(request)))
			return false;
		const int window_err = access_window(peer, request, &reach);

		if (window_err == -FI_ENOSPC) {
			shm_op_finish(op, shm_access_refused(peer, FI_ENOSPC));
			return true;
		}
		if (!window_err) {
			op->route = WIRE_ROUTE_WINDOW;
			op->step = SHM_NOTIFYING;
			return false;
		}
		if (suits_kernel(op) && peer->copy.op)
			return false;
		if (suits_kernel(op) && shm_window_enter(peer, &reach)) {
			shm_copy_start(op, is_read(request) ? OS_PULL : OS_PUSH, &reach.far,
				       reach.bits);
			op->step = SHM_COPYING;
			return false;
		}
	}
	return peer->unanswered[SHM_ACCESS] < shm_env.tx_size && write_request(op, !err);
}

static bool notify(struct shm_op *op)
{
	struct wire_fields fields = fields_of(&op->request, 0);

	fields.flags |= WIRE_PLACED;
	if (op->must_notify && !shm_link_write(op->peer, &fields, op->request.spans))
		return false;
	wire_count(&op->peer->ep->port->stats.routes[op->route], op->size);
	shm_op_finish(op, 0);
	return true;
}

bool shm_access_issue(struct shm_op *op)
{
	if (op->step == SHM_NEW && start(op))
		return true;
	if (op->step == SHM_COPYING) {
		const enum shm_copy_state state = shm_copy_step(op->peer);

		op->kernel_failed = state == SHM_COPY_FAILED;
		if (state == SHM_COPY_DONE || state == SHM_COPY_FAILED)
			op->step = op->kernel_failed ? SHM_NEW : SHM_NOTIFYING;
	}
	if (op->step == SHM_NOTIFYING)
		return notify(op);
	if (op->step != SHM_STREAMING || !shm_link_stream(op))
		return false;
	op->peer->ordered_until = lane_position(&op->peer->out.at);
	shm_op_await(op);
	return true;
}

void shm_access_hurry(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	/* The target may still serve the first request, and must not count the read twice. */
	if (peer->backlog_len || shm_peer_has(peer, WIRE_COUNTS_ACCESS) || !may_bypass_lane(peer) ||
	    !shm_copy_works(peer))
		return;
	op->overdue = true;
	shm_op_restart(op);
}
