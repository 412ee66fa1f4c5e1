/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The fabrics, domains, passive endpoints and connection requests that an fi_info may name. */
#ifndef SHM_CORE_REGISTRY_H
#define SHM_CORE_REGISTRY_H

#include "base/list.h"

#include <rdma/fabric.h>

struct shm_registration {
	struct list link;
	struct fid *fid;
	struct fid_fabric *fabric;
	/* The name that a passive endpoint lends, until it listens. */
	const char *name;
};

void shm_register(struct shm_registration *entry, struct fid *fid, struct fid_fabric *fabric);

/* Harmless on an entry of zeros. */
void shm_unregister(struct shm_registration *entry);

/* A copy of the first of a class, or zeros. NULL stands for any object, or for any fabric. */
struct shm_registration shm_registered(size_t fclass, const void *object,
				       const struct fid_fabric *fabric);

/* What the hints name, or else the first that was opened, or NULL. False if they name another's. */
bool shm_find_open(const struct fi_info *hints, struct fid_fabric **fabric,
		   struct fid_domain **domain);

#endif
