/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/window.h"

#include "shm/os/pages.h"
#include "util/atomic.h"

#include <stdlib.h>

#define MAPPED_BETWEEN_PRUNINGS 16
/* Linux allows a process 65,530 mappings. */
#define MOST_WINDOWS 1024

struct window {
	/* Its peer's list starts with the one that has gone unused for longest. */
	struct list link;
	struct util_node node;
	struct wire_sighting seen;
	/* NULL if it could not be mapped. */
	char *start;
	struct os_mapping mapping;
	struct os_pages *pages;
};

static const struct wire_regions *level_of(struct shm_peer *peer, uint32_t level)
{
	struct seg_fault fault;

	if (!peer->regions[level] && !peer->has_no_regions)
		peer->has_no_regions =
			shm_view_open(&peer->ep->domain->fabric->views, WIRE_REGIONS_MAGIC,
				      wire_regions_id(shm_peer_port(peer)->regions_id, level),
				      wire_regions_size(level), &peer->regions[level], &fault);
	return peer->regions[level] ? peer->regions[level]->seg.mem : NULL;
}

static bool find_region(struct shm_peer *peer, uint64_t key, struct wire_sighting *seen)
{
	const struct wire_regions *table;

	for (uint32_t level = 0; level < WIRE_REGION_LEVELS && (table = level_of(peer, level));
	     level++) {
		if (wire_region_find(table, level, key, seen))
			return true;
		if (!load_acquire(&table->has_next))
			break;
	}
	return false;
}

static bool allows(const struct wire_sighting *seen, const struct wire_span *span, uint32_t access)
{
	return !(access & ~seen->access) && span->addr >= seen->base &&
	       range_fits(span->addr - seen->base, span->len, seen->len);
}

int shm_window_survey(struct shm_peer *peer, const struct wire_span *spans, size_t count,
		      uint32_t access, struct shm_reach *reach)
{
	reach->bits = 0;
	reach->mappable = count;
	reach->counted = false;
	reach->far.count = count;
	for (size_t i = 0; i < count; i++) {
		struct wire_sighting *seen = &reach->seen[i];

		if (!find_region(peer, spans[i].key, seen))
			return -FI_ENOENT;
		if (!allows(seen, &spans[i], access))
			return -FI_EACCES;
		reach->bits |= wire_region_bit(seen->slot);
		reach->mappable &= !!(seen->access & WIRE_MAPPABLE);
		reach->counted |= !!(seen->access & WIRE_COUNTED);
		reach->far.iov[i] = (struct iovec){ (void *)(uintptr_t)(seen->address +
									spans[i].addr - seen->base),
						    spans[i].len };
	}
	return 0;
}

static ALWAYS_INLINE bool enter(struct shm_peer *peer, const struct wire_sighting *seen,
				size_t count, uint64_t bits)
{
	bool open;

	atomic_store(&peer->out.at.lane->inside, peer->copy.inside | bits);
	open = !(atomic_load(&shm_peer_port(peer)->features) & WIRE_CLOSED);
	for (size_t i = 0; i < count; i++)
		open &= wire_region_still_open(&seen[i]);
	if (!open)
		shm_window_leave(peer);
	return open;
}

bool shm_window_enter(struct shm_peer *peer, const struct shm_reach *reach)
{
	return enter(peer, reach->seen, reach->far.count, reach->bits);
}

static void unmap(struct shm_peer *peer, struct window *window)
{
	if (window->start)
		os_unmap(&window->mapping);
	list_remove(&window->link);
	util_table_remove(&peer->windows_by_key, &window->node);
	free(window->pages);
	free(window);
}

static bool is_being_copied(const struct shm_peer *peer, const struct window *window)
{
	return peer->copy.inside & wire_region_bit(window->seen.slot);
}

static struct window *map_window(struct shm_peer *peer, const struct wire_sighting *seen)
{
	const struct wire_region *region = seen->region;
	struct os_backing backing = { region->device, region->inode, region->offset, "" };
	struct window *window = calloc(1, sizeof(*window));

