/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The fabrics, domains and passive endpoints that this process has open, which hints may name. */
#ifndef SHM_CORE_REGISTRY_H
#define SHM_CORE_REGISTRY_H

#include "base/list.h"
#include "util/abi.h"

struct shm_registration {
	struct list link;
	struct fid *fid;
	struct fid_fabric *fabric;
};

void shm_register(struct shm_registration *entry, struct fid *fid, struct fid_fabric *fabric);

/* Harmless on an entry of zeros. */
void shm_unregister(struct shm_registration *entry);

/* The pointer is not followed unless it is that of an open object. */
bool shm_is_registered(const struct fid *fid, size_t fclass);

/* What the hints name, or else the first that was opened, or NULL. False if they name another's. */
bool shm_find_open(const struct fi_info *hints, struct fid_fabric **fabric,
		   struct fid_domain **domain);

#endif
