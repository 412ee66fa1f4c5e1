/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/container.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The first line of a slab links it to the others. */
#define SLAB_SIZE (32 * KIB)
#define SLABS_PER_CALL 32
#define FEWEST_BUCKETS 64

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

bool util_pool_trim(struct util_pool *pool, bool sets_aside)
{
	if (sets_aside && !pool->taken && !pool->surplus && pool->slabs && pool->slabs->next) {
		pool->surplus = pool->slabs;
		pool->slabs = pool->free = NULL;
	}
	free_slabs(&pool->surplus, SLABS_PER_CALL);
	return pool->surplus;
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

void util_table_init(struct util_table *table)
{
	list_init(&table->only_bucket);
	table->buckets = &table->only_bucket;
	table->mask = 0;
	table->count = 0;
}

void util_table_clear(struct util_table *table)
{
	if (table->mask)
		free(table->buckets);
	util_table_init(table);
}

void util_table_grow(struct util_table *table)
{
	const size_t size = max_u64(FEWEST_BUCKETS, 4 * (table->mask + 1));
	struct list *buckets = calloc(size, sizeof(*buckets));

	if (!buckets)
		return;
	for (size_t i = 0; i < size; i++)
		list_init(&buckets[i]);
	for (size_t i = 0; i <= table->mask; i++)
		list_for_each (at, &table->buckets[i])
			list_append(&buckets[container_of(at, struct util_node, link)->hash &
					     (size - 1)],
				    at);
	if (table->mask)
		free(table->buckets);
	table->buckets = buckets;
	table->mask = size - 1;
}
