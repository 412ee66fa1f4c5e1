/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Closing and refreshing a region, which peers may be in the middle of using. */
#include "shm/api/ep.h"
#include "shm/api/objects.h"
#include "shm/core/mr_table.h"
#include "shm/progress/progress.h"
#include "shm/transport/session.h"

/* The thread's wait gives every endpoint a lock, so only programs with regions pay for that. */
static void publish(struct util_mr *mr)
{
	struct shm_domain *domain = shm_domain_of(mr->domain);
	uint32_t none = WIRE_NO_THREAD;

	shm_mr_publish(mr);
	if (!shm_env.passive_progress || !mr->slot || !util_mr_is_remote(mr) ||
	    domain->attr.data_progress == FI_PROGRESS_AUTO ||
	    atomic_exchange(&domain->stands_by, true))
		return;
	struct wire_mr_table *table = domain->mr_table.levels[0].seg.mem;

	if (!shm_progress_thread_start(domain, &table->standby))
		atomic_compare_exchange_strong(&table->standby, &none, WIRE_STANDING_BY);
}

static void refresh(struct util_mr *mr)
{
	if (mr->slot)
		shm_mr_unpublish(mr);
	shm_mr_publish(mr);
}

static int attach_counter(struct util_mr *mr, struct util_cntr *cntr)
{
	cntr->on_close = shm_domain_forget_counter;
	if (mr->slot)
		atomic_fetch_or(&mr->slot->access, WIRE_COUNTED);
	return shm_domain_add_wait(shm_domain_of(mr->domain), &cntr->wait);
}

/* Makes each endpoint forget the region, and says whether a peer is using it. */
static bool is_in_use(struct util_mr *mr, bool progress)
{
	struct shm_domain *domain = shm_domain_of(mr->domain);
	bool in_use = false;

	pthread_mutex_lock(&domain->mutex);
	list_for_each (at, &domain->endpoints) {
		struct shm_ep *ep = container_of(at, struct shm_ep, link);
		struct util_biased_lock *lock = util_lock(&ep->handle.group);

		if (progress)
			shm_progress_drain(&ep->iface);
		shm_mr_forget_recent(&ep->iface);
		if (mr->slot_bits)
			in_use |= shm_mr_is_in_use(&ep->iface, mr->slot_bits);
		util_unlock(lock);
	}
	pthread_mutex_unlock(&domain->mutex);
	return in_use;
}

static int revoke_region(struct util_mr *mr)
{
	const uint64_t deadline = os_now() + SHM_CLOSE_TIMEOUT;

	if (!mr->slot_bits && !util_mr_is_remote(mr))
		return 0;
	if (mr->slot) {
		shm_mr_unpublish(mr);
		/* Initiators take short writes to a published region as complete once sent. */
		is_in_use(mr, mr->access & FI_REMOTE_WRITE);
	}
	util_mr_unlist(mr);
	for (bool waited = false; is_in_use(mr, waited) || mr->transfers; waited = true) {
		if (os_now() > deadline)
			return util_err(FI_EBUSY, FI_LOG_MR,
					"a peer is stopped in the middle of an access to the "
					"region: keep the memory, and close it again later");
		os_nap(SHM_CLOSE_NAP);
	}
	return 0;
}

const struct util_mr_hooks shm_mr_hooks = {
	.publish = publish,
	.refresh = refresh,
	.attach_counter = attach_counter,
	.revoke = revoke_region,
};
