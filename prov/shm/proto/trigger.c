/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/trigger.h"

#include "shm/proto/rx.h"
#include "shm/proto/tx.h"

#include <rdma/fi_trigger.h>
#include <stdlib.h>

struct trigger {
	/* Its link is the counter's, and once it has fired the endpoint's. */
	struct util_trigger base;
	struct list member;
	struct shm_ep *ep;
	struct util_cntr *cntr;
	struct shm_request request;
};

static void fire(struct util_trigger *base)
{
	struct shm_ep *ep = container_of(base, struct trigger, base)->ep;

	list_append(&ep->fired, &base->link);
	shm_iface_wake(ep);
}

ssize_t shm_trigger_add(struct shm_ep *ep, const struct shm_request *request)
{
	const struct fi_triggered_context *context = request->context;
	struct trigger *trigger;
	struct util_biased_lock *lock;
	struct util_cntr *cntr;
	int err;

	if (!context || context->event_type != FI_TRIGGER_THRESHOLD ||
	    !context->trigger.threshold.cntr || (request->flags & FI_INJECT))
		return util_err(
			FI_EINVAL, FI_LOG_EP_DATA,
			"FI_TRIGGER needs a fi_triggered_context with a counter, and no inject");
	cntr = container_of(context->trigger.threshold.cntr, struct util_cntr, fid);
	if (cntr->domain != &ep->domain->util || !ep->port)
		return util_err(FI_EINVAL, FI_LOG_EP_DATA,
				"FI_TRIGGER needs an endpoint, and a counter of its domain");
	err = shm_ep_add_wait(ep, &cntr->wait);
	if (err)
		return err;
	trigger = malloc(sizeof(*trigger));
	if (!trigger)
		return util_no_memory(FI_LOG_EP_DATA);
	*trigger = (struct trigger){
		.base = { .threshold = context->trigger.threshold.threshold, .fire = fire },
		.ep = ep,
		.cntr = cntr,
		.request = *request,
	};
	trigger->request.flags &= ~FI_TRIGGER;

	lock = util_lock(&ep->handle.group);
	cntr->on_close = shm_domain_forget_counter;
	cntr->users++;
	list_append(&ep->triggers, &trigger->member);
	util_cntr_add_trigger(cntr, &trigger->base);
	shm_triggers_run(ep);
	util_unlock(lock);
	return 0;
}

/* Frees it, after an error completion if a positive code is given. */
static void end(struct trigger *trigger, int err)
{
	const struct shm_request *request = &trigger->request;

	if (err && (request->flags & FI_RECV))
		shm_fail_rx(trigger->ep,
			    &(struct fi_cq_tagged_entry){
				    request->context, .flags = request->flags & SHM_KIND_FLAGS },
			    err);
	else if (err)
		shm_complete_tx(trigger->ep, request->flags, request->context, err);
	list_remove(&trigger->base.link);
	list_remove(&trigger->member);
	trigger->cntr->users--;
	free(trigger);
}

bool shm_triggers_run(struct shm_ep *ep)
{
	bool worked = false;

	while (!list_empty(&ep->fired)) {
		struct trigger *trigger = list_first(&ep->fired, struct trigger, base.link);
		const struct shm_request *request = &trigger->request;
		const ssize_t err = request->flags & FI_RECV ? shm_post_recv(ep, request) :
							       shm_post(ep, request);

		if (err == -FI_EAGAIN || err == -FI_EBUSY)
			break;
		end(trigger, (int)-err);
		worked = true;
	}
	return worked;
}

bool shm_trigger_cancel(struct shm_ep *ep, const void *context)
{
	list_for_each (at, &ep->triggers) {
		if (container_of(at, struct trigger, member)->request.context == context) {
			end(container_of(at, struct trigger, member), FI_ECANCELED);
			return true;
		}
	}
	return false;
}

void shm_triggers_drop(struct shm_ep *ep)
{
	list_for_each (at, &ep->triggers)
		end(container_of(at, struct trigger, member), 0);
}
