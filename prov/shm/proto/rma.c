/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An access takes the first of these ways that is open: loads and stores in a window; for a large
 * one a CMA copy, unless the lane is faster; or the lane, for the target to serve. The first two
 * bypass the lane, so they wait until the target has read what they must not overtake.
 */
#include "shm/proto/rma.h"

#include "shm/core/comp.h"
#include "shm/proto/rma_window.h"
#include "shm/transport/cma.h"
#include "shm/transport/ipc_cache.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/mr_cache.h"
#include "shm/transport/standby.h"

#define ORDERS_AFTER_SENDS (FI_ORDER_RAS | FI_ORDER_WAS)
#define ORDERS_AFTER_READS \
	(FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RAR | FI_ORDER_RMA_WAR | FI_ORDER_RMA_RAR)

static const char *remedy_for(int err)
{
	if (err == FI_ENOKEY)
		return "check the key, and that the region is still open";
	if (err == FI_EIO)
		return "a copy with device memory has failed: see the log of the process that has "
		       "it";
	if (err == FI_ENOSPC)
		return "the region's file system is full: enlarge it";
	return "check the address, the length and the region's access rights";
}

int shm_rma_refused(struct shm_peer *peer, int err)
{
	util_warn(FI_LOG_EP_DATA, "\"%s\" refuses an access (%s): %s", shm_peer_label(peer),
		  util_core.strerror(err), remedy_for(err));
	return err;
}

static size_t rma_iovs_size(const struct shm_request *request)
{
	return request->rma.rma_iov_count * sizeof(struct wire_rma_iov);
}

static ALWAYS_INLINE struct wire_fields fields_for(uint64_t flags, union wire_rma_header rma,
						   size_t payload)
{
	const bool atomic = flags & FI_ATOMIC;
	const enum wire_kind rma_kind = flags & FI_READ ? WIRE_READ : WIRE_WRITE;

	return (struct wire_fields){
		.kind = (uint8_t)(atomic ? WIRE_ATOMIC : rma_kind),
		.flags = shm_wire_flags(flags) | (atomic && (flags & FI_READ) ? WIRE_FETCH : 0),
		.len = (uint16_t)(rma.rma_iov_count * sizeof(struct wire_rma_iov) + payload),
		.tag = rma.tag,
	};
}

static struct wire_fields fields_of(const struct shm_request *request, size_t payload)
{
	struct wire_fields fields = fields_for(request->flags, request->rma, payload);

	fields.data = request->data;
	return fields;
}

/* Whether the bytes go in DATA records. */
static bool is_streamed(const struct shm_op *op)
{
	return op->size >
	       (op->routed && !shm_rma_is_read(&op->request) ? WIRE_WRITE_MAX : WIRE_EAGER_MAX);
}

static ALWAYS_INLINE bool has_operands(uint64_t flags, union wire_rma_header rma)
{
	return flags & FI_ATOMIC ? rma.op != FI_ATOMIC_READ : !(flags & FI_READ);
}

static size_t operands_size(const struct shm_op *op)
{
	return has_operands(op->request.flags, op->request.rma) && !is_streamed(op) ? op->size : 0;
}