	if (!window)
		return NULL;
	memcpy(backing.path, region->path, WIRE_PATH_MAX - 1);
	window->seen = *seen;
	window->pages = os_pages_new(seen->len);
	peer->windows_mapped++;
	/* The slot may have gone to another region while we read it. */
	if (window->pages && wire_region_still_open(seen))
		window->start = os_map_backing(&backing, seen->len, &window->mapping);
	list_append(&peer->windows, &window->link);
	util_table_insert(&peer->windows_by_key, &window->node, hash_mix(seen->key, 0));
	return window;
}

static struct window *window_for(struct shm_peer *peer, const struct wire_sighting *seen)
{
	util_table_for_hash (node, &peer->windows_by_key, hash_mix(seen->key, 0)) {
		struct window *window = owner_of(node, struct window, node);

		if (window->seen.region != seen->region ||
		    window->seen.generation != seen->generation)
			continue;
		list_move(&peer->windows, &window->link);
		return window->seen.len == seen->len ? window : NULL;
	}
	return map_window(peer, seen);
}

int shm_window_enter_mapped(struct shm_peer *peer, struct shm_reach *reach, bool writes)
{
	if (!reach->mappable)
		return -FI_ENOENT;
	/* A program that registers memory for each message would outrun the watch. */
	if (peer->windows_mapped > MAPPED_BETWEEN_PRUNINGS)
		shm_windows_prune(peer);
	if (!shm_window_enter(peer, reach))
		return -FI_ENOENT;
	reach->mapped.count = reach->far.count;
	for (size_t i = 0; i < reach->far.count; i++) {
		const struct window *window = window_for(peer, &reach->seen[i]);
		const uintptr_t offset =
			(uintptr_t)reach->far.iov[i].iov_base - reach->seen[i].address;
		const size_t len = reach->far.iov[i].iov_len;
		const int err = window && window->start ?
					os_pages_reserve(window->pages, window->start + offset, len,
							 writes) :
					-FI_ENOENT;

		if (err) {
			shm_window_leave(peer);
			return err == -FI_ENOSPC ? err : -FI_ENOENT;
		}
		reach->mapped.iov[i] = (struct iovec){ window->start + offset, len };
	}
	return 0;
}

void *shm_window_enter_known(struct shm_peer *peer, const struct wire_span *span, uint32_t access,
			     size_t element)
{
	util_table_for_hash (node, &peer->windows_by_key, hash_mix(span->key, 0)) {
		const struct window *window = owner_of(node, struct window, node);
		const struct wire_sighting *seen = &window->seen;
		const uint64_t offset = span->addr - seen->base;

		if (seen->key != span->key || !wire_region_still_open(seen))
			continue;
		if (!window->start || !allows(seen, span, access) ||
		    !util_atomic_is_lock_free(element, seen->address + offset) ||
		    shm_peer_has(peer, WIRE_COUNTS_ACCESS) ||
		    (load_relaxed(&seen->region->access) & WIRE_COUNTED) ||
		    os_pages_reserve(window->pages, window->start + offset, span->len,
				     access & WIRE_MAY_WRITE))
			return NULL;
		return enter(peer, seen, 1, wire_region_bit(seen->slot)) ? window->start + offset :
									   NULL;
	}
	return NULL;
}

void shm_windows_prune(struct shm_peer *peer)
{
	peer->windows_mapped = 0;
	list_for_each (at, &peer->windows) {
		struct window *window = owner_of(at, struct window, link);

		if ((!window->start || !wire_region_still_open(&window->seen) ||
		     peer->windows_by_key.count > MOST_WINDOWS) &&
		    !is_being_copied(peer, window))
			unmap(peer, window);
	}
}

void shm_windows_drop(struct shm_peer *peer)
{
	list_for_each (at, &peer->windows)
		unmap(peer, owner_of(at, struct window, link));
	util_table_clear(&peer->windows_by_key);
	for (size_t i = 0; i < WIRE_REGION_LEVELS && peer->regions[i]; i++) {
		shm_view_close(&peer->ep->domain->fabric->views, peer->regions[i]);
		peer->regions[i] = NULL;
	}
	peer->has_no_regions = false;
}
