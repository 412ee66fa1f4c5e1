/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The first line of a slab links it to the others. */
#define SLAB_SIZE (32 * KIB)
#define SLABS_PER_CALL 32

void util_pool_init(struct util_pool *pool, size_t object_size)
{
	*pool = (struct util_pool){ .object_size = round_up(object_size, CACHE_LINE) };
}

static void free_slabs(struct util_pool_link **list, size_t most)
{
	while (*list && most--) {
		struct util_pool_link *slab = *list;

		*list = slab->next;
		free(slab);
	}
}

void util_pool_clear(struct util_pool *pool)
{
	free_slabs(&pool->slabs, SIZE_MAX);
	free_slabs(&pool->surplus, SIZE_MAX);
	util_pool_init(pool, pool->object_size);
}

void util_pool_trim(struct util_pool *pool)
{
	if (!pool->taken && !pool->surplus && pool->slabs && pool->slabs->next) {
		pool->surplus = pool->slabs;
		pool->slabs = pool->free = NULL;
	}
}

void util_pool_free_surplus(struct util_pool *pool)
{
	free_slabs(&pool->surplus, SLABS_PER_CALL);
}

int util_pool_grow(struct util_pool *pool)
{
	struct util_pool_link *slab = aligned_alloc(CACHE_LINE, SLAB_SIZE);

	if (!slab)
		return -ENOMEM;
	slab->next = pool->slabs;
	pool->slabs = slab;
	for (size_t i = (SLAB_SIZE - CACHE_LINE) / pool->object_size; i--;) {
		struct util_pool_link *object =
			(void *)((char *)slab + CACHE_LINE + i * pool->object_size);

		object->next = pool->free;
		pool->free = object;
	}
	return 0;
}

void *util_array_cover(void *array, size_t element, size_t *capacity, size_t index)
{
	const size_t wanted = max_u64(index + 1, 2 * *capacity);
	char *longer;

	if (index < *capacity)
		return array;
	longer = reallocarray(array, wanted, element);
	if (!longer)
		return NULL;
	memset(longer + *capacity * element, 0, (wanted - *capacity) * element);
	*capacity = wanted;
	return longer;
}
