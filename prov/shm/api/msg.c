/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The verbs of fi_msg(3) and fi_tagged(3). */
#include "shm/api/submit.h"
#include "shm/proto/eager.h"
#include "shm/proto/post.h"

#define TX(fid) (shm_handle_of(fid)->tx_flags)
#define RX(fid) (shm_handle_of(fid)->rx_flags)
#define SEND (FI_MSG | FI_SEND)
#define TSEND (FI_TAGGED | FI_SEND)
#define RECV (FI_MSG | FI_RECV)
#define TRECV (FI_TAGGED | FI_RECV)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

/* Here and below, data holds for a receive the bits of the tag to ignore. */
static NOINLINE ssize_t submit(struct fid_ep *fid, const struct iovec *iov, void **descs,
			       size_t count, fi_addr_t addr, uint64_t tag, uint64_t data,
			       uint64_t flags, void *context)
{
	struct shm_request request;
	int err;

	if ((flags & FI_MULTI_RECV) && count != 1)
		return util_err(FI_EINVAL, FI_LOG_EP_DATA, "FI_MULTI_RECV takes one buffer");
	if ((flags & PROBE_FLAGS) == FI_DISCARD)
		return util_err(FI_EINVAL, FI_LOG_EP_DATA, "FI_DISCARD needs FI_PEEK or FI_CLAIM");
	/* Connected programs post NULL to await an empty message. A longer one is truncated. */
	if ((flags & FI_RECV) && count == 1 && iov && !iov->iov_base && !(flags & FI_MULTI_RECV) &&
	    (fid->fid.fclass == FI_CLASS_SRX_CTX ||
	     shm_handle_of(fid)->ep->iface.type == FI_EP_MSG))
		count = 0;
	shm_request_init(&request, flags, addr, context, tag, data);
	err = shm_buffer_take(fid, &request.buffer, iov, descs,
			      flags & (FI_PEEK | FI_DISCARD) ? 0 : count, &request.len);
	return err ? err : shm_submit(fid, &request);
}

static NOINLINE ssize_t submit_one(struct fid_ep *fid, const void *buf, size_t len,
				   const void *desc, fi_addr_t addr, uint64_t tag, uint64_t data,
				   uint64_t flags, void *context)
{
	struct shm_handle *handle = shm_handle_of(fid);
	void *descs[] = { unconst(desc) };

	if (((flags & FI_RECV) || len <= WIRE_EAGER_MAX) && buf && !hmem_describes_device(desc)) {
		struct util_biased_lock *lock = util_lock(&handle->group);
		struct shm_iface *iface = &handle->ep->iface;
		struct shm_request request;

		shm_request_init(&request, shm_with_implied(iface, flags), addr, context, tag,
				 data);
		request.buffer.count = 1;
		request.buffer.iov[0] = (struct iovec){ unconst(buf), len };
		request.len = len;

		const int err = flags & FI_RECV ? shm_recv_plain(iface, &request) :
						  shm_send_eager(iface, &request);

		util_unlock(lock);
		if (!err)
			return 0;
	}
	return submit(fid, &(struct iovec){ unconst(buf), len }, descs, 1, addr, tag, data, flags,
		      context);
}

/* What needs more than a few stores is left to a last call, so this has few registers to save. */
static ALWAYS_INLINE ssize_t transfer(struct fid_ep *fid, const void *buf, size_t len,
				      const void *desc, fi_addr_t addr, uint64_t tag, uint64_t data,
				      uint64_t kind, uint64_t flags, void *context)
{
	struct shm_handle *handle = shm_handle_of(fid);
	struct util_biased_lock *lock;

	flags = kind | (flags & ~SHM_KIND_FLAGS);
	if (likely(((kind & FI_RECV) || len <= WIRE_SHORT_MAX) && (buf || !len) &&
		   !hmem_describes_device(desc) && util_trylock_fast(&handle->group, &lock))) {
		struct shm_iface *iface = &handle->ep->iface;
		struct shm_request request;
		int err;

		shm_request_init(&request, shm_with_implied(iface, flags), addr, context, tag,
				 data);
		request.buffer.iov[0] = (struct iovec){ unconst(buf), len };
		request.len = len;
		err = kind & FI_RECV ? shm_recv_fast(iface, &request, NULL) :
				       shm_send_short(iface, &request);
		util_unlock_fast(lock);
		if (likely(!err))
			return 0;
	}
	return submit_one(fid, buf, len, desc, addr, tag, data, flags, context);
}

