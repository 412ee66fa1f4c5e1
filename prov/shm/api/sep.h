/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Scalable endpoints. Each context is an endpoint of its own, with its own port and lock, and
 * all have one address.
 */
#ifndef SHM_API_SEP_H
#define SHM_API_SEP_H

#include "shm/api/ep.h"

int shm_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **sep,
		      void *context);

/* Before and after a context is enabled; as it stops, inside its guard; and as it is freed. */
int shm_scalable_prepare(struct shm_ep *context);
int shm_scalable_pair_up(struct shm_ep *context);
void shm_scalable_part(struct shm_ep *context);
void shm_scalable_forget(struct shm_ep *context);

#endif
