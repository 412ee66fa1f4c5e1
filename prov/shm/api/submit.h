/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The data-transfer verbs, and what they share. */
#ifndef SHM_API_SUBMIT_H
#define SHM_API_SUBMIT_H

#include "shm/api/ep.h"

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

int shm_buffer_take_list(struct shm_buffer *buffer, const struct iovec *iov, void **descs,
			 size_t count, size_t *len);

/* Checks and copies a scatter list, marks its device memory, and adds up its length. */
static ALWAYS_INLINE int shm_buffer_take(struct fid_ep *fid, struct shm_buffer *buffer,
					 const struct iovec *iov, void **descs, size_t count,
					 size_t *len)
{
	descs = shm_handle_of(fid)->has_hmem ? descs : NULL;
	if (count != 1 || !iov || !iov->iov_base || descs)
		return shm_buffer_take_list(buffer, iov, descs, count, len);
	buffer->count = 1;
	buffer->iov[0].iov_base = iov->iov_base;
	*len = buffer->iov[0].iov_len = iov->iov_len;
	return 0;
}

int shm_refuse_null_message(void);

/* Hands a filled request to the endpoint. It takes the lock. */
ssize_t shm_submit(struct fid_ep *fid, struct shm_request *request);

#endif