/* False if there is no room. If a device fails, it sets op->err and writes nothing. */
static bool write_record(struct shm_op *op, bool answered)
{
	const struct shm_request *request = &op->request;
	struct shm_peer *peer = op->peer;
	const size_t len = operands_size(op);
	struct wire_fields fields = fields_of(request, len * (request->comparands.count ? 2 : 1));
	const size_t gap = len > SHM_SHORT_MAX ? shm_lane_gap(peer, len, WIRE_MODE_CACHE) : 0;
	struct wire_record *record = shm_lane_reserve(peer, fields.len + gap);
	char *body;

	if (!record)
		return false;
	fields.flags |= shm_mode_flag(op->mode) | (gap ? WIRE_SPACED : 0);
	body = wire_record_body(record, fields.len);
	copy_bytes(body, request->rma_iovs, rma_iovs_size(request));
	body += rma_iovs_size(request);
	if (unlikely(shm_lane_fill(peer, body, WIRE_MODE_CACHE, request->buffer.iov,
				   request->buffer.count, 0, len) ||
		     (request->comparands.count &&
		      hmem_gather(body + len, request->comparands.iov, request->comparands.count, 0,
				  len)))) {
		memset(wire_record_body(record, fields.len), 0, fields.len);
		op->err = FI_EIO;
		return true;
	}
	if (answered) {
		fields.op = op->id;
		fields.ticket = shm_op_issue(op);
	}
	shm_lane_publish(peer, &fields);
	if (len > SHM_SHORT_MAX)
		shm_lane_expect_again(peer, fields.len, gap);
	return true;
}

/* True unless it has DATA to write. */
static bool on_written(struct shm_op *op, bool answered, bool cannot_fail)
{
	const struct shm_request *request = &op->request;
	struct shm_peer *peer = op->peer;
	const bool is_large = op->size > WIRE_EAGER_MAX;
	const bool ordered = !shm_rma_is_read(request) || (peer->iface->order & ORDERS_AFTER_READS);

	wire_count(&peer->iface->port->stats.modes[op->mode], op->size);
	if (op->routed || (is_large && ordered && shm_rma_is_read(request)))
		shm_op_set_barrier(op);
	if (ordered && !op->routed)
		shm_rma_order(peer);

	if ((request->flags & (FI_ATOMIC | FI_READ)) == (FI_ATOMIC | FI_READ)) {
		op->iov = request->results.iov;
		op->iov_count = request->results.count;
	}
	if (!answered) {
		shm_op_finish(op, 0);
	} else if (is_streamed(op) && !shm_rma_is_read(request)) {
		op->step = SHM_STREAMING;
		return false;
	} else {
		shm_op_await(op);
		if (op->routed ||
		    (!ordered && cannot_fail && !op->overdue && !is_large && op->size))
			shm_op_start_timeout(op);
	}
	return true;
}

static bool is_always_answered(const struct shm_peer *peer, uint64_t flags)
{
	return (flags & FI_READ) || shm_awaits_delivery(peer->iface, flags);
}

static bool write_request(struct shm_op *op, bool cannot_fail)
{
	const struct shm_request *request = &op->request;
	struct shm_peer *peer = op->peer;
	const bool is_large = op->size > WIRE_EAGER_MAX;
	const bool answered = !cannot_fail || is_large || is_always_answered(peer, request->flags);

	if (is_large && !shm_rma_is_read(request) && !op->routed)
		op->mode = shm_hinted_mode(load_relaxed(&shm_tx_lane(peer)->mode_hints), op->size);
	if (op->mode != WIRE_MODE_MEMORY)
		op->mode = WIRE_MODE_CACHE;
	if (!write_record(op, answered))
		return false;
	if (unlikely(op->err)) {
		shm_op_finish(op, op->err);
		return true;
	}
	return on_written(op, answered, cannot_fail);
}

static bool may_bypass_lane(struct shm_peer *peer)
{
	const bool after_all = peer->iface->order & ORDERS_AFTER_SENDS;

	return shm_tx_position(peer) == peer->unordered_at ||
	       lane_has_passed(&peer->tx.writer,
			       after_all ? shm_tx_position(peer) : peer->ordered_until);
}

static bool must_notify_target(const struct shm_peer *peer, const struct shm_request *request,
			       const struct shm_remote_iov *remote)
{
	return remote->counted || (request->flags & FI_REMOTE_CQ_DATA) ||
	       shm_peer_has(peer, WIRE_COUNTS_RMA);
}

