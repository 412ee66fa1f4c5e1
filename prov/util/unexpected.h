/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Messages that no receive has matched yet, in order of arrival. A search walks the queue until
 * walking has cost more than an index would, and then builds one for the receive's shape.
 */
#ifndef UTIL_UNEXPECTED_H
#define UTIL_UNEXPECTED_H

#include "util/pattern.h"

#define UTIL_UNEXPECTED_INDEXES 2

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
		struct util_node nodes[UTIL_UNEXPECTED_INDEXES];
		/* Once it is claimed: the context of the peek that did that. */
		void *claimant;
	};
};

struct util_unexpected {
	struct list queue;
	size_t count;
	size_t walked;
	/* An index holds every message or none. The one used last is the one to keep. */
	struct {
		struct util_shape shape;
		struct util_table table;
	} indexes[UTIL_UNEXPECTED_INDEXES];
	size_t last_used;
};

void util_unexpected_init(struct util_unexpected *unexpected);
void util_unexpected_add(struct util_unexpected *unexpected, struct util_unexp *unexp);
void util_unexpected_remove(struct util_unexpected *unexpected, struct util_unexp *unexp);

/* The oldest message that a pattern accepts. */
struct util_unexp *util_unexpected_find(struct util_unexpected *unexpected,
					const struct util_pattern *pattern);

#endif
