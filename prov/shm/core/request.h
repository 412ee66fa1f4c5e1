/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One call of a data-transfer verb. The many variants of a verb fill this and submit it. */
#ifndef SHM_CORE_REQUEST_H
#define SHM_CORE_REQUEST_H

#include "hmem/hmem.h"
#include "util/match.h"
#include "wire/mr.h"

#define SHM_INJECT_SIZE WIRE_EAGER_MAX

#define SHM_TX_OP_FLAGS                                                          \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE | FI_TRIGGER | FI_MORE)
#define SHM_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER | FI_MORE)

/* The flags that say what an operation is, as its completion reports them. */
#define SHM_KIND_FLAGS \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE)
/* Not one of libfabric's flags: the verb has no completion, even where that is not selective. */
#define SHM_SILENT (UINT64_C(1) << 63)
/* No call takes this one. It says that the buffer has device memory in it. */
#define SHM_DEVICE FI_HMEM

static_assert(UTIL_IOV_MAX == WIRE_IOV_MAX, "whatever a program may post fits a record");

struct shm_buffer {
	size_t count;
	struct iovec iov[WIRE_IOV_MAX];
};

struct shm_request {
	/* Its kind, and the flags of the call. A fetching atomic is FI_ATOMIC | FI_READ. */
	uint64_t flags;
	fi_addr_t addr;
	void *context;
	uint64_t tag;
	union {
		uint64_t data;
		uint64_t ignore;
	};
	size_t len;
	struct shm_buffer buffer;

	/* For an access only, and the last two for an atomic. */
	union wire_access access;
	struct wire_range ranges[WIRE_IOV_MAX];
	struct shm_buffer comparands;
	struct shm_buffer results;
};

/* Leaves the rest alone, as clearing it would cost a small operation a tenth of its time. */
static ALWAYS_INLINE void shm_request_init(struct shm_request *request, uint64_t flags,
					   fi_addr_t addr, void *context, uint64_t tag,
					   uint64_t data)
{
	request->flags = flags;
	request->addr = addr;
	request->context = context;
	request->tag = tag;
	request->data = data;
}

/* Adds as much of a remote range as there are bytes left for, and returns how many then are. */
static inline size_t shm_request_add_range(struct shm_request *request, size_t left, uint64_t addr,
					   uint64_t len, uint64_t key)
{
	len = min_u64(len, left);
	request->ranges[request->access.range_count++] = (struct wire_range){ addr, len, key };
	return left - len;
}

/* The rights that an access needs, as wire_mr_flags. One that writes brings operands. */
static ALWAYS_INLINE uint32_t shm_rights_for(union wire_access access)
{
	if (access.is_atomic ? access.op == FI_ATOMIC_READ : access.fetches)
		return WIRE_MAY_READ;
	return access.fetches ? WIRE_MAY_READ | WIRE_MAY_WRITE : WIRE_MAY_WRITE;
}

static ALWAYS_INLINE uint8_t shm_wire_flags(uint64_t flags)
{
	return (flags & FI_TAGGED ? WIRE_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? WIRE_HAS_DATA : 0);
}

#endif
