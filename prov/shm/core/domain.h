/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The state of a fabric and of a domain, and the registry of what is open. */
#ifndef SHM_CORE_DOMAIN_H
#define SHM_CORE_DOMAIN_H

#include "base/list.h"
#include "hmem/hmem.h"
#include "shm/core/maps.h"
#include "util/container.h"
#include "util/domain.h"
#include "wire/mr.h"

#include <rdma/fabric.h>

/* What an fi_info may name: a fabric, a domain, a passive endpoint or a connection request. */
struct shm_registration {
	struct list link;
	struct fid *fid;
	struct fid_fabric *fabric;
	/* The name that a passive endpoint lends, until it listens. */
	const char *name;
};

/* Comes before the others. False if there is no memory. */
bool shm_registry_init(void);

void shm_register(struct shm_registration *entry, struct fid *fid, struct fid_fabric *fabric);

/* Harmless on an entry of zeros. */
void shm_unregister(struct shm_registration *entry);

/* A copy of the first of a class, or zeros. NULL stands for any object, or for any fabric. */
struct shm_registration shm_registered(size_t fclass, const void *object,
				       const struct fid_fabric *fabric);

/* What the hints name, or else the first that was opened, or NULL. False if they name another's. */
bool shm_find_open(const struct fi_info *hints, struct fid_fabric **fabric,
		   struct fid_domain **domain);

/* The regions that peers may name. */
struct shm_mr_table {
	/* No lock of an endpoint or a domain is taken under this. */
	pthread_mutex_t mutex;
	struct util_table by_key;
	uint64_t next_key;
	bool examines_all;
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
	/* The same by the numbers of their ports, which need not differ. */
	struct util_table by_number;
	_Atomic uint32_t ports_made;
	/* Those that drive every endpoint: regions' counters, and an automatic thread. */
	struct list waits;
	struct shm_thread *thread;
	_Atomic bool has_remote_regions;
};

struct shm_fabric {
	struct util_fabric util;
	struct shm_registration registration;
	struct os_process self;
	uint32_t dir_id;
	size_t cache_size;
	/* What this process can do, as wire features. */
	uint32_t features;
	struct shm_seg_cache seg_cache;
};

#endif
