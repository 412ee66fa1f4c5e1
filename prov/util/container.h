/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What holds many small things: pools of objects of one size, arrays that grow, and hash tables. */
#ifndef UTIL_CONTAINER_H
#define UTIL_CONTAINER_H

#include "base/list.h"

struct util_pool_link {
	struct util_pool_link *next;
};

/* Objects are recycled through a free list, so that a message costs no allocation. */
struct util_pool {
	struct util_pool_link *free;
	size_t taken;
	size_t object_size;
	struct util_pool_link *slabs;
	struct util_pool_link *surplus;
};

void util_pool_init(struct util_pool *pool, size_t object_size);

/* Frees every object. The pool can be used again. */
void util_pool_clear(struct util_pool *pool);

/* Frees some of what a burst left behind, once that is idle and set aside. True if more is left. */
bool util_pool_trim(struct util_pool *pool, bool sets_aside);

int util_pool_grow(struct util_pool *pool);

/* After 0, the next util_pool_take() cannot fail. */
static inline int util_pool_reserve(struct util_pool *pool)
{
	return likely(pool->free) ? 0 : util_pool_grow(pool);
}

static inline void *util_pool_take(struct util_pool *pool)
{
	struct util_pool_link *object;

	if (util_pool_reserve(pool))
		return NULL;
	object = pool->free;
	pool->free = object->next;
	pool->taken++;
	return object;
}

static inline void util_pool_give(struct util_pool *pool, void *object)
{
	struct util_pool_link *link = object;

	ASSERT(pool->taken);
	link->next = pool->free;
	pool->free = link;
	pool->taken--;
}

/* Makes an array long enough for an index, with zeros in what is new. NULL: out of memory. */
void *util_array_cover(void *array, size_t element, size_t *capacity, size_t index);

/*
 * An intrusive hash table. Nodes of one hash stay in the order of their insertion. An insertion
 * cannot fail: without memory to grow, the table gets slower.
 */
struct util_node {
	struct list link;
	uint64_t hash;
};

struct util_table {
	struct list *buckets;
	size_t mask;
	size_t count;
	struct list only_bucket;
};

void util_table_init(struct util_table *table);

/* Forgets every node and frees the buckets. The table can be used again. */
void util_table_clear(struct util_table *table);

void util_table_grow(struct util_table *table);

static inline struct list *util_table_bucket(const struct util_table *table, uint64_t hash)
{
	return &table->buckets[hash & table->mask];
}

static inline void util_table_insert(struct util_table *table, struct util_node *node,
				     uint64_t hash)
{
	if (unlikely(table->count > table->mask + 3))
		util_table_grow(table);
	node->hash = hash;
	list_append(util_table_bucket(table, hash), &node->link);
	table->count++;
}

static inline void util_table_remove(struct util_table *table, struct util_node *node)
{
	list_remove(&node->link);
	table->count--;
}

/* No two addresses have one hash, so a node of this hash needs no further look. */
static inline uint64_t util_hash_of_pointer(const void *pointer)
{
	const uint64_t product = (uintptr_t)pointer * UINT64_C(0x9e3779b97f4a7c15);

	return product ^ product >> 32;
}

/* The next node of a hash after the one given, or the first after NULL. */
static inline struct util_node *util_table_find(const struct util_table *table, uint64_t hash,
						const struct util_node *after)
{
	const struct list *bucket = util_table_bucket(table, hash);

	for (struct list *at = after ? after->link.next : bucket->next; at != bucket; at = at->next)
		if (container_of(at, struct util_node, link)->hash == hash)
			return container_of(at, struct util_node, link);
	return NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name. */
#define util_table_for_hash(node, table, hash)                                  \
	for (struct util_node *node = util_table_find(table, hash, NULL); node; \
	     (node) = util_table_find(table, hash, node))
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
