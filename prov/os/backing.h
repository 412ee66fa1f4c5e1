/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The file that a range of this process maps, and mapping the same bytes in another. */
#ifndef OS_BACKING_H
#define OS_BACKING_H

#include "os/memory.h"

#include <sys/types.h>

#define OS_BACKING_PATH_MAX 184

struct os_backing {
	uint64_t device;
	uint64_t inode;
	uint64_t offset;
	char path[OS_BACKING_PATH_MAX];
};

/* Gives 0 if the range lies in one writable, shared mapping of a named file on tmpfs or hugetlbfs.
 */
int os_find_backing(uintptr_t address, size_t len, struct os_backing *backing);

/* Reserves none of them, and returns the first or NULL. A group, if given, must have the file to
 * use. */
void *os_map_backing(const struct os_backing *backing, size_t len, const gid_t *group,
		     struct os_mapping *mapping);

#endif
