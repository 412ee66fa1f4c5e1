/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/api/submit.h"

#include "shm/progress/progress.h"
#include "shm/proto/post.h"
#include "shm/proto/protocols.h"

#include <rdma/fi_trigger.h>

static ssize_t submit_triggered(struct shm_ep *ep, const struct shm_request *request)
{
	const struct fi_triggered_context *context = request->context;
	struct util_biased_lock *lock;
	struct util_cntr *cntr;
	int err;

	if (!context || context->event_type != FI_TRIGGER_THRESHOLD ||
	    !context->trigger.threshold.cntr || (request->flags & FI_INJECT))
		return util_err(
			FI_EINVAL, FI_LOG_EP_DATA,
			"FI_TRIGGER needs a fi_triggered_context with a counter, and no inject");
	cntr = container_of(context->trigger.threshold.cntr, struct util_cntr, fid);
	if (cntr->domain != &ep->iface.domain->util || !ep->iface.port)
		return util_err(FI_EINVAL, FI_LOG_EP_DATA,
				"FI_TRIGGER needs an endpoint, and a counter of its domain");
	err = shm_ep_add_wait(ep, &cntr->wait);
	if (err)
		return err;
	lock = util_lock(&ep->handle.group);
	cntr->on_close = shm_domain_forget_counter;
	err = shm_trigger_add(&ep->iface, request, cntr, context->trigger.threshold.threshold);
	util_unlock(lock);
	return err;
}

int shm_buffer_take_list(struct shm_buffer *buffer, const struct iovec *iov, void **descs,
			 size_t count, size_t *len)
{
	if (count > WIRE_IOV_MAX || (count && !iov))
		return util_err(FI_EINVAL, FI_LOG_EP_DATA,
				"a list of %zu buffers is NULL or too long: iov_limit is %d", count,
				WIRE_IOV_MAX);
	*len = 0;
	buffer->count = count;
	for (size_t i = 0; i < count; i++) {
		buffer->iov[i].iov_base =
			descs ? hmem_mark(iov[i].iov_base, descs[i]) : iov[i].iov_base;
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

static void poll_once(struct shm_iface *iface)
{
	if (!iface->port || iface->match.peer_srx)
		return;
	shm_timer_tick(&iface->waits.source, os_coarse_now());
	shm_progress_at_once(iface);
}

static NOINLINE ssize_t post(struct shm_iface *iface, const struct shm_request *request)
{
	ssize_t result;

	if (!shm_iface_is_live(iface))
		return util_err(FI_EOPBADSTATE, FI_LOG_EP_DATA,
				"call fi_enable first; a forked child must open its own endpoint");
	if (request->flags & FI_TRIGGER)
		return 0;
	if (request->flags & FI_PEEK)
		poll_once(iface);
	do
		result = request->flags & FI_RECV ? shm_post_recv(iface, request) :
						    shm_post(iface, request);
	while (unlikely(result == -FI_EBUSY) && shm_progress_end_sessions(iface));
	if (likely(result != -FI_EAGAIN && result != -FI_EBUSY))
		return result;
	/* The peer may be spinning on the same refusal from us. */
	poll_once(iface);
	return -FI_EAGAIN;
}

ssize_t shm_submit(struct fid_ep *fid, struct shm_request *request)
{
	struct shm_handle *handle = shm_handle_of(fid);

	if (unlikely(request->len > SHM_INJECT_SIZE && (request->flags & FI_INJECT)))
		return util_err(FI_EMSGSIZE, FI_LOG_EP_DATA,
				"%zu bytes are more than inject_size, %d: do not inject them",
				request->len, SHM_INJECT_SIZE);
	if (unlikely(handle->has_hmem) && hmem_is_among(request->buffer.iov, request->buffer.count))
		request->flags |= SHM_DEVICE;

	struct util_biased_lock *lock = util_lock(&handle->group);
	struct shm_ep *ep = handle->ep;
	struct shm_peer *peer = shm_peer_if_ready(&ep->iface, request->addr, request->flags);

	request->flags = shm_with_implied(&ep->iface, request->flags);
	const ssize_t result = peer && !(request->flags & FI_RECV) && !shm_issue(peer, request) ?
				       0 :
				       post(&ep->iface, request);

	util_unlock(lock);
	return !result && (request->flags & FI_TRIGGER) ? submit_triggered(ep, request) : result;
}
