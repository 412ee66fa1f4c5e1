/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers' segments, each mapped once for all endpoints of a fabric. */
#ifndef SHM_CORE_SEG_CACHE_H
#define SHM_CORE_SEG_CACHE_H

#include "os/process.h"
#include "segment/segment.h"
#include "util/table.h"
#include "wire/header.h"

struct shm_seg_map {
	struct util_node node;
	struct seg seg;
	size_t users;
	struct shm_seg_cache *cache;
};

struct shm_seg_cache {
	pthread_mutex_t mutex;
	struct util_table table;
	/* Processes that were seen alive: half of a cookie, above the time in milliseconds. */
	_Atomic uint64_t seen_alive[64];
};

void shm_seg_cache_init(struct shm_seg_cache *seg_cache);
void shm_seg_cache_destroy(struct shm_seg_cache *seg_cache);

/* -ENOENT: there is no such file. -ESTALE: its process has died. */
int shm_seg_map_open(struct shm_seg_cache *seg_cache, enum wire_magic magic, uint64_t id,
		     struct shm_seg_map **map, struct seg_fault *fault);
void shm_seg_map_close(struct shm_seg_cache *seg_cache, struct shm_seg_map *map);

/* Whether a segment's owner lives. The answer may be as old as max_age. */
bool shm_seg_map_is_alive(struct shm_seg_map *map, const struct os_process *self,
			  const struct os_process *owner, uint64_t max_age);

#endif
