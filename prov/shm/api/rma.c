/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The verbs of fi_rma(3). */
#include "shm/api/submit.h"

#define READ(flags) (((flags) & ~(FI_INJECT | FI_REMOTE_CQ_DATA)) | FI_RMA | FI_READ)
#define WRITE(flags) ((flags) | FI_RMA | FI_WRITE)
#define TX(fid) (shm_handle_of(fid)->tx_flags)

/* Remote ranges may be longer than the buffers, which then say how much moves. */
static ssize_t submit(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	struct shm_request request;
	size_t left;
	int err;

	if (!msg)
		return shm_refuse_null_message();
	shm_request_init(&request, flags, msg->addr, msg->context, 0,
			 flags & FI_REMOTE_CQ_DATA ? msg->data : 0);
	request.access.tag = 0;
	request.access.fetches = !!(flags & FI_READ);
	err = shm_buffer_take(fid, &request.buffer, msg->msg_iov, msg->desc, msg->iov_count,
			      &request.len);
	if (err)
		return err;
	if (msg->rma_iov_count > WIRE_IOV_MAX || (msg->rma_iov_count && !msg->rma_iov))
		return util_err(FI_EINVAL, FI_LOG_EP_DATA,
				"the remote ranges are NULL or too many: rma_iov_limit is %d",
				WIRE_IOV_MAX);
	left = request.len;
	for (size_t i = 0; i < msg->rma_iov_count; i++)
		left = shm_request_add_range(&request, left, msg->rma_iov[i].addr,
					     msg->rma_iov[i].len, msg->rma_iov[i].key);
	if (left)
		return util_err(FI_EINVAL, FI_LOG_EP_DATA,
				"the remote ranges are %zu bytes shorter than the buffers", left);
	return shm_submit(fid, &request);
}

static ssize_t submit_list(struct fid_ep *fid, const struct iovec *iov, void **descs, size_t count,
			   fi_addr_t addr, uint64_t offset, uint64_t key, uint64_t data,
			   uint64_t flags, void *context)
{
	const struct fi_rma_iov range = { offset, SIZE_MAX, key };

	return submit(fid,
		      &(struct fi_msg_rma){ iov, descs, count, addr, &range, 1, context, data },
		      flags);
}

#define ONE(buf, len, descs) &(struct iovec){ unconst(buf), len }, descs, 1

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t addr,
			uint64_t offset, uint64_t key, void *context)
{
	return submit_list(fid, ONE(buf, len, &desc), addr, offset, key, 0, READ(TX(fid)), context);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, uint64_t offset, uint64_t key, void *context)
{
	return submit_list(fid, iov, desc, count, addr, offset, key, 0, READ(TX(fid)), context);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return submit(fid, msg, READ(shm_given_tx_flags(flags)));
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			 fi_addr_t addr, uint64_t offset, uint64_t key, void *context)
{
	return submit_list(fid, ONE(buf, len, &desc), addr, offset, key, 0, WRITE(TX(fid)),
			   context);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t addr, uint64_t offset, uint64_t key, void *context)
{
	return submit_list(fid, iov, desc, count, addr, offset, key, 0, WRITE(TX(fid)), context);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return submit(fid, msg, WRITE(shm_given_tx_flags(flags)));
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr,
			  uint64_t offset, uint64_t key)
{
	return submit_list(fid, ONE(buf, len, NULL), addr, offset, key, 0,
			   WRITE(shm_inject_flags(fid)), NULL);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t addr, uint64_t offset, uint64_t key,
			     void *context)
{
	return submit_list(fid, ONE(buf, len, &desc), addr, offset, key, data,
			   WRITE(TX(fid) | FI_REMOTE_CQ_DATA), context);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t addr, uint64_t offset, uint64_t key)
{
	return submit_list(fid, ONE(buf, len, NULL), addr, offset, key, data,
			   WRITE(shm_inject_flags(fid) | FI_REMOTE_CQ_DATA), NULL);
}

struct fi_ops_rma shm_rma_ops = {
	.size = ABI_OPS_SIZE(fi_ops_rma, injectdata),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
