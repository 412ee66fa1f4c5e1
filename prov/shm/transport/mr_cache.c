/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/mr_cache.h"

#include "util/atomic.h"

#include <errno.h>
#include <stdlib.h>

#define MAPPED_BETWEEN_PRUNINGS 16
/* Linux allows a process 65,530 mappings. */
#define MOST_WINDOWS 1024

struct window {
	/* Its peer's list starts with the one that has gone unused for longest. */
	struct list link;
	struct util_node node;
	struct wire_mr_snapshot snapshot;
	/* NULL if it could not be mapped. */
	char *start;
	struct os_mapping mapping;
	struct os_pages *pages;
};

static struct wire_mr_table *level_of(struct shm_peer *peer, uint32_t level)
{
	struct seg_fault fault;

	if (!peer->mr_cache.tables[level] && !peer->mr_cache.has_no_table)
		peer->mr_cache.has_no_table = shm_seg_map_open(
			&peer->iface->domain->fabric->seg_cache, WIRE_MR_MAGIC,
			wire_mr_table_id(shm_peer_port(peer)->mr_table_id, level),
			wire_mr_table_size(level), &peer->mr_cache.tables[level], &fault);
	return peer->mr_cache.tables[level] ? peer->mr_cache.tables[level]->seg.mem : NULL;
}

static bool find_region(struct shm_peer *peer, uint64_t key, struct wire_mr_snapshot *snapshot)
{
	struct wire_mr_table *table;

	for (uint32_t level = 0; level < WIRE_MR_LEVELS && (table = level_of(peer, level));
	     level++) {
		if (wire_mr_find(table, level, key, snapshot))
			return true;
		if (!load_acquire(&table->has_next))
			break;
	}
	return false;
}

static bool allows(const struct wire_mr_snapshot *snapshot, const struct wire_rma_iov *rma_iov,
		   uint32_t access)
{
	return !(access & ~snapshot->access) && rma_iov->addr >= snapshot->base &&
	       range_fits(rma_iov->addr - snapshot->base, rma_iov->len, snapshot->len);
}

int shm_mr_look_up(struct shm_peer *peer, const struct wire_rma_iov *rma_iovs, size_t count,
		   uint32_t access, struct shm_remote_iov *remote)
{
	/* Only an RTS asks for no access, and its sender is sure to have a table. */
	peer->mr_cache.has_no_table &= !!access;
	remote->bits = 0;
	remote->mappable = count;
	remote->counted = remote->device = false;
	remote->far.count = count;
	for (size_t i = 0; i < count; i++) {
		struct wire_mr_snapshot *snapshot = &remote->snapshot[i];

		if (!find_region(peer, rma_iovs[i].key, snapshot))
			return -FI_ENOENT;
		if (!allows(snapshot, &rma_iovs[i], access))
			return -FI_EACCES;
		remote->bits |= wire_mr_bit(snapshot->slot);
		remote->mappable &= !!(snapshot->access & WIRE_MAPPABLE);
		remote->counted |= !!(snapshot->access & WIRE_COUNTED);
		remote->device |= !!(snapshot->access & WIRE_DEVICE);
		remote->far.iov[i] = (struct iovec){
			(void *)(uintptr_t)(snapshot->address + rma_iovs[i].addr - snapshot->base),
			rma_iovs[i].len
		};
		if (!(snapshot->access & (WIRE_MAPPABLE | WIRE_DEVICE)))
			peer->mr_cache.plain = *snapshot;
	}
	return 0;
}

bool shm_mr_is_known_plain(const struct shm_peer *peer, const struct wire_rma_iov *rma_iov,
			   uint32_t access)
{
	const struct wire_mr_snapshot *plain = &peer->mr_cache.plain;

	return plain->key == rma_iov->key && allows(plain, rma_iov, access) &&
	       wire_mr_still_open(plain);
}