/* Does it in a window that is mapped already, if nothing is in its way. */
static ALWAYS_INLINE bool in_window_fast(struct shm_peer *peer, const struct shm_simple_rma *access)
{
	const size_t len = access->rma_iov.len;
	void *target = shm_window_acquire_fast(
		peer, &access->rma_iov,
		shm_rma_rights(access->flags, access->atomic ? access->atomic->op : 0),
		access->atomic ? len : 1);

	if (!target)
		return false;
	if (access->atomic)
		util_atomic_apply(access->atomic, target, len);
	else if (access->flags & FI_READ)
		copy_bytes(access->buf, target, len);
	else
		copy_bytes(target, access->buf, len);
	shm_mr_release(peer);
	wire_count(&peer->iface->port->stats.modes[WIRE_MODE_WINDOW], len);
	shm_succeed_tx(peer->iface, shm_with_implied(peer->iface, access->flags), access->context);
	return true;
}

static bool suits_cma(const struct shm_op *op)
{
	return (op->size > WIRE_EAGER_MAX || op->overdue) && !op->cma_failed &&
	       !(op->request.flags & SHM_DEVICE) && shm_cma_may_work(op->peer);
}

void shm_rma_end_route(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	op->routed = false;
	shm_route_end(&peer->routes, op->size, os_now());
	peer->unordered_at = shm_tx_position(peer);
}

/* What the target leaves waiting is done again by CMA. That cannot be for a read that it counts, or
 * for a write that it may have begun on. */
static bool can_be_redone(const struct shm_op *op)
{
	return shm_rma_is_read(&op->request) ? !shm_peer_has(op->peer, WIRE_COUNTS_RMA) :
					       !is_streamed(op);
}

static enum shm_route choose_route(struct shm_op *op)
{
	op->routed = !op->overdue;
	if (!op->routed)
		return SHM_ROUTE_CMA;
	return shm_route_start(&op->peer->routes, op->size, shm_rma_is_read(&op->request),
			       can_be_redone(op) || shm_standby_exists(op->peer), os_now());
}

static bool fits_lane(const struct shm_op *op)
{
	return is_streamed(op) ||
	       (shm_lane_prepare_for(op->peer, op->size) &&
		shm_lane_reserve(op->peer, rma_iovs_size(&op->request) + op->size + WIRE_GAP));
}

/* False if it has to go through the lane. */
static bool start_copy(struct shm_op *op, const struct shm_remote_iov *remote)
{
	const enum shm_route route = choose_route(op);

	if (shm_route_is_lane(route) && fits_lane(op)) {
		op->mode = route == SHM_ROUTE_LANE ? WIRE_MODE_CACHE : WIRE_MODE_MEMORY;
		return false;
	}
	if (!shm_mr_acquire(op->peer, remote)) {
		op->routed = false;
		return false;
	}
	shm_cma_start(op, shm_rma_is_read(&op->request) ? OS_PULL : OS_PUSH, &remote->far,
		      remote->bits, route != SHM_ROUTE_CMA);
	op->step = SHM_COPYING;
	return true;
}

static bool suits_device_copy(const struct shm_op *op, const struct shm_remote_iov *remote)
{
	return op->size && remote->far.count == 1 &&
	       !(op->request.flags & (FI_ATOMIC | FI_INJECT)) && !op->cma_failed &&
	       shm_ipc_may_work(op->peer);
}

/* False if it has to go through the lane. */
static NOINLINE bool start_device_copy(struct shm_op *op, const struct shm_remote_iov *remote)
{
	if (!shm_mr_acquire(op->peer, remote))
		return false;
	const struct wire_device_handle handle = remote->snapshot->region->handle;

	if (!shm_copy_start_on_device(op, shm_rma_is_read(&op->request) ? OS_PULL : OS_PUSH,
				      &handle, (uintptr_t)remote->far.iov->iov_base,
				      remote->bits)) {
		shm_mr_release(op->peer);
		return false;
	}
	op->step = SHM_COPYING;
	return true;
}

