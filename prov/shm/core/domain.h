/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The state of a fabric, a domain and an AV. Locks are taken in this order: the domain's mutex, the
 * lock of a group, and then any one of the mutexes under which nothing else is locked.
 */
#ifndef SHM_CORE_DOMAIN_H
#define SHM_CORE_DOMAIN_H

#include "hmem/hmem.h"
#include "shm/core/files.h"
#include "shm/core/registry.h"
#include "shm/core/seg_cache.h"
#include "util/array.h"
#include "util/av.h"
#include "util/domain.h"
#include "wire/mr.h"

struct shm_av {
	struct fid_av fid;
	struct shm_domain *domain;
	_Atomic size_t users;
	unsigned int context_bits;
	uint64_t flags;
	/* Changes whenever an entry does. */
	_Atomic uint64_t epoch;
	/* The size of the table, for those who do not hold the mutex. */
	_Atomic size_t count;

	/* Nothing else is locked under this. */
	pthread_mutex_t mutex;
	struct util_av table;

	/* A named AV's entries are kept in a segment, which other processes change too. */
	struct shm_file shared_av;
	uint64_t generation;
};

/* The regions that peers may name. */
struct shm_mr_table {
	/* Nothing else is locked under this. */
	pthread_mutex_t mutex;
	struct util_table by_key;
	uint64_t next_key;
	/* What peers see of them. The file is made with the first. */
	uint64_t id;
	struct shm_file file;
	struct wire_mr_view view;
};

struct shm_domain {
	struct util_domain util;
	struct shm_fabric *fabric;
	struct shm_registration registration;
	/* What it was opened with. */
	struct fi_domain_attr attr;
	uint32_t addr_format;
	int mr_mode;
	/* Whether it has FI_HMEM. */
	bool has_hmem;
	struct hmem_domain hmem;
	struct shm_mr_table mr_table;

	pthread_mutex_t mutex;
	struct list endpoints;
	/* Those that drive every endpoint: regions' counters, and the thread of FI_PROGRESS_AUTO.
	 */
	struct util_set waits;
	struct shm_thread *thread;
	_Atomic bool has_remote_regions;
};

struct shm_fabric {
	struct util_fabric util;
	struct shm_registration registration;
	struct os_process self;
	uint32_t dir_id;
	/* What this process can do, as wire features. */
	uint32_t features;
	struct shm_seg_cache seg_cache;
};

static inline bool shm_av_is_named(const struct shm_av *av)
{
	return av->shared_av.seg.mem;
}

static inline struct shm_domain *shm_domain_of(struct util_domain *util)
{
	return container_of(util, struct shm_domain, util);
}

#endif
