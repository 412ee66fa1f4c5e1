/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* This process's segments, their directory, and the mappings that the provider may take. */
#ifndef SHM_CORE_FILES_H
#define SHM_CORE_FILES_H

#include "base/list.h"
#include "os/process.h"
#include "segment/segment.h"
#include "shm/core/env.h"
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

/* Logs why a file could not be opened, with the remedy, and returns libfabric's code. */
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

/* The kernel allows a process only so many mappings, and the last are left to the program. */
enum shm_need { SHM_ESSENTIAL, SHM_OPTIONAL };

/* How many more the provider may take. Negative: it should give so many back. */
long shm_mappings_left(enum shm_need need);

/* Counts those that have been taken, or with a negative number given back. */
void shm_mappings_count(long taken);

/* Extents have a share of their own, which leaves enough for all endpoints. */
void shm_extents_count(long taken);
bool shm_extents_are_left(void);

/* Takes essential ones, or gives -EDQUOT. */
int shm_mappings_take(long count, struct seg_fault *fault);

/* How many endpoints that allows, even if each is connected. */
size_t shm_most_endpoints(void);

#endif