/* Gives 0 if it is under way, or has to wait; FI_ENOENT if it needs the lane; or its failure. */
static int start_direct(struct shm_op *op, struct shm_remote_iov *remote)
{
	struct shm_peer *peer = op->peer;

	op->must_notify = must_notify_target(peer, &op->request, remote);
	/* An inject is all or nothing. */
	if (op->must_notify && !shm_lane_reserve(peer, rma_iovs_size(&op->request)))
		return 0;
	if (remote->device)
		return peer->cma.copy.op || start_device_copy(op, remote) ? 0 : FI_ENOENT;
	const int err = -shm_rma_in_window(peer, &op->request, remote);

	if (!err) {
		op->mode = WIRE_MODE_WINDOW;
		op->step = SHM_NOTIFYING;
	}
	if (!err || err == FI_ENOSPC || err == FI_EIO)
		return err;
	op->request.rma.wants_backing = err == FI_EACCES;
	return suits_cma(op) && (peer->cma.copy.op || start_copy(op, remote)) ? 0 : FI_ENOENT;
}

/* Leaves the step as it is if the operation has to wait. */
static bool start(struct shm_op *op)
{
	const struct shm_request *request = &op->request;
	struct shm_peer *peer = op->peer;
	struct shm_remote_iov remote;
	const int unknown =
		shm_mr_look_up(peer, request->rma_iovs, request->rma.rma_iov_count,
			       shm_rma_rights(request->flags, request->rma.op), &remote);
	int err = unknown == -FI_EACCES ? FI_EACCES : FI_ENOENT;

	op->routed = false;
	if (!unknown &&
	    (remote.device ? suits_device_copy(op, &remote) : remote.mappable || suits_cma(op)) &&
	    may_bypass_lane(peer))
		err = start_direct(op, &remote);
	if (err == FI_ENOENT)
		return peer->ops.unanswered[SHM_RMA] < shm_env.tx_size &&
		       write_request(op, !unknown && !remote.device);
	if (err)
		shm_op_finish(op, err == FI_EIO ? err : shm_rma_refused(peer, err));
	return err;
}

static bool notify(struct shm_op *op)
{
	struct wire_fields fields = fields_of(&op->request, 0);

	fields.flags |= WIRE_PLACED;
	if (op->routed)
		shm_rma_end_route(op);
	if (op->must_notify && !shm_lane_write(op->peer, &fields, op->request.rma_iovs))
		return false;
	wire_count(&op->peer->iface->port->stats.modes[op->mode], op->size);
	shm_op_finish(op, 0);
	return true;
}

bool shm_rma_issue(struct shm_op *op)
{
	if (op->step == SHM_NEW && start(op))
		return true;
	if (op->step == SHM_COPYING) {
		const enum shm_copy_state state = shm_copy_step(op->peer);

		op->cma_failed = state == SHM_COPY_FAILED;
		if (state == SHM_COPY_DONE || state == SHM_COPY_FAILED)
			op->step = op->cma_failed ? SHM_NEW : SHM_NOTIFYING;
	}
	if (op->step == SHM_NOTIFYING)
		return notify(op);
	if (op->step != SHM_STREAMING || !shm_lane_write_data(op))
		return false;
	if (!op->routed)
		shm_rma_order(op->peer);
	shm_op_await(op);
	return true;
}

static ALWAYS_INLINE void describe_buffer(struct shm_buffer *buffer, const void *start, size_t len)
{
	buffer->count = !!start;
	buffer->iov[0] = (struct iovec){ unconst(start), len };
}

static ALWAYS_INLINE union wire_rma_header header_of(const struct shm_simple_rma *access)
{
	union wire_rma_header rma = { .tag = 0 };

	rma.rma_iov_count = 1;
	if (access->atomic) {
		rma.datatype = (uint8_t)access->atomic->datatype;
		rma.op = (uint8_t)access->atomic->op;
	}
	return rma;
}