static ALWAYS_INLINE bool acquire(struct shm_peer *peer, const struct wire_mr_snapshot *snapshot,
				  size_t count, uint64_t bits)
{
	bool open;

	atomic_store(&shm_tx_lane(peer)->mr_refs, peer->cma.copy.mr_refs | bits);
	open = !(atomic_load(&shm_peer_port(peer)->features) & WIRE_CLOSED);
	for (size_t i = 0; i < count; i++)
		open &= wire_mr_still_open(&snapshot[i]);
	if (!open)
		shm_mr_release(peer);
	return open;
}

bool shm_mr_acquire(struct shm_peer *peer, const struct shm_remote_iov *remote)
{
	return acquire(peer, remote->snapshot, remote->far.count, remote->bits);
}

static void unmap(struct shm_peer *peer, struct window *window)
{
	if (window->start)
		os_unmap(&window->mapping);
	list_remove(&window->link);
	util_table_remove(&peer->mr_cache.by_key, &window->node);
	free(window->pages);
	free(window);
}

static bool is_being_copied(const struct shm_peer *peer, const struct window *window)
{
	return peer->cma.copy.mr_refs & wire_mr_bit(window->snapshot.slot);
}

/* The peer's own mappings say which file it is, so the peer need not be asked. */
static int find_backing(struct shm_peer *peer, const struct wire_mr_snapshot *snapshot,
			struct os_backing *backing)
{
	const struct os_process *owner = &peer->session.process;
	const struct os_process *self = &peer->iface->domain->fabric->self;
	int err = -EACCES;

	if (snapshot->access & WIRE_HAS_BACKING) {
		*backing = snapshot->region->backing;
		backing->path[sizeof(backing->path) - 1] = '\0';
		return 0;
	}
	if (owner->pid_namespace == self->pid_namespace)
		err = os_find_backing(owner->pid, snapshot->address, snapshot->len, backing);
	/* The pid may have been another's by then. */
	if (!err && !shm_seg_map_is_alive(peer->session.map, self, owner, 0))
		return -EACCES;
	return err;
}

static COLD struct window *map_window(struct shm_peer *peer,
				      const struct wire_mr_snapshot *snapshot)
{
	struct os_backing backing;
	const int err = find_backing(peer, snapshot, &backing);
	struct window *window = err == -ENOENT ? NULL : calloc(1, sizeof(*window));

	if (err == -ENOENT)
		store_relaxed(&snapshot->region->without_backing, snapshot->generation);
	if (!window)
		return NULL;
	window->snapshot = *snapshot;
	window->pages = os_pages_new(snapshot->len);
	peer->mr_cache.newly_mapped++;
	/* The slot may have gone to another region while we read it. */
	if (!err && window->pages && wire_mr_still_open(snapshot))
		window->start =
			os_map_backing(&backing, snapshot->len,
				       shm_env.has_group ? &shm_env.group : NULL, &window->mapping);
	list_append(&peer->mr_cache.windows, &window->link);
	util_table_insert(&peer->mr_cache.by_key, &window->node, hash_mix(snapshot->key, 0));
	return window;
}

static struct window *window_for(struct shm_peer *peer, const struct wire_mr_snapshot *snapshot)
{
	util_table_for_hash (node, &peer->mr_cache.by_key, hash_mix(snapshot->key, 0)) {
		struct window *window = container_of(node, struct window, node);

		if (window->snapshot.region != snapshot->region ||
		    window->snapshot.generation != snapshot->generation)
			continue;
		if (!window->start && window->snapshot.access != snapshot->access) {
			unmap(peer, window);
			break;
		}
		list_move(&peer->mr_cache.windows, &window->link);
		return window->snapshot.len == snapshot->len ? window : NULL;
	}
	return map_window(peer, snapshot);
}

