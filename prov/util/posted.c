/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/posted.h"

#define AGE_MASK ((UINT64_C(1) << 48) - 1)
/* A cancellation passes this many before it takes the trouble to index them. */
#define FREE_STEPS 16

static struct util_recv *recv_of(struct list *link)
{
	return container_of(link, struct util_recv, node.link);
}

void util_posted_init(struct util_posted *posted)
{
	*posted = (struct util_posted){ .next_age = UINT64_MAX - 16 };
	list_init(&posted->queue);
	util_table_init(&posted->index);
	util_table_init(&posted->by_context);
}

void util_posted_destroy(struct util_posted *posted)
{
	util_table_clear(&posted->index);
	util_table_clear(&posted->by_context);
}

static bool add_by_context(struct util_recv *recv, void *posted)
{
	util_table_insert(&((struct util_posted *)posted)->by_context, &recv->by_context,
			  util_hash_of_pointer(recv->context));
	return false;
}

/* False if the receive would bring one shape too many. */
static bool move_to_index(struct util_posted *posted, struct util_recv *recv)
{
	const struct util_shape shape = util_shape_of(&recv->pattern);
	int8_t place = -1;

	for (int8_t i = 0; i < UTIL_POSTED_SHAPES; i++) {
		if (util_shape_equals(posted->shapes[i].shape, shape)) {
			place = i;
			break;
		}
		if (place < 0 && !posted->shapes[i].count)
			place = i;
	}
	if (place < 0)
		return false;
	posted->shapes[place].shape = shape;
	posted->shapes[place].count++;
	recv->shape = place;
	recv->age = posted->next_age++ & AGE_MASK;
	list_remove(&recv->node.link);
	util_table_insert(&posted->index, &recv->node,
			  util_shape_hash(shape, recv->pattern.tag, recv->pattern.source));
	if (posted->by_context.count)
		add_by_context(recv, posted);
	return true;
}

static struct util_recv *search_index(const struct util_posted *posted, uint64_t tag,
				      uint64_t source)
{
	struct util_recv *oldest = NULL;

	for (size_t i = 0, seen = 0; seen < posted->index.count;
	     seen += posted->shapes[i++].count) {
		if (!posted->shapes[i].count)
			continue;
		const uint64_t hash = util_shape_hash(posted->shapes[i].shape, tag, source);

		util_table_for_hash (node, &posted->index, hash) {
			struct util_recv *recv = recv_of(&node->link);

			if (!util_pattern_accepts(&recv->pattern, tag, source))
				continue;
			if (!oldest ||
			    (((uint64_t)recv->age - oldest->age) & AGE_MASK) > AGE_MASK / 2)
				oldest = recv;
			break;
		}
	}
	return oldest;
}

struct util_recv *util_posted_search(struct util_posted *posted, uint64_t tag, uint64_t source)
{
	struct util_recv *found = search_index(posted, tag, source);
	bool indexing = true;

	if (found)
		return found;
	list_for_each (at, &posted->queue) {
		if (util_pattern_accepts(&recv_of(at)->pattern, tag, source))
			return recv_of(at);
		indexing = indexing && move_to_index(posted, recv_of(at));
	}
	return NULL;
}

static bool visit_index(struct util_posted *posted, bool (*visit)(struct util_recv *, void *),
			void *arg)
{
	for (size_t i = 0; posted->index.count && i <= posted->index.mask; i++)
		list_for_each (at, &posted->index.buckets[i])
			if (visit(recv_of(at), arg))
				return true;
	return false;
}

static void index_oldest(struct util_posted *posted)
{
	struct util_recv *recv = recv_of(posted->queue.next);

	if (move_to_index(posted, recv) && !posted->by_context.count)
		add_by_context(recv, posted);
}

struct util_recv *util_posted_find_context(struct util_posted *posted, const void *context)
{
	struct util_node *node;
	size_t passed = 0;

	if (!posted->by_context.count)
		visit_index(posted, add_by_context, posted);
	node = util_table_find(&posted->by_context, util_hash_of_pointer(context), NULL);
	if (node)
		return container_of(node, struct util_recv, by_context);
	list_for_each (at, &posted->queue) {
		if (recv_of(at)->context == context)
			return recv_of(at);
		if (++passed > FREE_STEPS)
			index_oldest(posted);
	}
	return NULL;
}

bool util_posted_visit(struct util_posted *posted, bool (*visit)(struct util_recv *, void *),
		       void *arg)
{
	if (visit_index(posted, visit, arg))
		return true;
	list_for_each (at, &posted->queue)
		if (visit(recv_of(at), arg))
			return true;
	return false;
}
