/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/unexpected.h"

#include <stdlib.h>

/* Building an index costs about this many walks, and a short queue is not worth one. */
#define WALKS_PER_INDEX 4
#define FREE_STEPS 64

struct util_index {
	struct util_index *next;
	struct util_shape shape;
	struct util_table table;
};

struct util_place {
	struct util_node node;
	struct util_unexp *unexp;
	struct util_place *next;
};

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
	util_pool_init(&unexpected->places, sizeof(struct util_place));
}

static void drop_indexes(struct util_unexpected *unexpected)
{
	while (unexpected->indexes) {
		struct util_index *index = unexpected->indexes;

		unexpected->indexes = index->next;
		util_table_clear(&index->table);
		free(index);
	}
	util_pool_clear(&unexpected->places);
	unexpected->index_count = 0;
	unexpected->walked = 0;
}

/* Puts a message in an index, and its place there at this link of its chain. */
static bool add_place(struct util_unexpected *unexpected, struct util_index *index,
		      struct util_unexp *unexp, struct util_place **link)
{
	struct util_place *place = util_pool_take(&unexpected->places);

	if (!place) {
		drop_indexes(unexpected);
		return false;
	}
	*place = (struct util_place){ .unexp = unexp, .next = *link };
	*link = place;
	util_table_insert(&index->table, &place->node,
			  util_shape_hash(index->shape, unexp->message.tag, unexp->message.source));
	return true;
}

void util_unexpected_add(struct util_unexpected *unexpected, struct util_unexp *unexp)
{
	struct util_place **link = &unexp->places;

	list_append(&unexpected->queue, &unexp->link);
	unexpected->count++;
	for (struct util_index *index = unexpected->indexes;
	     index && add_place(unexpected, index, unexp, link); index = index->next)
		link = &(*link)->next;
}

void util_unexpected_remove(struct util_unexpected *unexpected, struct util_unexp *unexp)
{
	list_remove(&unexp->link);
	for (struct util_index *index = unexpected->indexes; index; index = index->next) {
		struct util_place *place = unexp->places;

		unexp->places = place->next;
		util_table_remove(&index->table, &place->node);
		util_pool_give(&unexpected->places, place);
	}
	if (!--unexpected->count && (unexpected->walked || unexpected->indexes))
		drop_indexes(unexpected);
}

static struct util_unexp *look_up(const struct util_index *index,
				  const struct util_pattern *pattern)
{
	const uint64_t hash = util_shape_hash(index->shape, pattern->tag, pattern->source);

	util_table_for_hash (node, &index->table, hash)
		if (accepts(pattern, container_of(node, struct util_place, node)->unexp))
			return container_of(node, struct util_place, node)->unexp;
	return NULL;
}

static bool build_index(struct util_unexpected *unexpected, struct util_shape shape)
{
	struct util_index *index =
		unexpected->index_count < UTIL_UNEXPECTED_INDEXES ? malloc(sizeof(*index)) : NULL;

	if (!index)
		return false;
	*index = (struct util_index){ unexpected->indexes, shape };
	util_table_init(&index->table);
	unexpected->indexes = index;
	unexpected->index_count++;
	unexpected->walked = 0;
	list_for_each (at, &unexpected->queue)
		if (!add_place(unexpected, index, unexp_of(at), &unexp_of(at)->places))
			return false;
	return true;
}

struct util_unexp *util_unexpected_find(struct util_unexpected *unexpected,
					const struct util_pattern *pattern)
{
	const struct util_shape shape = util_shape_of(pattern);

	for (const struct util_index *index = unexpected->indexes; index; index = index->next)
		if (util_shape_equals(index->shape, shape))
			return look_up(index, pattern);
	if (unexpected->walked > FREE_STEPS + WALKS_PER_INDEX * unexpected->count &&
	    build_index(unexpected, shape))
		return look_up(unexpected->indexes, pattern);
	list_for_each (at, &unexpected->queue) {
		if (accepts(pattern, unexp_of(at)))
			return unexp_of(at);
		unexpected->walked++;
	}
	return NULL;
}
