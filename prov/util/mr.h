/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory regions, and a domain's table of those that peers may name. */
#ifndef UTIL_MR_H
#define UTIL_MR_H

#include "os/pages.h"
#include "util/cntr.h"

#define UTIL_IOV_MAX 4

struct util_mr {
	struct fid_mr fid;
	struct util_domain *domain;
	struct util_node node;
	uint64_t access;
	/* What peers call its first byte. */
	uint64_t base;
	size_t len;
	size_t iov_count;
	/* Marked, if they are device memory. */
	struct iovec iov[UTIL_IOV_MAX];
	struct util_cntr *_Atomic cntr;
	struct os_pages *_Atomic pages;

	/* The provider's: transfers that take more than one poll, and where it is published. */
	_Atomic size_t transfers;
	struct wire_mr *slot;
	/* The bits of the slots that it has had. */
	uint64_t slot_bits;
	/* Whether it has been looked for a file to lie in, and is among those that sends look at.
	 */
	bool examined;
	bool in_tree;
};

extern struct fi_ops_mr util_mr_ops;

/* The region stays valid until the provider's revoke hook has run for it. */
struct util_mr *util_mr_find(struct util_domain *domain, uint64_t key);

/* For the revoke hook: the region is not found any more. */
void util_mr_unlist(struct util_mr *mr);

/* Makes a part of the region safe to touch, or gives a negative code. */
int util_mr_reserve(struct util_mr *mr, const struct iovec *part, bool writes);

static inline bool util_mr_is_remote(const struct util_mr *mr)
{
	return mr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
}

#endif
