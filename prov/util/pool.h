/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory for many small things: pools of objects of one size, and arrays that grow. */
#ifndef UTIL_POOL_H
#define UTIL_POOL_H

#include "base/compiler.h"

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

/* Sets aside what a burst left behind, once none of it is in use; and frees some of that. */
void util_pool_trim(struct util_pool *pool);
void util_pool_free_surplus(struct util_pool *pool);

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

#endif
