/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/window.h"

#include "util/atomic.h"

#include <stdlib.h>

#define MAPPED_BETWEEN_PRUNINGS 16

struct window {
	struct list link;
	struct wire_sighting seen;
	/* NULL if it could not be mapped. */
	char *start;
	struct os_mapping mapping;
};

static struct wire_regions *table_of(const struct shm_peer *peer)
{
	return peer->regions->seg.mem;
}

static bool find_table(struct shm_peer *peer)
{
	struct seg_fault fault;

	if (!peer->regions && !peer->has_no_regions)
		peer->has_no_regions =
			shm_view_open(&peer->ep->domain->fabric->views, WIRE_REGIONS_MAGIC,
				      shm_peer_port(peer)->regions_id, &peer->regions, &fault);
	return peer->regions;
}

static bool allows(const struct wire_sighting *seen, const struct wire_span *span, uint32_t access)
{
	return !(access & ~seen->access) && span->addr >= seen->base &&
	       range_fits(span->addr - seen->base, span->len, seen->len);
}

int shm_window_survey(struct shm_peer *peer, const struct wire_span *spans, size_t count,
		      uint32_t access, struct shm_reach *reach)
{
	if (!find_table(peer))
		return -FI_ENOENT;
	reach->bits = 0;
	reach->mappable = true;
	reach->counted = false;
	reach->far.count = count;
	for (size_t i = 0; i < count; i++) {
		struct wire_sighting *seen = &reach->seen[i];

		if (!wire_region_find(table_of(peer), spans[i].key, seen))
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
		open &= wire_region_still_open(table_of(peer), &seen[i]);
	if (!open)
		shm_window_leave(peer);
	return open;
}

bool shm_window_enter(struct shm_peer *peer, const struct shm_reach *reach)
{
	return enter(peer, reach->seen, reach->far.count, reach->bits);
}

static struct window *map_window(struct shm_peer *peer, const struct wire_sighting *seen)
{
	const struct wire_region *region = &table_of(peer)->slots[seen->slot];
	struct os_backing backing = { region->device, region->inode, region->offset, "" };
	struct window *window = calloc(1, sizeof(*window));

	if (!window)
		return NULL;
	memcpy(backing.path, region->path, WIRE_PATH_MAX - 1);
	window->seen = *seen;
	peer->windows_mapped++;
	/* The slot may have gone to another region while we read it. */
	if (wire_region_still_open(table_of(peer), seen))
		window->start = os_map_backing(&backing, seen->len, &window->mapping);
	list_append(peer->windows.next, &window->link);
	return window;
}

static struct window *window_for(struct shm_peer *peer, const struct wire_sighting *seen)
{
	list_for_each (at, &peer->windows) {
		struct window *window = owner_of(at, struct window, link);

		if (window->seen.slot != seen->slot || window->seen.generation != seen->generation)
			continue;
		if (at != peer->windows.next)
			list_move(peer->windows.next, at);
		return window->seen.len == seen->len ? window : NULL;
	}
	return map_window(peer, seen);
}

bool shm_window_enter_mapped(struct shm_peer *peer, struct shm_reach *reach)
{
	if (!reach->mappable)
		return false;
	/* A program that registers memory for each message would outrun the watch. */
	if (peer->windows_mapped > MAPPED_BETWEEN_PRUNINGS)
		shm_windows_prune(peer);
	if (!shm_window_enter(peer, reach))
		return false;
	reach->mapped.count = reach->far.count;
	for (size_t i = 0; i < reach->far.count; i++) {
		const struct window *window = window_for(peer, &reach->seen[i]);
		const uintptr_t offset =
			(uintptr_t)reach->far.iov[i].iov_base - reach->seen[i].address;

		if (!window || !window->start) {
			shm_window_leave(peer);
			return false;
		}
		reach->mapped.iov[i] =
			(struct iovec){ window->start + offset, reach->far.iov[i].iov_len };
	}
	return true;
}

void *shm_window_enter_known(struct shm_peer *peer, const struct wire_span *span, uint32_t access,
			     size_t element)
{
	list_for_each (at, &peer->windows) {
		const struct window *window = owner_of(at, struct window, link);
		const struct wire_sighting *seen = &window->seen;
		const uint64_t offset = span->addr - seen->base;

		if (seen->key != span->key)
			continue;
		if (!window->start || !allows(seen, span, access) ||
		    !util_atomic_is_lock_free(element, seen->address + offset) ||
		    shm_peer_has(peer, WIRE_COUNTS_ACCESS) ||
		    (load_relaxed(&table_of(peer)->slots[seen->slot].access) & WIRE_COUNTED))
			return NULL;
		return enter(peer, seen, 1, wire_region_bit(seen->slot)) ? window->start + offset :
									   NULL;
	}
	return NULL;
}

static void unmap(struct window *window)
{
	if (window->start)
		os_unmap(&window->mapping);
	list_remove(&window->link);
	free(window);
}

void shm_windows_prune(struct shm_peer *peer)
{
	peer->windows_mapped = 0;
	list_for_each (at, &peer->windows) {
		struct window *window = owner_of(at, struct window, link);

		if (!wire_region_still_open(table_of(peer), &window->seen) &&
		    !(peer->copy.inside & wire_region_bit(window->seen.slot)))
			unmap(window);
	}
}

void shm_windows_drop(struct shm_peer *peer)
{
	list_for_each (at, &peer->windows)
		unmap(owner_of(at, struct window, link));
	if (peer->regions)
		shm_view_close(&peer->ep->domain->fabric->views, peer->regions);
	peer->regions = NULL;
	peer->has_no_regions = false;
}
