/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/pool.h"

#include <stdlib.h>

/* The first line of a slab links it to the others. */
#define SLAB_SIZE (32 * KIB)

void util_pool_init(struct util_pool *pool, size_t object_size)
{
	*pool = (struct util_pool){ .object_size = round_up(object_size, CACHE_LINE) };
}

void util_pool_clear(struct util_pool *pool)
{
	while (pool->slabs) {
		struct util_pool_link *slab = pool->slabs;

		pool->slabs = slab->next;
		free(slab);
	}
	util_pool_init(pool, pool->object_size);
}

void util_pool_trim(struct util_pool *pool)
{
	if (!pool->taken && pool->slabs && pool->slabs->next)
		util_pool_clear(pool);
}

bool util_pool_grow(struct util_pool *pool)
{
	struct util_pool_link *slab = aligned_alloc(CACHE_LINE, SLAB_SIZE);

	if (!slab)
		return false;
	slab->next = pool->slabs;
	pool->slabs = slab;
	for (size_t i = (SLAB_SIZE - CACHE_LINE) / pool->object_size; i--;) {
		struct util_pool_link *object =
			(void *)((char *)slab + CACHE_LINE + i * pool->object_size);

		object->next = pool->free;
		pool->free = object;
	}
	return pool->free;
}
