/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/wait_set.h"

#include <stdlib.h>

static struct util_wait_set *set_of(struct fid *fid)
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

static int set_wait(struct fid_wait *fid, int timeout)
{
	struct util_wait_set *set = set_of(&fid->fid);

	if (util_inherited(set->fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_CORE,
				"a forked child must open a wait set of its own");
	return (int)util_wait_for(&set->wait, check_members, &set->wait, timeout,
				  UTIL_OUTLASTS_SIGNALS);
}

static int set_control(struct fid *fid, int command, void *arg)
{
	return util_wait_control(&set_of(fid)->wait, command, arg);
}

static int set_close(struct fid *fid)
{
	struct util_wait_set *set = set_of(fid);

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

static struct fi_ops fid_ops = UTIL_FID_OPS(set_close, UTIL_NOT_OFFERED, set_control);
static struct fi_ops_wait wait_ops = { ABI_OPS_SIZE(fi_ops_wait, wait), set_wait };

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
	set->fid = (struct fid_wait){ { FI_CLASS_WAIT, NULL, &fid_ops }, &wait_ops };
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
