/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/match.h"

#include <errno.h>
#include <stdlib.h>

#define AGE_MASK ((UINT64_C(1) << 48) - 1)
/* A cancellation passes this many before it takes the trouble to index them. */
#define FREE_CANCEL_STEPS 16
/* Building an index costs about this many walks, and a short queue is not worth one. */
#define WALKS_PER_INDEX 4
#define FREE_STEPS 64
/* As the built-in provider has it: no message that can be injected is cut. */
#define DEFAULT_MIN_MULTI_RECV 4096

static struct util_recv *recv_of(struct list *link)
{
	return container_of(link, struct util_recv, node.link);
}

static void add_by_context(struct util_recv *recv, void *posted)
{
	util_table_insert(&((struct util_posted *)posted)->by_context, &recv->by_context,
			  util_hash_of_pointer(recv->context));
}

/* -FI_ENOSPC: the receive would bring one shape too many. */
static int move_to_index(struct util_posted *posted, struct util_recv *recv)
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
		return -FI_ENOSPC;
	posted->shapes[place].shape = shape;
	posted->shapes[place].count++;
	recv->shape = place;
	recv->age = posted->next_age++ & AGE_MASK;
	list_remove(&recv->node.link);
	util_table_insert(&posted->index, &recv->node,
			  util_shape_hash(shape, recv->pattern.tag, recv->pattern.source));
	if (posted->by_context.count)
		add_by_context(recv, posted);
	return 0;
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
		indexing = indexing && !move_to_index(posted, recv_of(at));
	}
	return NULL;
}

static void visit_index(struct util_posted *posted, util_recv_visitor *visit, void *arg)
{
	for (size_t i = 0; posted->index.count && i <= posted->index.mask; i++)
		list_for_each (at, &posted->index.buckets[i])
			visit(recv_of(at), arg);
}

static void index_oldest(struct util_posted *posted)
{
	struct util_recv *recv = recv_of(posted->queue.next);

	if (!move_to_index(posted, recv) && !posted->by_context.count)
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
		if (++passed > FREE_CANCEL_STEPS)
			index_oldest(posted);
	}
	return NULL;
}

void util_posted_visit(struct util_posted *posted, util_recv_visitor *visit, void *arg)
{
	visit_index(posted, visit, arg);
	list_for_each (at, &posted->queue)
		visit(recv_of(at), arg);
}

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
static int add_place(struct util_unexpected *unexpected, struct util_index *index,
		     struct util_unexp *unexp, struct util_place **link)
{
	struct util_place *place = util_pool_take(&unexpected->places);

	if (!place) {
		drop_indexes(unexpected);
		return -ENOMEM;
	}
	*place = (struct util_place){ .unexp = unexp, .next = *link };
	*link = place;
	util_table_insert(&index->table, &place->node,
			  util_shape_hash(index->shape, unexp->message.tag, unexp->message.source));
	return 0;
}

