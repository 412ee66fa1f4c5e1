/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/maps.h"

#include "os/wake.h"
#include "wire/mr.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The head, and the page through which the rest is reached. */
#define MAPPINGS_PER_MAP 2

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

/* Takes hold of something that will show whether a port's owner lives, whatever becomes of names.
 */
static void watch_owner(struct shm_seg_map *map)
{
	map->life = ((const struct wire_port *)map->seg.mem)->owner.life;
	if (map->life.roster && shm_roster_enter(map->life.roster).roster == map->life.roster)
		return;
	map->fd = seg_reopen(&map->seg, O_RDONLY);
	if (map->fd >= 0 && !os_can_spare(map->fd)) {
		close(map->fd);
		map->fd = -1;
	}
}

/* SEG_UNKNOWN without a descriptor, or if the program has closed it. */
static enum seg_state probe_file(const struct shm_seg_map *map)
{
	return map->fd < 0 ? SEG_UNKNOWN : seg_creator_probe(map->fd, &map->seg.id);
}

static NOINLINE int map_segment(struct shm_seg_map *map, enum wire_magic magic, uint64_t id,
				struct seg_fault *fault)
{
	const bool is_port = magic == WIRE_PORT_MAGIC;
	int err = seg_attach(shm_path_of(magic, id, "").chars,
			     is_port ? WIRE_HEAD_SIZE : sizeof(struct wire_mr_table),
			     shm_env.has_group, &map->seg, fault);

	if (err)
		return err;
	err = os_reserve(map->seg.mem, sizeof(struct wire_port));
	if (err) {
		strcpy(fault->text, "there is no memory to map it");
	} else if (!wire_header_fits(map->seg.mem, magic, map->seg.size)) {
		strcpy(fault->text, "its file is damaged or has another layout version: run one "
				    "release in every process");
		err = -EPROTO;
	} else if (!atomic_load(&((struct wire_header *)map->seg.mem)->alive)) {
		strcpy(fault->text, "it has closed");
		err = -ESTALE;
	}
	map->fd = -1;
	if (err)
		seg_close(&map->seg);
	else if (is_port)
		watch_owner(map);
	return err;
}

static int add_map(struct shm_seg_cache *seg_cache, enum wire_magic magic, uint64_t id,
		   struct shm_seg_map **result, struct seg_fault *fault)
{
	struct shm_seg_map *map;
	int err = shm_mappings_take(MAPPINGS_PER_MAP, fault);

	if (err)
		return err;
	map = calloc(1, sizeof(*map));
	err = map ? map_segment(map, magic, id, fault) : -ENOMEM;
	if (!map)
		strcpy(fault->text, "out of memory");
	if (err) {
		shm_mappings_count(-MAPPINGS_PER_MAP);
		free(map);
		return err;
	}
	util_table_insert(&seg_cache->table, &map->node, id);
	*result = map;
	return 0;
}

int shm_seg_map_open(struct shm_seg_cache *seg_cache, enum wire_magic magic, uint64_t id,
		     struct shm_seg_map **map, struct seg_fault *fault)
{
	OS_UNCANCELLED;
	int err = 0;

	pthread_mutex_lock(&seg_cache->mutex);
	struct util_node *node = util_table_find(&seg_cache->table, id, NULL);
	struct shm_seg_map *known = node ? container_of(node, struct shm_seg_map, node) : NULL;

	*map = known;
	if (!known || seg_probe(known->seg.path, &known->seg.id) != SEG_ALIVE)
		err = add_map(seg_cache, magic, id, map, fault);
	if (*map != known && known)
		util_table_remove(&seg_cache->table, node);
	else if (err && known && magic == WIRE_PORT_MAGIC && shm_seg_map_is_alive(known, 0))
		err = 0;
	if (err)
		*map = NULL;
	else
		(*map)->users++;
	pthread_mutex_unlock(&seg_cache->mutex);
	return err;
}

void shm_seg_map_close(struct shm_seg_cache *seg_cache, struct shm_seg_map *map)
{
	OS_UNCANCELLED;

	pthread_mutex_lock(&seg_cache->mutex);
	if (!--map->users) {
		if (list_linked(&map->node.link))
			util_table_remove(&seg_cache->table, &map->node);
		if (probe_file(map) != SEG_UNKNOWN)
			close(map->fd);
		seg_close(&map->seg);
		shm_mappings_count(-MAPPINGS_PER_MAP);
		free(map);
	}
	pthread_mutex_unlock(&seg_cache->mutex);
}

bool shm_seg_map_is_alive(struct shm_seg_map *map, uint64_t max_age)
{
	struct wire_port *port = map->seg.mem;
	const uint64_t now = os_coarse_now();

	if (!load_acquire(&port->header.alive) ||
	    now - load_relaxed(&port->seen_alive_at) < max_age)
		return load_acquire(&port->header.alive);

	enum seg_state state = shm_roster_probe(&map->life);

	if (state == SEG_UNKNOWN)
		state = probe_file(map);
	if (state == SEG_UNKNOWN)
		state = shm_port_probe(map->node.hash);
	/* A missing name is no proof, so others are not told. */
	if (state == SEG_ABSENT)
		return false;
	if (state != SEG_STALE) {
		store_relaxed(&port->seen_alive_at, now);
		return true;
	}
	store_release(&port->header.alive, 0);
	/* This removes its file. */
	shm_port_probe(map->node.hash);
	return false;
}
