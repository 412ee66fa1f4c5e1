/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/trigger.h"

#include "shm/core/comp.h"
#include "shm/proto/post.h"
#include "shm/proto/recv_post.h"

#include <stdlib.h>

struct trigger {
	/* Its link is the counter's, and once it has fired the endpoint's. */
	struct util_trigger base;
	struct list member;
	struct util_node by_context;
	struct shm_iface *iface;
	struct util_cntr *cntr;
	struct shm_request request;
};

static void fire(struct util_trigger *base)
{
	struct shm_iface *iface = container_of(base, struct trigger, base)->iface;

	list_append(&iface->triggers.fired, &base->link);
	shm_iface_wake(iface);
}

void shm_triggers_init(struct shm_iface *iface)
{
	list_init(&iface->triggers.all);
	util_table_init(&iface->triggers.by_context);
	list_init(&iface->triggers.fired);
}

/* Frees it, after an error completion if a code is given. */
static void end(struct trigger *trigger, int err)
{
	const struct shm_request *request = &trigger->request;

	if (err && (request->flags & FI_RECV))
		shm_fail_rx(trigger->iface,
			    &(struct fi_cq_tagged_entry){
				    request->context, .flags = request->flags & SHM_KIND_FLAGS },
			    err);
	else if (err)
		shm_complete_tx(trigger->iface, request->flags, request->context, err);
	list_remove(&trigger->base.link);
	list_remove(&trigger->member);
	util_table_remove(&trigger->iface->triggers.by_context, &trigger->by_context);
	trigger->cntr->users--;
	free(trigger);
}

bool shm_triggers_run(struct shm_iface *iface)
{
	bool worked = false;

	while (!list_empty(&iface->triggers.fired)) {
		struct trigger *trigger =
			list_first(&iface->triggers.fired, struct trigger, base.link);
		const struct shm_request *request = &trigger->request;
		const ssize_t err = request->flags & FI_RECV ? shm_post_recv(iface, request) :
							       shm_post(iface, request);

		if (err == -FI_EAGAIN || err == -FI_EBUSY)
			break;
		end(trigger, (int)err);
		worked = true;
	}
	return worked;
}

int shm_trigger_add(struct shm_iface *iface, const struct shm_request *request,
		    struct util_cntr *cntr, uint64_t threshold)
{
	struct trigger *trigger = malloc(sizeof(*trigger));

	if (!trigger)
		return util_no_memory(FI_LOG_EP_DATA);
	*trigger = (struct trigger){ { .threshold = threshold, .fire = fire },
				     .iface = iface,
				     .cntr = cntr,
				     .request = *request };
	trigger->request.flags &= ~FI_TRIGGER;
	cntr->users++;
	list_append(&iface->triggers.all, &trigger->member);
	util_table_insert(&iface->triggers.by_context, &trigger->by_context,
			  util_hash_of_pointer(request->context));
	util_cntr_add_trigger(cntr, &trigger->base);
	shm_triggers_run(iface);
	return 0;
}

int shm_trigger_cancel(struct shm_iface *iface, const void *context)
{
	struct util_node *node =
		util_table_find(&iface->triggers.by_context, util_hash_of_pointer(context), NULL);

	if (node)
		end(container_of(node, struct trigger, by_context), -FI_ECANCELED);
	return node ? 0 : -FI_ENOENT;
}

void shm_triggers_drop(struct shm_iface *iface)
{
	list_for_each (at, &iface->triggers.all)
		end(container_of(at, struct trigger, member), 0);
	util_table_clear(&iface->triggers.by_context);
}
