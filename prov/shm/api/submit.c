/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/api/submit.h"

#include "shm/api/cm.h"
#include "shm/progress/progress.h"
#include "shm/proto/rx.h"
#include "shm/proto/trigger.h"
#include "shm/proto/tx.h"

#include <rdma/fi_collective.h>

static struct fi_ops_collective collective_ops = {
	ABI_OPS_SIZE(fi_ops_collective, barrier2),
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
};

static struct fi_ops_rma no_rma_ops = {
	ABI_OPS_SIZE(fi_ops_rma, injectdata),
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
};

static struct fi_ops_atomic no_atomic_ops = {
	ABI_OPS_SIZE(fi_ops_atomic, compwritevalid),
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
};

void shm_handle_init(struct shm_handle *handle, size_t fclass, struct fi_ops *ops, void *context)
{
	handle->fid = (struct fid_ep){
		.fid = { fclass, context, ops },
		.ops = &shm_ep_ops,
		.cm = &shm_cm_ops,
		.msg = &shm_msg_ops,
		.rma = &shm_rma_ops,
		.tagged = &shm_tagged_ops,
		.atomic = &shm_atomic_ops,
		.collective = &collective_ops,
	};
	if (fclass != FI_CLASS_SRX_CTX)
		return;
	handle->fid.msg = &shm_srx_msg_ops;
	handle->fid.tagged = &shm_srx_tagged_ops;
	handle->fid.rma = &no_rma_ops;
	handle->fid.atomic = &no_atomic_ops;
}

int shm_buffer_take(struct shm_buffer *buffer, const struct iovec *iov, size_t count, size_t *len)
{
	if (count > WIRE_IOV_MAX || (count && !iov))
		return util_err(FI_EINVAL, FI_LOG_EP_DATA,
				"a list of %zu buffers is NULL or too long: iov_limit is %d", count,
				WIRE_IOV_MAX);
	*len = 0;
	buffer->count = count;
	for (size_t i = 0; i < count; i++) {
		buffer->iov[i].iov_base = iov[i].iov_base;
		buffer->iov[i].iov_len = iov[i].iov_len;
		if ((iov[i].iov_len && !iov[i].iov_base) ||
		    __builtin_add_overflow(*len, iov[i].iov_len, len))
			return util_err(
				FI_EINVAL, FI_LOG_EP_DATA,
				"a buffer is NULL, or the lengths overflow: check the arguments");
	}
	return 0;
}

int shm_refuse_null_message(void)
{
	return util_err(FI_EINVAL, FI_LOG_EP_DATA, "the message's descriptor is NULL");
}

static int check(const struct shm_handle *handle, const struct shm_request *request)
{
	if (!shm_iface_is_live(handle->ep))
		return util_err(FI_EOPBADSTATE, FI_LOG_EP_DATA,
				"call fi_enable first; a forked child must open its own endpoint");
	if (request->flags & FI_RECV)
		return 0;
	if ((request->flags & FI_INJECT) && request->len > SHM_INJECT_SIZE)
		return util_err(FI_EMSGSIZE, FI_LOG_EP_DATA,
				"%zu bytes are more than inject_size, %d: do not inject them",
				request->len, SHM_INJECT_SIZE);
	return 0;
}

static void poll_once(struct shm_ep *ep)
{
	if (!ep->port || ep->owner)
		return;
	shm_timer_tick(&ep->source, os_coarse_now());
	shm_progress(&ep->source);
}

static ssize_t post(struct shm_ep *ep, const struct shm_request *request)
{
	ssize_t result;

	if (request->flags & FI_PEEK)
		poll_once(ep);
	do
		result = request->flags & FI_RECV ? shm_post_recv(ep, request) :
						    shm_post(ep, request);
	while (unlikely(result == -FI_EBUSY) && shm_progress_end_sessions(ep));
	if (likely(result != -FI_EAGAIN && result != -FI_EBUSY))
		return result;
	/* The peer may be spinning on the same refusal from us. */
	poll_once(ep);
	return -FI_EAGAIN;
}

ssize_t shm_submit(struct fid_ep *fid, struct shm_request *request)
{
	struct shm_handle *handle = shm_handle_of(fid);
	struct util_biased_lock *lock = util_lock(&handle->group);
	struct shm_ep *ep = handle->ep;
	ssize_t result = check(handle, request);

	request->flags = shm_with_implied(ep, request->flags);
	if (!result && !(request->flags & FI_TRIGGER))
		result = post(ep, request);
	util_unlock(lock);
	return !result && (request->flags & FI_TRIGGER) ? shm_trigger_add(ep, request) : result;
}
