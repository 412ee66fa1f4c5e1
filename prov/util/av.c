/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/av.h"

#include <stdlib.h>
#include <string.h>

void util_av_init(struct util_av *av)
{
	*av = (struct util_av){ 0 };
	util_table_init(&av->by_id);
}

void util_av_destroy(struct util_av *av)
{
	for (size_t i = 0; i < av->capacity; i++)
		free(av->entries[i]);
	free(av->entries);
	util_table_clear(&av->by_id);
}

size_t util_av_free_index(struct util_av *av)
{
	while (util_av_at(av, av->lowest_free))
		av->lowest_free++;
	return av->lowest_free;
}

struct util_av_entry *util_av_add(struct util_av *av, size_t index, uint64_t id, const char *name)
{
	struct util_av_entry **entries = util_array_cover(av->entries, &av->capacity, index);
	const size_t name_size = strlen(name) + 1;
	struct util_av_entry *entry;

	if (!entries)
		return NULL;
	av->entries = entries;
	entry = malloc(sizeof(*entry) + name_size);
	if (!entry)
		return NULL;
	*entry = (struct util_av_entry){ .index = index, .reported = index };
	memcpy(entry->name, name, name_size);
	util_table_insert(&av->by_id, &entry->node, id);
	entries[index] = entry;
	return entry;
}

void util_av_remove(struct util_av *av, struct util_av_entry *entry)
{
	av->entries[entry->index] = NULL;
	av->lowest_free = min_u64(av->lowest_free, entry->index);
	util_table_remove(&av->by_id, &entry->node);
	free(entry);
}