void util_unexpected_add(struct util_unexpected *unexpected, struct util_unexp *unexp)
{
	struct util_place **link = &unexp->places;

	list_append(&unexpected->queue, &unexp->link);
	unexpected->count++;
	for (struct util_index *index = unexpected->indexes;
	     index && !add_place(unexpected, index, unexp, link); index = index->next)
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

static int build_index(struct util_unexpected *unexpected, struct util_shape shape)
{
	struct util_index *index =
		unexpected->index_count < UTIL_UNEXPECTED_INDEXES ? malloc(sizeof(*index)) : NULL;

	if (!index)
		return -ENOMEM;
	*index = (struct util_index){ unexpected->indexes, shape };
	util_table_init(&index->table);
	unexpected->indexes = index;
	unexpected->index_count++;
	unexpected->walked = 0;
	list_for_each (at, &unexpected->queue)
		if (add_place(unexpected, index, unexp_of(at), &unexp_of(at)->places))
			return -ENOMEM;
	return 0;
}

struct util_unexp *util_unexpected_find(struct util_unexpected *unexpected,
					const struct util_pattern *pattern)
{
	const struct util_shape shape = util_shape_of(pattern);

	for (const struct util_index *index = unexpected->indexes; index; index = index->next)
		if (util_shape_equals(index->shape, shape))
			return look_up(index, pattern);
	if (unexpected->walked > FREE_STEPS + WALKS_PER_INDEX * unexpected->count &&
	    !build_index(unexpected, shape))
		return look_up(unexpected->indexes, pattern);
	list_for_each (at, &unexpected->queue) {
		if (accepts(pattern, unexp_of(at)))
			return unexp_of(at);
		unexpected->walked++;
	}
	return NULL;
}

void util_match_init(struct util_match_queues *queues)
{
	*queues = (struct util_match_queues){ .min_multi_recv = DEFAULT_MIN_MULTI_RECV };
	util_pool_init(&queues->recvs, sizeof(struct util_recv));
	util_table_init(&queues->claimed);
	for (struct util_match_kind *kind = queues->kinds; kind < queues->kinds + 2; kind++) {
		kind->posted.next_age = UINT64_MAX - 16;
		list_init(&kind->posted.queue);
		util_table_init(&kind->posted.index);
		util_table_init(&kind->posted.by_context);
		list_init(&kind->unexpected.queue);
		util_pool_init(&kind->unexpected.places, sizeof(struct util_place));
	}
}

void util_match_destroy(struct util_match_queues *queues)
{
	for (size_t i = 0; i < ARRAY_SIZE(queues->kinds); i++) {
		util_table_clear(&queues->kinds[i].posted.index);
		util_table_clear(&queues->kinds[i].posted.by_context);
	}
	util_table_clear(&queues->claimed);
	util_pool_clear(&queues->recvs);
}

struct util_recv *util_match_carve(struct util_match_queues *queues, struct util_recv *buffer,
				   size_t size)
{
	struct util_recv *piece = util_pool_take(&queues->recvs);
	const size_t len = min_u64(size, buffer->len);

	*piece = (struct util_recv){
		.flags = buffer->flags & ~FI_MULTI_RECV,
		.context = buffer->context,
		.len = len,
		.iov_count = 1,
		.iov[0] = { buffer->iov[0].iov_base, len },
		.whole = buffer,
	};
	buffer->iov[0].iov_base = (void *)((uintptr_t)buffer->iov[0].iov_base + len);
	buffer->len -= len;
	if (buffer->len && buffer->len >= queues->min_multi_recv)
		buffer->holds++;
	else
		util_posted_remove(&util_match_kind(queues, buffer->flags)->posted, buffer);
	return piece;
}

bool util_match_withdraw(struct util_match_queues *queues, struct util_recv *recv,
			 struct fi_cq_tagged_entry *entry)
{
	util_posted_remove(&util_match_kind(queues, recv->flags)->posted, recv);
	if ((recv->flags & FI_MULTI_RECV) && --recv->holds)
		return false;
	*entry = (struct fi_cq_tagged_entry){
		.op_context = recv->context,
		.flags = recv->flags & (FI_MSG | FI_TAGGED | FI_RECV | FI_MULTI_RECV),
		.tag = recv->pattern.tag,
	};
	util_pool_give(&queues->recvs, recv);
	return true;
}

void util_match_claim(struct util_match_queues *queues, struct util_unexp *unexp, void *context)
{
	util_match_dequeue(queues, unexp);
	unexp->claimed = true;
	util_table_insert(&queues->claimed, &unexp->claim, util_hash_of_pointer(context));
}

void util_match_dequeue(struct util_match_queues *queues, struct util_unexp *unexp)
{
	if (unexp->claimed)
		util_table_remove(&queues->claimed, &unexp->claim);
	else
		util_unexpected_remove(&util_match_kind(queues, unexp->message.flags)->unexpected,
				       unexp);
}

struct util_unexp *util_match_claimed_by(struct util_match_queues *queues, const void *context)
{
	struct util_node *node =
		util_table_find(&queues->claimed, util_hash_of_pointer(context), NULL);

	return node ? container_of(node, struct util_unexp, claim) : NULL;
}
