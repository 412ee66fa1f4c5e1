/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/table.h"

#include <stdlib.h>

#define FEWEST_BUCKETS 64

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
