/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The fabric: this process, as its peers know it. */
#ifndef SHM_CORE_FABRIC_H
#define SHM_CORE_FABRIC_H

#include "shm/core/registry.h"
#include "shm/core/seg_cache.h"
#include "util/domain.h"

struct shm_fabric {
	struct util_fabric util;
	struct shm_registration registration;
	struct os_process self;
	uint32_t dir_id;
	/* What this process can do, as wire features. */
	uint32_t features;
	struct shm_seg_cache seg_cache;

	/* Connection requests that await an answer. Nothing else is locked under the mutex. */
	pthread_mutex_t requests_mutex;
	struct list requests;
};

int shm_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context);

#endif