/* Builds the request in its operation. */
static ALWAYS_INLINE void describe(struct shm_op *op, const struct shm_simple_rma *access)
{
	const struct util_atomic *atomic = access->atomic;
	const size_t len = access->rma_iov.len;
	struct shm_request *request = &op->request;

	shm_standby_watch(op->peer);
	shm_request_init(request, shm_with_implied(op->peer->iface, access->flags), access->addr,
			 access->context, 0);
	request->len = op->size = len;
	request->rma = header_of(access);
	request->rma_iovs[0] = access->rma_iov;
	describe_buffer(&request->buffer, atomic ? atomic->operands : access->buf, len);
	if (atomic) {
		describe_buffer(&request->comparands, atomic->comparands, len);
		describe_buffer(&request->results, atomic->results, len);
	}
	op->iov = request->buffer.iov;
	op->iov_count = request->buffer.count;
}

/* The record goes first, and the operation is filled in while it travels. */
static NOINLINE bool in_lane_fast(struct shm_peer *peer, const struct shm_simple_rma *access)
{
	const struct util_atomic *atomic = access->atomic;
	const uint64_t flags = shm_with_implied(peer->iface, access->flags);
	const union wire_rma_header rma = header_of(access);
	const size_t len = has_operands(flags, rma) ? access->rma_iov.len : 0;
	struct wire_fields fields = fields_for(flags, rma, len);
	const bool answered = is_always_answered(peer, flags);

	if (len > SHM_SHORT_MAX || (atomic && atomic->comparands) ||
	    peer->ops.unanswered[SHM_RMA] >= shm_env.tx_size ||
	    !shm_mr_is_known_plain(peer, &access->rma_iov, shm_rma_rights(flags, rma.op)))
		return false;

	struct wire_record *record = lane_reserve(&peer->tx.writer, fields.len);
	struct shm_op *op = record ? shm_op_new(peer, SHM_RMA) : NULL;
	struct wire_rma_iov *body;

	if (!op)
		return false;
	if (answered) {
		fields.op = op->id;
		fields.ticket = shm_op_issue(op);
	}
	body = wire_record_body(record, fields.len);
	*body = access->rma_iov;
	copy_bytes(body + 1, atomic ? atomic->operands : access->buf, len);
	shm_lane_publish(peer, &fields);
	describe(op, access);
	return on_written(op, answered, true);
}

static NOINLINE bool issue_simple(struct shm_peer *peer, const struct shm_simple_rma *access)
{
	struct shm_op *op = shm_op_new(peer, SHM_RMA);

	if (!op)
		return false;
	describe(op, access);
	if (shm_rma_issue(op))
		return true;
	if (access->flags & FI_INJECT) {
		shm_op_free(op);
		return false;
	}
	shm_op_queue_request(op);
	return true;
}

bool shm_rma_fast(struct shm_iface *iface, const struct shm_simple_rma *access)
{
	struct shm_peer *peer = shm_peer_if_ready(iface, access->addr, access->flags);

	if (!peer || (access->flags & FI_REMOTE_CQ_DATA) || access->rma_iov.len > WIRE_EAGER_MAX)
		return false;
	return (!list_empty(&peer->mr_cache.windows) && may_bypass_lane(peer) &&
		in_window_fast(peer, access)) ||
	       in_lane_fast(peer, access) || issue_simple(peer, access);
}

void shm_rma_on_timeout(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	if (!can_be_redone(op) || (!op->routed && !may_bypass_lane(peer)) || !shm_cma_works(peer))
		return;
	/* It cannot go ahead of a request that is under way. */
	if (peer->ops.backlog_len &&
	    list_first(&peer->ops.backlog, struct shm_op, link)->step != SHM_NEW) {
		shm_op_start_timeout(op);
		return;
	}
	if (!shm_rma_is_read(&op->request) && !shm_op_recall(op))
		return;
	if (op->routed)
		shm_rma_end_route(op);
	op->overdue = true;
	shm_op_restart(op);
}
