/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The domain. Locks are taken in this order: the domain's mutex, a guard, and then any one of
 * the mutexes under which nothing else is locked.
 */
#ifndef SHM_API_DOMAIN_H
#define SHM_API_DOMAIN_H

#include "shm/core/fabric.h"
#include "shm/core/mr_table.h"

struct shm_progress_thread;

struct shm_domain {
	struct util_domain util;
	struct shm_fabric *fabric;
	struct shm_registration registration;
	struct shm_mr_table mr_table;

	pthread_mutex_t mutex;
	struct list endpoints;
	/* Those that drive every endpoint: regions' counters, and the progress thread. */
	struct util_set waits;
	struct shm_progress_thread *progress;
};

static inline struct shm_domain *shm_domain_of(struct util_domain *util)
{
	return container_of(util, struct shm_domain, util);
}

int shm_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		    void *context);

/* Makes every endpoint, present or future, a source of the wait. */
int shm_domain_add_wait(struct shm_domain *domain, struct util_wait *wait);

/* For a counter that closes while it drives endpoints that are not bound to it. */
void shm_domain_forget_counter(struct util_cntr *cntr);

/* FI_PROGRESS_AUTO: a thread that waits for the domain's endpoints, as a program's would. */
int shm_progress_thread_start(struct shm_domain *domain);
void shm_progress_thread_stop(struct shm_progress_thread *progress);

#endif
