/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shared mappings and their pages. None of this needs a descriptor, or the file's name. */
#ifndef OS_MEMORY_H
#define OS_MEMORY_H

#include "base/compiler.h"

#include <limits.h>
#include <pthread.h>

/*
 * Allocates and maps the pages of a range, or gives -ENOSPC. A full tmpfs answers the first touch
 * of a page, even a read, with SIGBUS, so nothing is touched before it is reserved.
 */
int os_reserve(void *start, size_t len);
int os_reserve_for_reading(void *start, size_t len);

bool os_is_mapped(const void *start, size_t len);

#define OS_ALL_NODES (-1)

/* Has the pages that a range gets from now on come from a NUMA node, or from all in turn. */
int os_place(void *start, size_t len, int node);

/* The same for the node of another page, where the kernel allows it. */
void os_place_beside(void *start, size_t len, const void *page);

/* Zeroes a range, and gives its whole pages back to the file system. */
void os_release(void *start, size_t len);

struct os_room {
	size_t total;
	size_t free;
};

/* A file system without a limit has SIZE_MAX of both, and one that cannot be asked has none. */
struct os_room os_room_in(const char *dir);

/* The least memory limit of this process's cgroup and of those above it, or SIZE_MAX. */
size_t os_memory_limit(void);

struct os_mapping {
	void *start;
	size_t len;
};

void os_unmap(const struct os_mapping *mapping);

/* A mapping can be grown, so one page of a file is enough to reach all that follows it. */
struct os_file_ref {
	pthread_mutex_t mutex;
	char *page;
	size_t offset;
};

/* Takes over a page of a shared mapping, at this offset of its file. */
int os_file_ref_init(struct os_file_ref *ref, void *page, size_t offset);
void os_file_ref_destroy(struct os_file_ref *ref);

/* Maps a range that lies beyond that page, and reserves none of it. NULL: no address space. */
void *os_map_part(struct os_file_ref *ref, size_t offset, size_t len);
void os_unmap_part(void *start, size_t len);

#endif
