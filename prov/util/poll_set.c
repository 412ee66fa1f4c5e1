/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/poll_set.h"

#include "util/cntr.h"
#include "util/cq.h"
#include "util/eq.h"

#include <stdlib.h>

struct poll_set {
	struct fid_poll fid;
	struct util_domain *domain;
	pthread_mutex_t mutex;
	struct list members;
};

struct util_wait *util_wait_of(struct fid *fid)
{
	switch (fid ? fid->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return &container_of(fid, struct util_cq, fid.fid)->wait;
	case FI_CLASS_CNTR:
		return &container_of(fid, struct util_cntr, fid.fid)->wait;
	case FI_CLASS_EQ:
		return &container_of(fid, struct util_eq, fid.fid)->wait;
	case FI_CLASS_WAIT:
		return &container_of(fid, struct util_wait_set, fid.fid)->wait;
	default:
		return NULL;
	}
}

static struct poll_set *set_of(struct fid_poll *fid)
{
	return container_of(fid, struct poll_set, fid);
}

static bool has_news(struct util_wait *wait)
{
	struct util_biased_lock *lock = util_lock(&wait->group);

	util_wait_tick(wait);
	const bool worked = util_sources_poll(&wait->sources);
	const bool news = wait->has_news(wait, UTIL_POLLER);
	const bool idling = util_wait_is_idling(wait, worked || news);

	util_unlock(lock);
	if (idling)
		util_wait_yield(wait);
	return news;
}

static int set_poll(struct fid_poll *fid, void **contexts, int count)
{
	struct poll_set *set = set_of(fid);
	struct list reported;
	int found = 0;

	if (count < 0 || (count && !contexts) || util_inherited(set->domain->fabric))
		return util_err(
			FI_EINVAL, FI_LOG_CORE,
			"fi_poll needs an array for the contexts, and a set of this process");
	list_init(&reported);
	pthread_mutex_lock(&set->mutex);
	list_for_each (at, &set->members) {
		const struct util_polled *polled = container_of(at, struct util_polled, in_set);

		if (found < count && has_news(polled->wait)) {
			contexts[found++] = polled->fid->context;
			list_move(&reported, at);
		}
	}
	/* With a short array, the others come first next time. */
	list_splice(&set->members, &reported);
	pthread_mutex_unlock(&set->mutex);
	return found;
}

static struct util_polled *find(const struct poll_set *set, const struct fid *member)
{
	list_for_each (at, &set->members)
		if (container_of(at, struct util_polled, in_set)->fid == member)
			return container_of(at, struct util_polled, in_set);
	return NULL;
}

static int set_add(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	struct util_wait *wait = util_wait_of(member);
	struct poll_set *set = set_of(fid);
	struct util_polled *polled;

	if (!wait || wait->group.locks != &set->domain->fabric->locks)
		return util_err(FI_EINVAL, FI_LOG_CORE,
				"a poll set takes the CQs, counters and EQs of its fabric");
	pthread_mutex_lock(&set->mutex);
	polled = find(set, member);
	if (!polled && (polled = malloc(sizeof(*polled)))) {
		*polled = (struct util_polled){ .mutex = &set->mutex, .wait = wait, .fid = member };
		list_append(&set->members, &polled->in_set);
		list_append(&wait->polled, &polled->in_wait);
	}
	pthread_mutex_unlock(&set->mutex);
	return polled ? 0 : util_no_memory(FI_LOG_CORE);
}

static int set_del(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	struct poll_set *set = set_of(fid);
	struct util_polled *polled;

	pthread_mutex_lock(&set->mutex);
	polled = find(set, member);
	if (polled)
		util_polled_free(polled);
	pthread_mutex_unlock(&set->mutex);
	return 0;
}

/* Programs close a set and its members in either order, as the built-in allows. */
static int set_close(struct fid *fid)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid.fid);

	if (util_inherited(set->domain->fabric))
		return 0;
	list_for_each (at, &set->members)
		util_polled_free(container_of(at, struct util_polled, in_set));
	pthread_mutex_destroy(&set->mutex);
	set->domain->users--;
	free(set);
	return 0;
}

static struct fi_ops fid_ops = UTIL_FID_OPS(set_close, UTIL_NOT_OFFERED, UTIL_NOT_OFFERED);
static struct fi_ops_poll poll_ops = { ABI_OPS_SIZE(fi_ops_poll, poll_del), set_poll, set_add,
				       set_del };

int util_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **fid)
{
	struct poll_set *set;

	if (!fid || (attr && attr->flags))
		return util_err(FI_EINVAL, FI_LOG_CORE,
				"fi_poll_open needs a result, and takes no flags");
	set = malloc(sizeof(*set));
	if (!set)
		return util_no_memory(FI_LOG_CORE);
	*set = (struct poll_set){ { { FI_CLASS_POLL, NULL, &fid_ops }, &poll_ops },
				  container_of(domain, struct util_domain, fid),
				  PTHREAD_MUTEX_INITIALIZER };
	list_init(&set->members);
	set->domain->users++;
	*fid = &set->fid;
	return 0;
}
