/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a receive asks of a message. */
#ifndef UTIL_PATTERN_H
#define UTIL_PATTERN_H

#include "base/hash.h"
#include "util/table.h"

/* A source is the id of an address, so it is the same whether or not that is in an AV yet. */
#define UTIL_ANY_SOURCE 0

struct util_pattern {
	uint64_t tag;
	uint64_t ignore;
	uint64_t source;
};

static inline bool util_pattern_accepts(const struct util_pattern *pattern, uint64_t tag,
					uint64_t source)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (pattern->source == source || pattern->source == UTIL_ANY_SOURCE);
}

/*
 * The parts of a message that a pattern looks at. A pattern and a message that it accepts have
 * the same hash under the pattern's shape, wildcards or not, and a program uses few shapes.
 */
struct util_shape {
	uint64_t ignore;
	bool directed;
};

static inline struct util_shape util_shape_of(const struct util_pattern *pattern)
{
	return (struct util_shape){ pattern->ignore, pattern->source != UTIL_ANY_SOURCE };
}

static inline bool util_shape_equals(struct util_shape a, struct util_shape b)
{
	return a.ignore == b.ignore && a.directed == b.directed;
}

static inline uint64_t util_shape_hash(struct util_shape shape, uint64_t tag, uint64_t source)
{
	return hash_mix(tag & ~shape.ignore, shape.directed ? source : 0);
}

#endif
