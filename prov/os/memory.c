/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/memory.h"

#include "os/process.h"

#include <ctype.h>
#include <errno.h>
#include <linux/futex.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The process's memory map is locked during a step, so its other threads get a turn between. */
#define RESERVE_STEP (16 * MIB)
/* The address space that reaching a part takes for a moment. */
#define LONGEST_STEP (16 * MIB)
#define MOST_NODES 1024
/* The advice of madvise(2) that came with Linux 5.14. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23

static uintptr_t page_size(void)
{
	return (uintptr_t)getpagesize();
}

bool os_is_mapped(const void *start, size_t len)
{
	OS_UNCANCELLED;
	const uintptr_t in_page = (uintptr_t)start % page_size();

	return !msync((void *)((uintptr_t)start - in_page), in_page + len, MS_ASYNC);
}

/* Has the kernel touch a word of each page, and change nothing. Where we would get SIGBUS, it gives
 * EFAULT. fallocate() would need a descriptor, which a peer's file and a program's memory lack. */
static int populate_by_futex(uintptr_t at, uintptr_t end, bool writes)
{
	OS_UNCANCELLED;
	uint32_t own = 0;

	if (!os_is_mapped((void *)at, end - at))
		return -errno;
	for (; at < end; at += page_size())
		if ((writes ? syscall(SYS_futex, &own, FUTEX_WAKE_OP_PRIVATE, 0, 0, at,
				      FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0xfff)) :
			      syscall(SYS_futex, at, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &own, 0)) <
			    0 &&
		    errno == EFAULT)
			return -ENOSPC;
	return 0;
}

static int populate(void *start, size_t len, int advice)
{
	const uintptr_t end = (uintptr_t)start + len;

	for (uintptr_t at = (uintptr_t)start & ~(page_size() - 1); at < end; at += RESERVE_STEP) {
		if (!madvise((void *)at, min_u64(end - at, RESERVE_STEP), advice))
			continue;
		if (errno == EINVAL && madvise(NULL, 0, advice))
			return populate_by_futex(at, end, advice == POPULATE_WRITE);
		return errno == EFAULT ? -ENOSPC : -errno;
	}
	return 0;
}

int os_reserve(void *start, size_t len)
{
	return populate(start, len, POPULATE_WRITE);
}

int os_reserve_for_reading(void *start, size_t len)
{
	return populate(start, len, POPULATE_READ);
}

int os_place(void *start, size_t len, int node)
{
	unsigned long nodes[MOST_NODES / LONG_WIDTH] = { 0 };

	if (node >= MOST_NODES)
		return -EINVAL;
	if (node != OS_ALL_NODES)
		nodes[node / LONG_WIDTH] = 1UL << node % LONG_WIDTH;
	else if (syscall(SYS_get_mempolicy, NULL, nodes, MOST_NODES + 1, NULL, MPOL_F_MEMS_ALLOWED))
		return -errno;
	return syscall(SYS_mbind, start, len,
		       node == OS_ALL_NODES ? MPOL_INTERLEAVE : MPOL_PREFERRED, nodes,
		       MOST_NODES + 1, 0) ?
		       -errno :
		       0;
}

void os_place_beside(void *start, size_t len, const void *page)
{
	int node;

	if (!syscall(SYS_get_mempolicy, &node, NULL, 0, page, MPOL_F_NODE | MPOL_F_ADDR))
		os_place(start, len, node);
}

void os_release(void *start, size_t len)
{
	/* A range that shares a page with a neighbour, where pages are large, stays allocated. */
	if (((uintptr_t)start | len) % page_size() || madvise(start, len, MADV_REMOVE))
		memset(start, 0, len);
}

struct os_room os_room_in(const char *dir)
{
	struct statvfs fs;

	if (statvfs(dir, &fs))
		return (struct os_room){ 0, 0 };
	if (!fs.f_blocks)
		return (struct os_room){ SIZE_MAX, SIZE_MAX };
	return (struct os_room){ fs.f_blocks * fs.f_frsize, fs.f_bavail * fs.f_frsize };
}

static size_t limit_of(const char *root, const char *group, int len, const char *file)
{
	char path[PATH_MAX / 4];
	char text[32];

	snprintf(path, sizeof(path), "%s%.*s/%s", root, len, group, file);
	os_read_small_file(path, text, sizeof(text));
	return isdigit((unsigned char)*text) ? strtoull(text, NULL, 10) : SIZE_MAX;
}

size_t os_memory_limit(void)
{
	OS_UNCANCELLED;
	FILE *groups = os_open_stream("/proc/self/cgroup");
	size_t limit = SIZE_MAX;
	size_t capacity = 0;
	char *line = NULL;

	while (groups && getline(&line, &capacity, groups) > 0) {
		const bool unified = !strncmp(line, "0::", strlen("0::"));
		const char *group = strchr(line, '/');

		if (!group || (!unified && !strstr(line, ":memory:")))
			continue;
		for (int len = (int)strcspn(group, "\n"); len >= 0; len--)
			if (group[len] == '/' || group[len] == '\n')
				limit = min_u64(limit,
						unified ? limit_of("/sys/fs/cgroup", group, len,
								   "memory.max") :
							  limit_of("/sys/fs/cgroup/memory", group,
								   len, "memory.limit_in_bytes"));
	}
	free(line);
	if (groups)
		fclose(groups);
	return limit;
}

void os_unmap(const struct os_mapping *mapping)
{
	munmap(mapping->start, mapping->len);
}

int os_file_ref_init(struct os_file_ref *ref, void *page, size_t offset)
{
	*ref = (struct os_file_ref){ PTHREAD_MUTEX_INITIALIZER, page, offset };
	return mprotect(page, page_size(), PROT_NONE) ? -errno : 0;
}

void os_file_ref_destroy(struct os_file_ref *ref)
{
	if (ref->page)
		os_unmap_part(ref->page, 1);
	ref->page = NULL;
}

/* Each step grows a page, and gives back all that it has passed over. */
static char *reach(struct os_file_ref *ref, size_t distance, size_t len)
{
	const size_t page = page_size();
	char *at = ref->page;

	/* After mlockall(), all that a step passes over would count as locked. */
	munlock(at, page);
	for (size_t kept = page; distance; kept = 0) {
		const size_t step = min_u64(distance, LONGEST_STEP);
		char *grown =
			mremap(at, page, step + (step == distance ? len : page), MREMAP_MAYMOVE);

		if (grown == MAP_FAILED) {
			if (!kept)
				munmap(at, page);
			return NULL;
		}
		if (kept)
			ref->page = grown;
		if (step > kept)
			munmap(grown + kept, step - kept);
		at = grown + step;
		distance -= step;
	}
	return at;
}

void *os_map_part(struct os_file_ref *ref, size_t offset, size_t len)
{
	const size_t lead = offset % page_size();
	char *start;

	ASSERT(offset - lead > ref->offset);
	pthread_mutex_lock(&ref->mutex);
	start = reach(ref, offset - lead - ref->offset, lead + len);
	pthread_mutex_unlock(&ref->mutex);
	if (start && mprotect(start, lead + len, PROT_READ | PROT_WRITE)) {
		munmap(start, lead + len);
		return NULL;
	}
	return start ? start + lead : NULL;
}

void os_unmap_part(void *start, size_t len)
{
	const size_t lead = (uintptr_t)start % page_size();

	munmap((char *)start - lead, lead + len);
}
