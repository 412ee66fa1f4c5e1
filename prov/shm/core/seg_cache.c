/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/seg_cache.h"

#include "base/text.h"
#include "os/clock.h"
#include "shm/core/files.h"
#include "wire/mr.h"
#include "wire/port.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void shm_seg_cache_init(struct shm_seg_cache *seg_cache)
{
	pthread_mutex_init(&seg_cache->mutex, NULL);
	util_table_init(&seg_cache->table);
}

void shm_seg_cache_destroy(struct shm_seg_cache *seg_cache)
{
	util_table_clear(&seg_cache->table);
	pthread_mutex_destroy(&seg_cache->mutex);
}

static NOINLINE int map_segment(struct shm_seg_map *map, enum wire_magic magic, uint64_t id,
				struct seg_fault *fault)
{
	const bool is_port = magic == WIRE_PORT_MAGIC;
	const size_t size = is_port ? WIRE_PORT_SIZE : WIRE_MR_FILE_SIZE;
	int err = seg_attach(shm_path_of(magic, id, "").chars, size,
			     is_port ? WIRE_HEAD_SIZE : sizeof(struct wire_mr_table),
			     shm_env.has_group, &map->seg, fault);

	if (err)
		return err;
	err = os_reserve(map->seg.mem, sizeof(struct wire_port));
	if (err) {
		strcpy(fault->text, "there is no memory to map it");
	} else if (!wire_header_fits(map->seg.mem, magic, size)) {
		strcpy(fault->text, "its file is damaged or has another layout version: run one "
				    "release in every process");
		err = -EPROTO;
	} else if (!atomic_load(&((struct wire_header *)map->seg.mem)->alive)) {
		strcpy(fault->text, "it has closed");
		err = -ESTALE;
	}
	if (err)
		seg_close(&map->seg);
	return err;
}

/* A mapping whose name has gone, or is another file's, is of use only to those who have it. */
static struct shm_seg_map *find_map(struct shm_seg_cache *seg_cache, uint64_t id)
{
	struct util_node *node = util_table_find(&seg_cache->table, id, NULL);
	struct shm_seg_map *map;

	if (!node)
		return NULL;
	map = container_of(node, struct shm_seg_map, node);
	if (seg_is_held(&map->seg))
		return map;
	util_table_remove(&seg_cache->table, node);
	return NULL;
}

static int add_map(struct shm_seg_cache *seg_cache, enum wire_magic magic, uint64_t id,
		   struct shm_seg_map **result, struct seg_fault *fault)
{
	struct shm_seg_map *map = calloc(1, sizeof(*map));
	const int err = map ? map_segment(map, magic, id, fault) : -ENOMEM;

	if (!map)
		strcpy(fault->text, "out of memory");
	if (err) {
		free(map);
		return err;
	}
	map->cache = seg_cache;
	util_table_insert(&seg_cache->table, &map->node, id);
	*result = map;
	return 0;
}

int shm_seg_map_open(struct shm_seg_cache *seg_cache, enum wire_magic magic, uint64_t id,
		     struct shm_seg_map **map, struct seg_fault *fault)
{
	int err = 0;

	pthread_mutex_lock(&seg_cache->mutex);
	*map = find_map(seg_cache, id);
	if (!*map)
		err = add_map(seg_cache, magic, id, map, fault);
	if (*map)
		(*map)->users++;
	pthread_mutex_unlock(&seg_cache->mutex);
	return err;
}

void shm_seg_map_close(struct shm_seg_cache *seg_cache, struct shm_seg_map *map)
{
	pthread_mutex_lock(&seg_cache->mutex);
	if (!--map->users) {
		if (list_linked(&map->node.link))
			util_table_remove(&seg_cache->table, &map->node);
		seg_close(&map->seg);
		free(map);
	}
	pthread_mutex_unlock(&seg_cache->mutex);
}

bool shm_seg_map_is_alive(struct shm_seg_map *map, const struct os_process *self,
			  const struct os_process *owner, uint64_t max_age)
{
	_Atomic uint64_t *seen =
		&map->cache->seen_alive[owner->cookie / 2 % ARRAY_SIZE(map->cache->seen_alive)];
	const uint64_t sighting =
		owner->cookie >> 32 << 32 | (uint32_t)(os_coarse_now() / MILLISECOND);
	struct wire_header *header = map->seg.mem;
	enum seg_state state;

	/* A segment that is closed says so, and all of a process's segments die with it. */
	if (!load_acquire(&header->alive) || max_age == NEVER ||
	    sighting - load_relaxed(seen) < max_age / MILLISECOND)
		return load_acquire(&header->alive);
	state = seg_is_held(&map->seg) ? SEG_ALIVE : seg_probe(map->seg.path, &map->seg.id);
	/* Of a deleted file, or without a descriptor, the lock cannot be seen. */
	if (state == SEG_STALE || (state != SEG_ALIVE && os_process_fate(self, owner) == OS_ENDED))
		store_release(&header->alive, 0);
	else if (state == SEG_ALIVE)
		store_relaxed(seen, sighting);
	return load_acquire(&header->alive);
}
