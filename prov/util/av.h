/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The entries of an address vector, by index and by id. An address may have several entries.
 * The caller locks.
 */
#ifndef UTIL_AV_H
#define UTIL_AV_H

#include "util/abi.h"
#include "util/array.h"
#include "util/table.h"

struct util_av_entry {
	/* Its hash is the address's id. */
	struct util_node node;
	size_t index;
	/* What completions report as the source. */
	fi_addr_t reported;
	/* The provider's: whether anybody had this address when it was inserted. */
	bool was_alive;
	char name[];
};

struct util_av {
	struct util_av_entry **entries;
	size_t capacity;
	/* No index below this one is free. */
	size_t lowest_free;
	struct util_table by_id;
};

void util_av_init(struct util_av *av);
void util_av_destroy(struct util_av *av);

size_t util_av_free_index(struct util_av *av);

/* Fills a free index. NULL: out of memory. */
struct util_av_entry *util_av_add(struct util_av *av, size_t index, uint64_t id, const char *name);
void util_av_remove(struct util_av *av, struct util_av_entry *entry);

static inline struct util_av_entry *util_av_at(const struct util_av *av, size_t index)
{
	return index < av->capacity ? av->entries[index] : NULL;
}

/* The oldest entry of an id. */
static inline struct util_av_entry *util_av_find(const struct util_av *av, uint64_t id)
{
	struct util_node *node = util_table_find(&av->by_id, id, NULL);

	return node ? container_of(node, struct util_av_entry, node) : NULL;
}

#endif
