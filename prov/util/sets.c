/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The poll sets and wait sets of fi_poll(3). A wait set has its members' sources and lock. */
#include "util/wait.h"

#include <stdlib.h>

struct poll_set {
	struct fid_poll fid;
	struct util_domain *domain;
	pthread_mutex_t mutex;
	struct list members;
};

static struct poll_set *poll_set_of(struct fid_poll *fid)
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

static int poll_set_poll(struct fid_poll *fid, void **contexts, int count)
{
	struct poll_set *set = poll_set_of(fid);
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
	if (!found)
		pthread_testcancel();
	return found;
}

static struct util_polled *find(const struct poll_set *set, const struct fid *member)
{
	list_for_each (at, &set->members)
		if (container_of(at, struct util_polled, in_set)->fid == member)
			return container_of(at, struct util_polled, in_set);
	return NULL;
}

static int poll_set_add(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	struct util_wait *wait = util_wait_of(member);
	struct poll_set *set = poll_set_of(fid);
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

static int poll_set_del(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	struct poll_set *set = poll_set_of(fid);
	struct util_polled *polled;

	pthread_mutex_lock(&set->mutex);
	polled = find(set, member);
	if (polled)
		util_polled_free(polled);
	pthread_mutex_unlock(&set->mutex);
	return 0;
}

/* Programs close a set and its members in either order, as the built-in allows. */
static int poll_set_close(struct fid *fid)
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

static struct fi_ops poll_fid_ops =
	UTIL_FID_OPS(poll_set_close, UTIL_NOT_OFFERED, UTIL_NOT_OFFERED);
static struct fi_ops_poll poll_ops = { ABI_OPS_SIZE(fi_ops_poll, poll_del), poll_set_poll,
				       poll_set_add, poll_set_del };

int util_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **fid)
{
	struct poll_set *set;

	if (!fid || (attr && attr->flags))
		return util_err(FI_EINVAL, FI_LOG_CORE,
				"fi_poll_open needs a result, and takes no flags");
	set = malloc(sizeof(*set));
	if (!set)
		return util_no_memory(FI_LOG_CORE);
	*set = (struct poll_set){ { { FI_CLASS_POLL, NULL, &poll_fid_ops }, &poll_ops },
				  container_of(domain, struct util_domain, fid),
				  PTHREAD_MUTEX_INITIALIZER };
	list_init(&set->members);
	set->domain->users++;
	*fid = &set->fid;
	return 0;
}

static struct util_wait_set *wait_set_of(struct fid *fid)
{
	return container_of(fid, struct util_wait_set, fid.fid);
}

static bool any_has_news(struct util_wait *set, enum util_asker asker)
{
	bool any = false;

	list_for_each (at, &set->members) {
		struct util_wait *member = container_of(at, struct util_wait, members);

		any |= member->has_news(member, asker);
	}
	return any;
}

static ssize_t check_members(void *set)
{
	return any_has_news(set, UTIL_WAITER) ? 0 : -FI_EAGAIN;
}

static int wait_set_wait(struct fid_wait *fid, int timeout)
{
	struct util_wait_set *set = wait_set_of(&fid->fid);

	if (util_inherited(set->fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_CORE,
				"a forked child must open a wait set of its own");
	return (int)util_wait_for(&set->wait, check_members, &set->wait, 0, timeout,
				  UTIL_OUTLASTS_SIGNALS);
}

static int wait_set_close(struct fid *fid)
{
	struct util_wait_set *set = wait_set_of(fid);

	if (util_inherited(set->fabric))
		return 0;
	struct util_biased_lock *lock = util_lock(&set->wait.group);
	const bool unused = list_empty(&set->wait.members);

	if (unused)
		util_sources_clear(&set->wait.sources);
	util_unlock(lock);
	if (!unused)
		return util_err(FI_EBUSY, FI_LOG_CORE,
				"objects still use this wait set: close those first");
	util_wait_destroy(&set->wait);
	set->fabric->users--;
	free(set);
	return 0;
}

static struct fi_ops wait_fid_ops =
	UTIL_FID_OPS(wait_set_close, UTIL_NOT_OFFERED, util_wait_control);
static struct fi_ops_wait wait_ops = { ABI_OPS_SIZE(fi_ops_wait, wait), wait_set_wait };

int util_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **fid)
{
	struct util_wait_set *set;
	int err;

	if (!attr || !fid || attr->flags)
		return util_err(FI_EINVAL, FI_LOG_CORE,
				"fi_wait_open needs attributes without flags, and a result");
	set = malloc(sizeof(*set));
	if (!set)
		return util_no_memory(FI_LOG_CORE);
	set->fid = (struct fid_wait){ { FI_CLASS_WAIT, NULL, &wait_fid_ops }, &wait_ops };
	set->fabric = container_of(fabric, struct util_fabric, fid);
	err = util_wait_init(&set->wait, set->fabric, attr->wait_obj, NULL, any_has_news);
	if (err) {
		free(set);
		return err;
	}
	set->fabric->users++;
	*fid = &set->fid;
	return 0;
}
