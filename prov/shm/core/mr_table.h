/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A domain's own regions: publishing them to peers, and finding them for peers' requests. */
#ifndef SHM_CORE_MR_TABLE_H
#define SHM_CORE_MR_TABLE_H

#include "shm/core/op.h"

/* A receiver that copies from a window must then see that the sender lives, by a system call. */
#define SHM_WINDOW_SENDS_FROM (64 * KIB)

int shm_mr_table_init(struct shm_mr_table *regions);
void shm_mr_table_destroy(struct shm_mr_table *regions);

/* Describes a buffer as part of a region that peers can map, if it is. */
bool shm_mr_find_window(struct shm_domain *domain, const struct iovec *buffer,
			struct wire_rma_iov *window);

/* Gives a region a slot in the table, if peers have a use for it. */
void shm_mr_publish(struct util_mr *mr);
void shm_mr_unpublish(struct util_mr *mr);
/* For a peer that cannot see our mappings: says which file a region lies in, if any. */
void shm_mr_publish_backing(struct util_mr *mr);

void shm_mr_forget_recent(struct shm_iface *iface);

/* Finds remote ranges in our regions. Gives 0, or the positive code with which to refuse them. */
int shm_mr_resolve(struct shm_iface *iface, struct shm_rma_target *target,
		   const struct wire_rma_iov *rma_iovs, size_t count, uint64_t rights);

/* Where a range lies, if it is allowed, safe to touch, and in one uncounted buffer of the host. */
void *shm_mr_resolve_fast(struct shm_iface *iface, const struct wire_rma_iov *rma_iov,
			  uint64_t rights);

#endif
