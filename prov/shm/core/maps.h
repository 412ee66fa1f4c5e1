/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers' segments. Each is mapped once for all endpoints of a fabric. */
#ifndef SHM_CORE_MAPS_H
#define SHM_CORE_MAPS_H

#include "shm/core/roster.h"
#include "util/container.h"

struct shm_seg_map {
	struct util_node node;
	struct seg seg;
	size_t users;
	/* That of a port's owner. */
	struct wire_life life;
	/* The port's file, if its owner shares no roster with us, and else -1. */
	int fd;
};

struct shm_seg_cache {
	pthread_mutex_t mutex;
	struct util_table table;
};

void shm_seg_cache_init(struct shm_seg_cache *seg_cache);
void shm_seg_cache_destroy(struct shm_seg_cache *seg_cache);

/*
 * Whichever segment has the name. Failing that, a living port that had it, and is mapped still.
 * -ENOENT: there is no such file. -ESTALE: its process has died.
 */
int shm_seg_map_open(struct shm_seg_cache *seg_cache, enum wire_magic magic, uint64_t id,
		     struct shm_seg_map **map, struct seg_fault *fault);
void shm_seg_map_close(struct shm_seg_cache *seg_cache, struct shm_seg_map *map);

/* Whether a port's owner lives. The answer may be as old as max_age. */
bool shm_seg_map_is_alive(struct shm_seg_map *map, uint64_t max_age);

#endif
