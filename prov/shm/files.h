/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider's segments: those that this process holds, and its views of its peers'. */
#ifndef SHM_FILES_H
#define SHM_FILES_H

#include "shm/env.h"
#include "shm/os/process.h"
#include "shm/segment/segment.h"
#include "shm/wire/header.h"
#include "util/log.h"
#include "util/table.h"

#include <pthread.h>

/* A warning about the set-up that ends a job. The first one is shown even if logging is off. */
void shm_alert(const char *format, ...) PRINTF_LIKE(1, 2);

struct shm_path {
	char chars[sizeof(shm_env.dir) + 64];
};

struct shm_path shm_path_of(enum wire_magic magic, uint64_t id, const char *suffix);

struct shm_file {
	struct seg seg;
	struct list link;
};

/* Opens the segment of a kind and an id. The request's path is filled in here. */
int shm_file_open(struct shm_file *file, enum wire_magic magic, uint64_t id,
		  struct seg_request request, struct seg_fault *fault);
void shm_file_close(struct shm_file *file);

/* Logs a failure of the directory, with the remedy, and returns the code. */
int shm_file_failed(int err, const struct seg_fault *fault);

/* At exit: removes the files that are still open. Threads may go on using their memory. */
void shm_files_withdraw(void);

/* Removes what this user's dead processes left. */
void shm_files_sweep(void);

/* The same, unless this process has just done that. */
void shm_files_sweep_if_due(void);

/* Whether there is room to spare, beyond what every pair of processes needs to talk at all. */
bool shm_files_have_room(void);

/* A peer's segment, mapped once for all endpoints of a fabric. */
struct shm_view {
	struct util_node node;
	struct seg seg;
	size_t users;
	_Atomic uint64_t probed_at;
};

struct shm_views {
	pthread_mutex_t mutex;
	struct util_table table;
};

void shm_views_init(struct shm_views *views);
void shm_views_destroy(struct shm_views *views);

/* -ENOENT: there is no such file. -ESTALE: its process has died. */
int shm_view_open(struct shm_views *views, enum wire_magic magic, uint64_t id,
		  struct shm_view **view, struct seg_fault *fault);
void shm_view_close(struct shm_views *views, struct shm_view *view);

/* Whether a segment's owner lives. The answer may be as old as max_age. */
bool shm_view_is_alive(struct shm_view *view, const struct os_process *self,
		       const struct os_process *owner, uint64_t max_age);

#endif
