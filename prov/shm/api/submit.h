/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The data-transfer verbs, and what they share. */
#ifndef SHM_API_SUBMIT_H
#define SHM_API_SUBMIT_H

#include "shm/api/ep.h"
#include "shm/proto/rma.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

extern struct fi_ops_msg shm_msg_ops;
extern struct fi_ops_tagged shm_tagged_ops;
/* For a shared receive context, which only receives. */
extern struct fi_ops_msg shm_srx_msg_ops;
extern struct fi_ops_tagged shm_srx_tagged_ops;
extern struct fi_ops_rma shm_rma_ops;
extern struct fi_ops_atomic shm_atomic_ops;

int shm_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags);

static inline uint64_t shm_inject_flags(struct fid_ep *fid)
{
	return (shm_handle_of(fid)->tx_flags & ~(FI_COMPLETION | FI_TRIGGER)) | FI_INJECT |
	       SHM_SILENT;
}

/* What the flags of a *msg verb may say. Programs pass others too, which mean nothing here. */
static inline uint64_t shm_given_tx_flags(uint64_t flags)
{
	return flags & (SHM_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_COMMIT_COMPLETE);
}

/* A list's descriptors if any is of device memory, and else NULL. */
static ALWAYS_INLINE void **shm_device_descs(struct fid_ep *fid, void **descs, size_t count)
{
	for (size_t i = 0;
	     descs && shm_handle_of(fid)->has_hmem && i < min_u64(count, WIRE_IOV_MAX); i++)
		if (unlikely(hmem_describes_device(descs[i])))
			return descs;
	return NULL;
}

/* Checks and copies a scatter list, marks it by those, and adds up its length. */
int shm_buffer_take(struct shm_buffer *buffer, const struct iovec *iov, void **descs, size_t count,
		    size_t *len);

int shm_refuse_null_message(void);

/* Hands a filled request to the endpoint. It takes the lock. */
ssize_t shm_submit(struct fid_ep *fid, struct shm_request *request);

static ALWAYS_INLINE bool shm_submit_rma_fast(struct fid_ep *fid,
					      const struct shm_simple_rma *access)
{
	struct shm_handle *handle = shm_handle_of(fid);
	struct util_biased_lock *lock = util_lock(&handle->group);
	const bool done = shm_rma_fast(&handle->ep->iface, access);

	util_unlock(lock);
	return done;
}

#endif
