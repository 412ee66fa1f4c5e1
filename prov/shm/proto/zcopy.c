/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Zero copy: a read or a write that the kernel or a device moves straight between the two buffers.
 * If the kernel refuses a chunk, those that are still missing go as a stream's do.
 */
#include "shm/proto/access.h"
#include "shm/proto/protocols.h"
#include "shm/transport/copy.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/remote.h"

/* NULL if there is none to be had. */
static const struct hmem_mapping *map_device(struct shm_peer *peer,
					     const struct shm_request *request, size_t *offset)
{
	const struct shm_remote_range *range = peer->remote.ranges;
	const struct wire_device_handle handle = range->slot->handle;

	*offset = range->address + range->offset - handle.base;
	return shm_remote_is_open(range) ?
		       shm_ipc_map(peer, &handle, handle.base + *offset, request->len,
				   request->buffer.iov->iov_base) :
		       NULL;
}

bool shm_zcopy_fits_device(struct shm_peer *peer, const struct shm_request *request)
{
	const struct hmem_mapping *mapping;
	size_t offset;

	if (!request->len || request->access.range_count != 1 ||
	    (request->flags & (FI_ATOMIC | FI_INJECT)) || !shm_ipc_may_work(peer))
		return false;
	/* The copy that is under way may have the mapping, so this one waits and is asked again. */
	if (peer->copy.payload)
		return true;
	mapping = map_device(peer, request, &offset);
	if (mapping)
		hmem_mapping_put(mapping);
	return mapping;
}

/* A slot that has changed meanwhile shows when the regions are acquired. */
static NOINLINE void start_by_kernel(struct shm_op *op, enum os_direction direction)
{
	struct iovec far[WIRE_IOV_MAX * WIRE_IOV_MAX];
	size_t count = 0;

	for (size_t i = 0; i < op->request.access.range_count; i++) {
		const struct shm_remote_range *range = &op->peer->remote.ranges[i];
		const struct shm_buffer region =
			range->flags & WIRE_SCATTERED ?
				shm_buffer_described(&range->slot->buffer) :
				(struct shm_buffer){ 1,
						     { { (void *)(uintptr_t)range->address,
							 range->region_len } } };

		count += iov_slice(far + count, region.iov, region.count, range->offset,
				   op->request.ranges[i].len);
	}
	shm_copy_start(op, direction, far, count);
}

static bool is_missing_bytes(const struct shm_op *op)
{
	return op->payload.done < op->payload.end;
}

/* The regions are held for one chunk at a time, so that a close need not wait for our next poll. */
static int copy_chunk(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;
	const bool on_device = peer->copy.mapping;
	const bool closed =
		!on_device && shm_remote_acquire(peer, peer->remote.ranges, peer->remote.count);
	int err;

	if (closed)
		shm_copy_stop(peer);
	err = shm_copy_step(peer);
	if (!on_device || !err)
		shm_remote_release(peer, peer->remote.count);
	/* The key may be another region's by now. If the port has closed, the session tells. */
	if (closed && !err && is_missing_bytes(op) && !shm_peer_has(peer, WIRE_CLOSED))
		op->payload.err = -FI_ENOKEY;
	return err;
}

static int announce(struct shm_op *op)
{
	if (op->payload.err || (!is_missing_bytes(op) &&
				!shm_access_write_notice(op->peer, &op->request, WIRE_ZCOPY))) {
		shm_access_finish(op, op->payload.err);
		return 0;
	}
	if (is_missing_bytes(op))
		op->payload.mode = WIRE_MODE_CACHE;
	shm_op_defer(op, SHM_ANNOUNCING);
	shm_remote_call(op->peer);
	return is_missing_bytes(op) ? shm_stream_resume(op) : -FI_EAGAIN;
}

static int resume(struct shm_op *op)
{
	if (op->step == SHM_STREAMING)
		return shm_stream_resume(op);
	return op->step == SHM_COPYING && copy_chunk(op) ? -FI_EAGAIN : announce(op);
}

static int issue(struct shm_peer *peer, const struct shm_request *request, enum wire_copy_mode mode)
{
	const enum os_direction direction = request->access.fetches ? OS_PULL : OS_PUSH;
	const struct hmem_mapping *mapping = NULL;
	struct shm_op *op;
	size_t offset;

	if (peer->copy.payload || (peer->rts_awaits_copy && !list_empty(&peer->ops.matched)) ||
	    (shm_access_needs_notice(peer, request, peer->remote.flags) &&
	     !shm_lane_reserve(peer, shm_ranges_size(request->access))))
		return -FI_EAGAIN;
	if (mode == WIRE_MODE_WINDOW) {
		mapping = map_device(peer, request, &offset);
		if (!mapping)
			return -FI_EAGAIN;
		if (shm_remote_acquire(peer, peer->remote.ranges, peer->remote.count)) {
			hmem_mapping_put(mapping);
			return -FI_EAGAIN;
		}
	}
	op = shm_access_new(peer, &shm_proto_zcopy);
	shm_op_keep(op, request, mode);
	if (mapping)
		shm_copy_start_on_device(op, direction, mapping, offset);
	else
		start_by_kernel(op, direction);
	if (copy_chunk(op)) {
		shm_op_defer(op, SHM_COPYING);
	} else if (!op->payload.err && is_missing_bytes(op) && (request->flags & FI_INJECT)) {
		/* Its one chunk was refused, and its buffer is ours only until we return. */
		shm_op_free(op);
		return shm_proto_am.issue(peer, request, WIRE_MODE_CACHE);
	} else {
		announce(op);
	}
	return 0;
}

static void reset(struct shm_peer *peer)
{
	shm_access_modes_reset(&peer->access_modes);
}

const struct shm_proto shm_proto_zcopy = {
	.kind = WIRE_ZCOPY,
	.issue = issue,
	.resume = resume,
	.on_first_record = shm_access_on_notice,
	.on_record = shm_stream_on_record,
	.reset = reset,
};
