/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A completion counter. The provider's calls are made with its lock held. */
#ifndef UTIL_CNTR_H
#define UTIL_CNTR_H

#include "util/wait.h"

/* Waits for a counter to reach a threshold. */
struct util_trigger {
	struct list link;
	uint64_t threshold;
	/* Called with the lock held, in the middle of whatever moved the counter. */
	void (*fire)(struct util_trigger *trigger);
};

struct util_cntr {
	struct fid_cntr fid;
	struct util_wait wait;
	_Atomic uint64_t value;
	_Atomic uint64_t errors;
	struct list triggers;
	struct abi_peer_cntr *owner;

	/* What the program last learned. An error that it has not heard of ends a wait at once. */
	uint64_t errors_seen;
	uint64_t sum_told[UTIL_ASKERS];
	struct util_domain *domain;
	_Atomic size_t users;
	/* Makes its sources forget it, when it closes with some that are not its users. */
	void (*on_close)(struct util_cntr *cntr);
};
UTIL_HAS_WAIT(struct util_cntr);

int util_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **cntr,
		   void *context);

/* Counts one completion. */
void util_cntr_count(struct util_cntr *cntr, bool failed);

/* Triggers fire by threshold, and those of one threshold in the order of their adding. */
void util_cntr_add_trigger(struct util_cntr *cntr, struct util_trigger *trigger);

#endif
