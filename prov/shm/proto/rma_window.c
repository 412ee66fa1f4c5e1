/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/rma_window.h"

#include "util/atomic.h"

#define ATOMIC_BATCH 256

static bool is_lock_free(const struct shm_request *request, const struct shm_remote_iov *remote)
{
	const size_t size = util_atomic_size(request->rma.datatype, request->rma.op);

	for (size_t i = 0; i < remote->far.count; i++)
		if (!util_atomic_is_lock_free(size, (uintptr_t)remote->far.iov[i].iov_base))
			return false;
	return true;
}

/* A few elements at a time, so that their copies take little of the stack. */
static NOINLINE int apply_atomic(const struct shm_request *request, const struct shm_buffer *mapped)
{
	char operands[ATOMIC_BATCH];
	char comparands[ATOMIC_BATCH];
	char results[ATOMIC_BATCH] = { 0 };

	for (size_t done = 0; done < request->len; done += ATOMIC_BATCH) {
		const size_t len = min_u64(request->len - done, ATOMIC_BATCH);
		struct util_atomic atomic = { request->rma.datatype, request->rma.op, operands,
					      comparands, results };
		struct iovec parts[WIRE_IOV_MAX];
		const size_t count = iov_slice(parts, mapped->iov, mapped->count, done, len);

		if (hmem_gather(operands, request->buffer.iov, request->buffer.count, done, len) ||
		    hmem_gather(comparands, request->comparands.iov, request->comparands.count,
				done, len))
			return FI_EIO;
		for (size_t i = 0; i < count; i++)
			util_atomic_apply(&atomic, parts[i].iov_base, parts[i].iov_len);
		if (hmem_scatter(request->results.iov, request->results.count, done, results, len))
			return FI_EIO;
	}
	return 0;
}

int shm_rma_in_window(struct shm_peer *peer, const struct shm_request *request,
		      struct shm_remote_iov *remote)
{
	const struct shm_buffer *own = &request->buffer;
	const bool atomic = request->flags & FI_ATOMIC;
	const bool writes = shm_rma_rights(request->flags, request->rma.op) & WIRE_MAY_WRITE;
	int err = atomic && !is_lock_free(request, remote) ?
			  -FI_ENOENT :
			  shm_window_acquire(peer, remote, writes);

	if (err)
		return err;
	if (atomic)
		err = apply_atomic(request, &remote->mapped);
	for (size_t i = 0, offset = 0; !atomic && !err && i < remote->mapped.count; i++) {
		const struct iovec *part = &remote->mapped.iov[i];

		if (shm_rma_is_read(request))
			err = hmem_scatter(own->iov, own->count, offset, part->iov_base,
					   part->iov_len);
		else
			err = hmem_gather(part->iov_base, own->iov, own->count, offset,
					  part->iov_len);
		offset += part->iov_len;
	}
	shm_mr_release(peer);
	return -err;
}
