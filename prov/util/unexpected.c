/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/unexpected.h"

/* Building an index costs about this many walks, and a short queue is not worth one. */
#define WALKS_PER_INDEX 4
#define FREE_STEPS 64

static struct util_unexp *unexp_of(struct list *link)
{
	return container_of(link, struct util_unexp, link);
}

static bool accepts(const struct util_pattern *pattern, const struct util_unexp *unexp)
{
	return util_pattern_accepts(pattern, unexp->message.tag, unexp->message.source);
}

void util_unexpected_init(struct util_unexpected *unexpected)
{
	*unexpected = (struct util_unexpected){ 0 };
	list_init(&unexpected->queue);
	for (size_t i = 0; i < UTIL_UNEXPECTED_INDEXES; i++)
		util_table_init(&unexpected->indexes[i].table);
}

static void add_to_index(struct util_unexpected *unexpected, size_t i, struct util_unexp *unexp)
{
	util_table_insert(&unexpected->indexes[i].table, &unexp->nodes[i],
			  util_shape_hash(unexpected->indexes[i].shape, unexp->message.tag,
					  unexp->message.source));
}

void util_unexpected_add(struct util_unexpected *unexpected, struct util_unexp *unexp)
{
	list_append(&unexpected->queue, &unexp->link);
	unexpected->count++;
	for (size_t i = 0; i < UTIL_UNEXPECTED_INDEXES; i++)
		if (unexpected->indexes[i].table.count)
			add_to_index(unexpected, i, unexp);
}

void util_unexpected_remove(struct util_unexpected *unexpected, struct util_unexp *unexp)
{
	list_remove(&unexp->link);
	if (!--unexpected->count)
		unexpected->walked = 0;
	for (size_t i = 0; i < UTIL_UNEXPECTED_INDEXES; i++) {
		struct util_table *table = &unexpected->indexes[i].table;

		if (table->count == 1)
			util_table_clear(table);
		else if (table->count)
			util_table_remove(table, &unexp->nodes[i]);
	}
}

static struct util_unexp *look_up(struct util_unexpected *unexpected, size_t i,
				  const struct util_pattern *pattern)
{
	const uint64_t hash =
		util_shape_hash(util_shape_of(pattern), pattern->tag, pattern->source);

	unexpected->last_used = i;
	util_table_for_hash (node, &unexpected->indexes[i].table, hash)
		if (accepts(pattern, container_of(node - i, struct util_unexp, nodes)))
			return container_of(node - i, struct util_unexp, nodes);
	return NULL;
}

static size_t build_index(struct util_unexpected *unexpected, struct util_shape shape)
{
	const size_t i = (unexpected->last_used + 1) % UTIL_UNEXPECTED_INDEXES;

	util_table_clear(&unexpected->indexes[i].table);
	unexpected->indexes[i].shape = shape;
	list_for_each (at, &unexpected->queue)
		add_to_index(unexpected, i, unexp_of(at));
	unexpected->walked = 0;
	return i;
}

struct util_unexp *util_unexpected_find(struct util_unexpected *unexpected,
					const struct util_pattern *pattern)
{
	const struct util_shape shape = util_shape_of(pattern);

	for (size_t i = 0; i < UTIL_UNEXPECTED_INDEXES; i++)
		if (unexpected->indexes[i].table.count &&
		    util_shape_equals(unexpected->indexes[i].shape, shape))
			return look_up(unexpected, i, pattern);
	if (unexpected->walked > FREE_STEPS + WALKS_PER_INDEX * unexpected->count)
		return look_up(unexpected, build_index(unexpected, shape), pattern);
	list_for_each (at, &unexpected->queue) {
		if (accepts(pattern, unexp_of(at)))
			return unexp_of(at);
		unexpected->walked++;
	}
	return NULL;
}
