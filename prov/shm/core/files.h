/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider's segments, both this process's and its peers', and their directory. */
#ifndef SHM_CORE_FILES_H
#define SHM_CORE_FILES_H

#include "base/list.h"
#include "os/process.h"
#include "segment/segment.h"
#include "shm/core/env.h"
#include "util/container.h"
#include "wire/header.h"

struct shm_path {
	char chars[sizeof(shm_env.dir) + 64];
};

struct shm_file {
	struct seg seg;
	struct list link;
};

struct shm_path shm_path_of(enum wire_magic magic, uint64_t id, const char *suffix);

static inline enum seg_state shm_port_probe(uint64_t id)
{
	OS_UNCANCELLED;

	return seg_probe(shm_path_of(WIRE_PORT_MAGIC, id, "").chars, NULL);
}

/* When the plugin is loaded. False if there is no memory. */
bool shm_files_init(void);

/* Makes the directory of FI_SHM_GROUP, or tells the user why not. */
int shm_files_prepare(void);

/* What sets the names of this user or group apart from those of others. */
uint64_t shm_files_namespace(void);

/* Opens the segment of a kind and an id. Without an init function, it gets just its header. */
int shm_file_open(struct shm_file *file, enum wire_magic magic, uint64_t id,
		  struct seg_params params, struct seg_fault *fault);
void shm_file_close(struct shm_file *file);

/* Logs a failure of the directory, with the remedy, and returns the code. */
int shm_file_failed(int err, const struct seg_fault *fault);

/* At exit: removes the files that are still open. Threads may go on using their memory. */
void shm_files_withdraw(void);

/* Removes what this user's dead processes left, unless this process has just done that. */
void shm_files_sweep_if_due(void);

/* A dead peer may have had other files, which the timer then looks for. */
void shm_files_ask_for_sweep(void);

/* Takes a short step of that, at most one a tick of the coarse clock. Says whether more is left. */
bool shm_files_sweep_some(uint64_t now);

/* Whether there is room to spare, beyond what every pair of processes needs to talk at all. */
bool shm_files_have_room(void);

/* A peer's segment, which is mapped once for all endpoints of a fabric. */
struct shm_seg_map {
	struct util_node node;
	struct seg seg;
	size_t users;
};

struct shm_seg_cache {
	pthread_mutex_t mutex;
	struct util_table table;
};

void shm_seg_cache_init(struct shm_seg_cache *seg_cache);
void shm_seg_cache_destroy(struct shm_seg_cache *seg_cache);

/* -ENOENT: there is no such file. -ESTALE: its process has died. */
int shm_seg_map_open(struct shm_seg_cache *seg_cache, enum wire_magic magic, uint64_t id,
		     struct shm_seg_map **map, struct seg_fault *fault);
void shm_seg_map_close(struct shm_seg_cache *seg_cache, struct shm_seg_map *map);

/* Whether a port's owner lives. The answer may be as old as max_age. */
bool shm_seg_map_is_alive(struct shm_seg_map *map, const struct os_process *self,
			  const struct os_process *owner, uint64_t max_age);

#endif
