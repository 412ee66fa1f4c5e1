/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers' segments, each mapped once for all endpoints of a fabric. */
#ifndef SHM_VIEW_H
#define SHM_VIEW_H

#include "shm/files.h"
#include "util/table.h"

#include <pthread.h>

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
int shm_view_open(struct shm_views *views, enum wire_magic magic, uint64_t id, size_t size,
		  struct shm_view **view, struct seg_fault *fault);
void shm_view_close(struct shm_views *views, struct shm_view *view);

/* Whether a segment's owner lives. The answer may be as old as max_age. */
bool shm_view_is_alive(struct shm_view *view, const struct os_process *self,
		       const struct os_process *owner, uint64_t max_age);

#endif
