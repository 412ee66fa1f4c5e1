/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/cntr.h"

#include <stdlib.h>

static struct util_cntr *cntr_of(struct fid_cntr *fid)
{
	return container_of(fid, struct util_cntr, fid);
}

static bool fire_triggers(struct util_cntr *cntr)
{
	bool fired = false;

	list_for_each (at, &cntr->triggers) {
		struct util_trigger *trigger = container_of(at, struct util_trigger, link);

		if (trigger->threshold > load_relaxed(&cntr->value))
			break;
		list_remove(at);
		trigger->fire(trigger);
		fired = true;
	}
	return fired;
}

void util_cntr_add_trigger(struct util_cntr *cntr, struct util_trigger *trigger)
{
	struct list *next = &cntr->triggers;

	while (next->prev != &cntr->triggers &&
	       container_of(next->prev, struct util_trigger, link)->threshold > trigger->threshold)
		next = next->prev;
	list_append(next, &trigger->link);
	fire_triggers(cntr);
}

/* An error ends the waits that began before it, which need not include the leader's. */
static void tell_waiters(struct util_cntr *cntr, const _Atomic uint64_t *count)
{
	if (count == &cntr->errors)
		util_wait_wake(&cntr->wait);
	else
		util_wait_notify(&cntr->wait);
}

void util_cntr_count(struct util_cntr *cntr, bool failed)
{
	_Atomic uint64_t *count = failed ? &cntr->errors : &cntr->value;

	if (cntr->owner)
		(failed ? cntr->owner->ops->incerr : cntr->owner->ops->inc)(cntr->owner);
	store_relaxed(count, load_relaxed(count) + 1);
	fire_triggers(cntr);
	tell_waiters(cntr, count);
}

static uint64_t read_count(struct util_cntr *cntr, const _Atomic uint64_t *count)
{
	struct util_biased_lock *lock = util_lock(&cntr->wait.group);

	util_wait_tick(&cntr->wait);
	const bool idling =
		util_wait_is_idling(&cntr->wait, util_sources_poll(&cntr->wait.sources));
	const uint64_t value = *count;

	if (count == &cntr->errors)
		cntr->errors_seen = value;
	util_unlock(lock);
	if (idling) {
		pthread_testcancel();
		util_wait_yield(&cntr->wait);
	}
	return value;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	return read_count(cntr_of(fid), &cntr_of(fid)->value);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	return read_count(cntr_of(fid), &cntr_of(fid)->errors);
}

static int change(struct util_cntr *cntr, _Atomic uint64_t *count, bool add, uint64_t value)
{
	struct util_biased_lock *lock = util_lock(&cntr->wait.group);

	if (add)
		*count += value;
	else
		*count = value;
	if (count == &cntr->errors)
		cntr->errors_seen = *count;
	cntr->sum_told[UTIL_POLLER] = cntr->value + cntr->errors;
	if (fire_triggers(cntr))
		util_sources_poll(&cntr->wait.sources);
	tell_waiters(cntr, count);
	util_unlock(lock);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change(cntr_of(fid), &cntr_of(fid)->value, true, value);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change(cntr_of(fid), &cntr_of(fid)->value, false, value);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(cntr_of(fid), &cntr_of(fid)->errors, true, value);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(cntr_of(fid), &cntr_of(fid)->errors, false, value);
}

struct goal {
	struct util_cntr *cntr;
	uint64_t threshold;
	bool started;
	uint64_t errors;
};

static ssize_t check_goal(void *arg)
{
	struct goal *goal = arg;
	struct util_cntr *cntr = goal->cntr;

	if (!goal->started)
		goal->errors = cntr->errors_seen;
	goal->started = true;
	if (cntr->value >= goal->threshold)
		return 0;
	if (cntr->errors == goal->errors)
		return -FI_EAGAIN;
	cntr->errors_seen = cntr->errors;
	return -FI_EAVAIL;
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct goal goal = { .cntr = cntr_of(fid), .threshold = threshold };

	if (util_inherited(goal.cntr->domain->fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_CNTR,
				"a forked child must open a counter of its own");
	return (int)util_wait_for(&goal.cntr->wait, check_goal, &goal, threshold, timeout,
				  UTIL_OUTLASTS_SIGNALS);
}

static bool has_moved(struct util_wait *wait, enum util_asker asker)
{
	struct util_cntr *cntr = container_of(wait, struct util_cntr, wait);
	const uint64_t before = cntr->sum_told[asker];

	cntr->sum_told[asker] = cntr->value + cntr->errors;
	return cntr->sum_told[asker] != before;
}

static int cntr_close(struct fid *fid)
{
	struct util_cntr *cntr = container_of(fid, struct util_cntr, fid.fid);

	if (util_inherited(cntr->domain->fabric))
		return 0;
	if (util_check_unused(&cntr->users, FI_LOG_CNTR, "counter"))
		return -FI_EBUSY;
	if (cntr->on_close)
		cntr->on_close(cntr);
	util_wait_destroy(&cntr->wait);
	cntr->domain->users--;
	free(cntr);
	return 0;
}

static struct fi_ops fid_ops = UTIL_FID_OPS(cntr_close, UTIL_NOT_OFFERED, util_wait_control);

static struct abi_cntr_ops cntr_ops = {
	.size = sizeof(cntr_ops),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
	.export_xpu = UTIL_NOT_OFFERED,
};

static int check_attr(const struct fi_cntr_attr *attr, const struct abi_peer_context *peer)
{
	if (attr->events != FI_CNTR_EVENTS_COMP)
		return util_err(FI_ENOSYS, FI_LOG_CNTR, "counters count FI_CNTR_EVENTS_COMP only");
	if (attr->flags & ~FI_PEER)
		return util_err(FI_EINVAL, FI_LOG_CNTR, "a counter takes no flag but FI_PEER");
	if (attr->flags && (!peer || !peer->object))
		return util_err(FI_EINVAL, FI_LOG_CNTR, "FI_PEER needs a fi_peer_cntr_context");
	return 0;
}

int util_cntr_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		   void *context)
{
	struct util_domain *domain = container_of(domain_fid, struct util_domain, fid);
	struct util_cntr *cntr;
	int err;

	if (!attr || !fid)
		return util_err(FI_EINVAL, FI_LOG_CNTR,
				"fi_cntr_open needs attributes and a result");
	err = check_attr(attr, context);
	if (err)
		return err;
	cntr = aligned_alloc(LINE_PAIR, round_up(sizeof(*cntr), LINE_PAIR));
	if (!cntr)
		return util_no_memory(FI_LOG_CNTR);
	*cntr = (struct util_cntr){
		.fid = { { FI_CLASS_CNTR, context, &fid_ops }, (void *)&cntr_ops },
		.owner = attr->flags ? ((const struct abi_peer_context *)context)->object : NULL,
		.domain = domain,
	};
	list_init(&cntr->triggers);
	err = util_wait_init(&cntr->wait, domain->fabric, attr->wait_obj, attr->wait_set,
			     has_moved);
	if (err) {
		free(cntr);
		return err;
	}
	attr->wait_obj = cntr->wait.kind;
	domain->users++;
	*fid = &cntr->fid;
	return 0;
}
