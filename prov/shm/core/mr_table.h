/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The owner's side of registered memory: publishing regions to peers, and taking them back. */
#ifndef SHM_CORE_MR_TABLE_H
#define SHM_CORE_MR_TABLE_H

#include "shm/core/files.h"
#include "util/mr.h"
#include "wire/mr.h"
#include "wire/record.h"

/* A receiver that copies from a window must then see that the sender lives, by a system call. */
#define SHM_WINDOW_SENDS_FROM (64 * KIB)

/* Under the domain's mr_mutex. */
struct shm_mr_table {
	uint64_t id;
	/* The first is created with the first region that peers can use. */
	struct shm_file levels[WIRE_MR_LEVELS];
	struct list mappable;
	_Atomic bool any_mappable;
};

struct shm_domain;
struct shm_ep;

extern const struct util_mr_hooks shm_mr_hooks;

int shm_mr_table_init(struct shm_mr_table *regions);
void shm_mr_table_destroy(struct shm_mr_table *regions);

/* Describes a buffer as part of a region that peers can map, if it is. */
bool shm_mr_find_window(struct shm_domain *domain, const struct iovec *buffer,
			struct wire_rma_iov *window);

/* Whether a living peer is inside any of these regions (wire_mr_bit) through an endpoint. */
bool shm_mr_is_in_use(struct shm_ep *ep, uint64_t bits);

#endif
