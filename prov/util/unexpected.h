/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Messages that no receive has matched yet, in order of arrival. A search walks the queue until
 * walking has cost more than an index would, and then builds one for the receive's shape.
 */
#ifndef UTIL_UNEXPECTED_H
#define UTIL_UNEXPECTED_H

#include "util/pool.h"
#include "util/posted.h"

#define UTIL_UNEXPECTED_INDEXES 64

struct util_message {
	uint64_t tag;
	uint64_t source;
	size_t size;
	uint64_t data;
	/* FI_MSG or FI_TAGGED, FI_RECV, and perhaps FI_REMOTE_CQ_DATA. */
	uint64_t flags;
};

struct util_unexp {
	struct list link;
	struct util_message message;
	bool claimed;
	union {
		/* Its place in each index, from the newest index on. */
		struct util_place *places;
		/* Once it is claimed: among those, by the context of the peek that did that. */
		struct util_node claim;
	};
};

struct util_unexpected {
	struct list queue;
	size_t count;
	size_t walked;
	/* Each holds every message. They go when the queue is empty, or memory is short. */
	struct util_index *indexes;
	size_t index_count;
	struct util_pool places;
};

void util_unexpected_init(struct util_unexpected *unexpected);
void util_unexpected_add(struct util_unexpected *unexpected, struct util_unexp *unexp);
void util_unexpected_remove(struct util_unexpected *unexpected, struct util_unexp *unexp);

/* The oldest message that a pattern accepts. */
struct util_unexp *util_unexpected_find(struct util_unexpected *unexpected,
					const struct util_pattern *pattern);

#endif
