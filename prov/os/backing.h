/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A program's memory: the file that it may lie in, and which of its pages exist. */
#ifndef OS_BACKING_H
#define OS_BACKING_H

#include "base/compiler.h"
#include "os/memory.h"

#include <sys/types.h>

#define OS_BACKING_PATH_MAX 184

struct os_backing {
	uint64_t device;
	uint64_t inode;
	uint64_t offset;
	char path[OS_BACKING_PATH_MAX];
};

/* Gives 0 if it lies in one writable, shared mapping of a named file on tmpfs or hugetlbfs. */
int os_find_backing(uintptr_t address, size_t len, struct os_backing *backing);

/* Reserves nothing, and returns the start or NULL. A group, if given, must have the file to use. */
void *os_map_backing(const struct os_backing *backing, size_t len, const gid_t *group,
		     struct os_mapping *mapping);

#define OS_PAGE_SHIFT 12
#define OS_PAGES_PER_GROUP 32

/* In a sparse file, touching a page allocates it, or raises SIGBUS if there is no room. So each is
 * reserved at its first use, and noted in this cache, which threads may share. Each entry has a
 * group's number above a bit for each page. */
struct os_pages {
	size_t mask;
	_Atomic uint64_t groups[];
};

/* For a range of this length. It is released by free(). */
struct os_pages *os_pages_new(size_t len);
void os_pages_forget(struct os_pages *pages);

static ALWAYS_INLINE bool os_pages_have(const struct os_pages *pages, uintptr_t page)
{
	const uintptr_t group = page / OS_PAGES_PER_GROUP;
	const uint64_t entry = load_relaxed(&pages->groups[group & pages->mask]);

	return entry >> 32 == (uint32_t)group && (entry >> page % OS_PAGES_PER_GROUP & 1);
}

int os_pages_reserve_slow(struct os_pages *pages, void *start, size_t len, bool writes);

/* Makes a range safe to touch. -ENOSPC: there is no room. -EFAULT: nothing is mapped there. */
static ALWAYS_INLINE int os_pages_reserve(struct os_pages *pages, void *start, size_t len,
					  bool writes)
{
	const uintptr_t page = (uintptr_t)start >> OS_PAGE_SHIFT;

	if (likely(((uintptr_t)start + len - 1) >> OS_PAGE_SHIFT == page &&
		   os_pages_have(pages, page)))
		return 0;
	return os_pages_reserve_slow(pages, start, len, writes);
}

#endif