void shm_mr_cache_prune(struct shm_peer *peer)
{
	peer->mr_cache.newly_mapped = 0;
	peer->mr_cache.has_no_table = false;
	list_for_each (at, &peer->mr_cache.windows) {
		struct window *window = container_of(at, struct window, link);

		if ((!window->start || !wire_mr_still_open(&window->snapshot) ||
		     peer->mr_cache.by_key.count > MOST_WINDOWS) &&
		    !is_being_copied(peer, window))
			unmap(peer, window);
	}
}

int shm_window_acquire(struct shm_peer *peer, struct shm_remote_iov *remote, bool writes)
{
	if (!remote->mappable)
		return -FI_ENOENT;
	/* A program that registers memory for each message would outrun the scan. */
	if (peer->mr_cache.newly_mapped > MAPPED_BETWEEN_PRUNINGS)
		shm_mr_cache_prune(peer);
	if (!shm_mr_acquire(peer, remote))
		return -FI_ENOENT;
	remote->mapped.count = remote->far.count;
	for (size_t i = 0; i < remote->far.count; i++) {
		const struct window *window = window_for(peer, &remote->snapshot[i]);
		const uintptr_t offset =
			(uintptr_t)remote->far.iov[i].iov_base - remote->snapshot[i].address;
		const size_t len = remote->far.iov[i].iov_len;
		int err = window ? -FI_EACCES : -FI_ENOENT;

		if (window && window->start)
			err = os_pages_reserve(window->pages, window->start + offset, len, writes);
		if (err) {
			shm_mr_release(peer);
			return err;
		}
		remote->mapped.iov[i] = (struct iovec){ window->start + offset, len };
	}
	return 0;
}

static struct window *find_window(struct shm_peer *peer, uint64_t key)
{
	util_table_for_hash (node, &peer->mr_cache.by_key, hash_mix(key, 0)) {
		struct window *window = container_of(node, struct window, node);

		if (window->snapshot.key == key && wire_mr_still_open(&window->snapshot)) {
			list_move(&peer->mr_cache.windows, &window->link);
			return window;
		}
	}
	return NULL;
}

void *shm_window_acquire_fast(struct shm_peer *peer, const struct wire_rma_iov *rma_iov,
			      uint32_t access, size_t element)
{
	const struct window *window =
		container_of(peer->mr_cache.windows.prev, struct window, link);

	if (unlikely(window->snapshot.key != rma_iov->key ||
		     !wire_mr_still_open(&window->snapshot)))
		window = find_window(peer, rma_iov->key);
	if (!window)
		return NULL;

	const struct wire_mr_snapshot *snapshot = &window->snapshot;
	const uint64_t offset = rma_iov->addr - snapshot->base;

	if (!window->start || !allows(snapshot, rma_iov, access) ||
	    !util_atomic_is_lock_free(element, snapshot->address + offset) ||
	    shm_peer_has(peer, WIRE_COUNTS_RMA) ||
	    (load_relaxed(&snapshot->region->access) & WIRE_COUNTED) ||
	    os_pages_reserve(window->pages, window->start + offset, rma_iov->len,
			     access & WIRE_MAY_WRITE))
		return NULL;
	return acquire(peer, snapshot, 1, wire_mr_bit(snapshot->slot)) ? window->start + offset :
									 NULL;
}

void shm_mr_cache_reset(struct shm_peer *peer)
{
	list_for_each (at, &peer->mr_cache.windows)
		unmap(peer, container_of(at, struct window, link));
	util_table_clear(&peer->mr_cache.by_key);
	peer->mr_cache.plain = (struct wire_mr_snapshot){ 0 };
	for (size_t i = 0; i < WIRE_MR_LEVELS && peer->mr_cache.tables[i]; i++) {
		shm_seg_map_close(&peer->iface->domain->fabric->seg_cache,
				  peer->mr_cache.tables[i]);
		peer->mr_cache.tables[i] = NULL;
	}
	peer->mr_cache.has_no_table = false;
}

void shm_mr_cache_init(struct shm_peer *peer)
{
	list_init(&peer->mr_cache.windows);
	util_table_init(&peer->mr_cache.by_key);
}