static ssize_t transfer_list(struct fid_ep *fid, const struct iovec *iov, void **descs,
			     size_t count, fi_addr_t addr, uint64_t tag, uint64_t data,
			     uint64_t kind, uint64_t flags, void *context)
{
	if (count == 1 && iov && !(flags & PROBE_FLAGS))
		return transfer(fid, iov->iov_base, iov->iov_len,
				descs && shm_handle_of(fid)->has_hmem ? *descs : NULL, addr, tag,
				data, kind, flags, context);
	return submit(fid, iov, descs, count, addr, tag, data, kind | flags, context);
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	return transfer(fid, buf, len, desc, addr, 0, 0, RECV, RX(fid), context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	return transfer_list(fid, iov, desc, count, addr, 0, 0, RECV, RX(fid), context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return shm_refuse_null_message();
	return transfer_list(fid, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, 0, 0, RECV,
			     flags & SHM_RX_OP_FLAGS, msg->context);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	return transfer(fid, buf, len, desc, addr, 0, 0, SEND, TX(fid), context);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	return transfer_list(fid, iov, desc, count, addr, 0, 0, SEND, TX(fid), context);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return shm_refuse_null_message();
	return transfer_list(fid, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, 0,
			     flags & FI_REMOTE_CQ_DATA ? msg->data : 0, SEND,
			     shm_given_tx_flags(flags), msg->context);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr)
{
	return transfer(fid, buf, len, NULL, addr, 0, 0, SEND, shm_inject_flags(fid), NULL);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t addr, void *context)
{
	return transfer(fid, buf, len, desc, addr, 0, data, SEND, TX(fid) | FI_REMOTE_CQ_DATA,
			context);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t addr)
{
	return transfer(fid, buf, len, NULL, addr, 0, data, SEND,
			shm_inject_flags(fid) | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_msg shm_msg_ops = {
	.size = ABI_OPS_SIZE(fi_ops_msg, injectdata),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t addr,
			   uint64_t tag, uint64_t ignore, void *context)
{
	return transfer(fid, buf, len, desc, addr, tag, ignore, TRECV, RX(fid) & ~FI_MULTI_RECV,
			context);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	return transfer_list(fid, iov, desc, count, addr, tag, ignore, TRECV,
			     RX(fid) & ~FI_MULTI_RECV, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (!msg)
		return shm_refuse_null_message();
	return transfer_list(
		fid, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, msg->tag, msg->ignore,
		TRECV, flags & (SHM_RX_OP_FLAGS | PROBE_FLAGS) & ~FI_MULTI_RECV, msg->context);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			   fi_addr_t addr, uint64_t tag, void *context)
{
	return transfer(fid, buf, len, desc, addr, tag, 0, TSEND, TX(fid), context);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, void *context)
{
	return transfer_list(fid, iov, desc, count, addr, tag, 0, TSEND, TX(fid), context);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (!msg)
		return shm_refuse_null_message();
	return transfer_list(fid, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, msg->tag,
			     flags & FI_REMOTE_CQ_DATA ? msg->data : 0, TSEND,
			     shm_given_tx_flags(flags), msg->context);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr,
			     uint64_t tag)
{
	return transfer(fid, buf, len, NULL, addr, tag, 0, TSEND, shm_inject_flags(fid), NULL);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t addr, uint64_t tag, void *context)
{
	return transfer(fid, buf, len, desc, addr, tag, data, TSEND, TX(fid) | FI_REMOTE_CQ_DATA,
			context);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
				 fi_addr_t addr, uint64_t tag)
{
	return transfer(fid, buf, len, NULL, addr, tag, data, TSEND,
			shm_inject_flags(fid) | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_tagged shm_tagged_ops = {
	.size = ABI_OPS_SIZE(fi_ops_tagged, injectdata),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};

struct fi_ops_msg shm_srx_msg_ops = {
	ABI_OPS_SIZE(fi_ops_msg, injectdata),
	msg_recv,
	msg_recvv,
	msg_recvmsg,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
};

struct fi_ops_tagged shm_srx_tagged_ops = {
	ABI_OPS_SIZE(fi_ops_tagged, injectdata),
	tagged_recv,
	tagged_recvv,
	tagged_recvmsg,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
};
