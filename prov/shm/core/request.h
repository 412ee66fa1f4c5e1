/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One call of a data-transfer verb. The many variants of a verb fill this and submit it. */
#ifndef SHM_CORE_REQUEST_H
#define SHM_CORE_REQUEST_H

#include "base/bytes.h"
#include "hmem/iov.h"
#include "util/mr.h"
#include "wire/mr.h"
#include "wire/record.h"

#define SHM_INJECT_SIZE WIRE_EAGER_MAX
#define SHM_CONTEXTS_MAX 256

#define SHM_TX_OP_FLAGS                                                          \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE | FI_TRIGGER | FI_MORE)
#define SHM_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER | FI_MORE)

enum shm_role {
	/* Started here, from a request. */
	SHM_SEND,
	SHM_RMA,
	/* Started by the peer. */
	SHM_RECEIVE,
	SHM_RMA_TARGET,
	/* Nothing is left but to answer. */
	SHM_REPLY,
} PACKED;

static_assert(UTIL_IOV_MAX == WIRE_IOV_MAX, "whatever a program may post fits a record");

/* The flags that say what an operation is, as its completion reports them. */
#define SHM_KIND_FLAGS \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE)

struct shm_buffer {
	size_t count;
	struct iovec iov[WIRE_IOV_MAX];
};

/* A send or a receive of one buffer, for the paths that are too short to build a request. */
struct shm_transfer {
	void *buf;
	size_t len;
	fi_addr_t addr;
	uint64_t tag;
	union {
		uint64_t data;
		uint64_t ignore;
	};
	uint64_t flags;
	void *context;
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

	/* One-sided operations only. */
	union wire_rma_header rma;
	struct wire_rma_iov rma_iovs[WIRE_IOV_MAX];
	struct shm_buffer comparands;
	struct shm_buffer results;
};

/* Not one of libfabric's flags: the verb has no completion, even where that is not selective. */
#define SHM_SILENT (UINT64_C(1) << 63)
/* No call takes this one. It says that the buffer has device memory in it. */
#define SHM_DEVICE FI_HMEM

void shm_buffer_describe(struct wire_buffer *buffer, const struct iovec *iov, size_t count);

/* False if it has too many parts. */
bool shm_buffer_read(struct shm_buffer *buffer, const struct wire_buffer *described);

/* Adds as much of a remote range as there are bytes left for, and returns how many then are. */
static inline size_t shm_request_add_rma_iov(struct shm_request *request, size_t left,
					     uint64_t addr, uint64_t len, uint64_t key)
{
	len = min_u64(len, left);
	request->rma_iovs[request->rma.rma_iov_count++] = (struct wire_rma_iov){ addr, len, key };
	return left - len;
}

/* Leaves the arrays alone, as clearing them would cost a small operation a tenth of its time. */
static inline void shm_request_init(struct shm_request *request, uint64_t flags, fi_addr_t addr,
				    void *context, uint64_t data)
{
	request->flags = flags;
	request->addr = addr;
	request->context = context;
	request->tag = 0;
	request->data = data;
	request->rma.tag = 0;
	request->comparands.count = 0;
	request->results.count = 0;
}

static ALWAYS_INLINE void shm_buffer_copy(struct shm_buffer *to, const struct shm_buffer *from)
{
	to->count = from->count;
	copy_bytes(to->iov, from->iov, from->count * sizeof(*from->iov));
}

/* Copies only the entries that are in use, for the same reason. */
static ALWAYS_INLINE void shm_request_copy(struct shm_request *to, const struct shm_request *from)
{
	shm_request_init(to, from->flags, from->addr, from->context, from->data);
	to->tag = from->tag;
	to->len = from->len;
	shm_buffer_copy(&to->buffer, &from->buffer);
	if (from->flags & FI_SEND)
		return;
	to->rma = from->rma;
	copy_bytes(to->rma_iovs, from->rma_iovs, from->rma.rma_iov_count * sizeof(*from->rma_iovs));
	shm_buffer_copy(&to->comparands, &from->comparands);
	shm_buffer_copy(&to->results, &from->results);
}

static ALWAYS_INLINE uint8_t shm_wire_flags(uint64_t flags)
{
	return (flags & FI_TAGGED ? WIRE_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? WIRE_HAS_DATA : 0);
}

static inline bool shm_rma_is_read(const struct shm_request *request)
{
	return (request->flags & (FI_RMA | FI_READ)) == (FI_RMA | FI_READ);
}

static inline uint32_t shm_rma_rights(uint64_t flags, unsigned int atomic_op)
{
	if (!(flags & FI_READ))
		return WIRE_MAY_WRITE;
	return (flags & FI_RMA) || atomic_op == FI_ATOMIC_READ ? WIRE_MAY_READ :
								 WIRE_MAY_READ | WIRE_MAY_WRITE;
}

#endif
