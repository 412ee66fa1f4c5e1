/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/memory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

/* The process's memory map is locked during a step, so its other threads get a turn between. */
#define RESERVE_STEP (16 * MIB)

static uintptr_t page_size(void)
{
	return (uintptr_t)getpagesize();
}

static int populate(void *start, size_t len, int advice)
{
	const uintptr_t end = (uintptr_t)start + len;

	for (uintptr_t at = (uintptr_t)start & ~(page_size() - 1); at < end; at += RESERVE_STEP)
		if (madvise((void *)at, min_u64(end - at, RESERVE_STEP), advice))
			return errno == EFAULT ? -ENOSPC : -errno;
	return 0;
}

int os_reserve(void *start, size_t len)
{
	return populate(start, len, MADV_POPULATE_WRITE);
}

int os_reserve_for_reading(void *start, size_t len)
{
	return populate(start, len, MADV_POPULATE_READ);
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

static bool is_backing(const struct stat *file, const struct os_backing *backing)
{
	return S_ISREG(file->st_mode) && file->st_dev == backing->device &&
	       file->st_ino == backing->inode;
}

static bool path_names_backing(const struct os_backing *backing)
{
	struct stat file;

	return !lstat(backing->path, &file) && is_backing(&file, backing);
}

/* A file that was built unnamed and then linked shows as deleted, in its directory. */
static bool find_by_inode(struct os_backing *backing)
{
	char *name = strrchr(backing->path, '/') + 1;
	const struct dirent *entry;
	DIR *dir;

	*name = '\0';
	dir = opendir(backing->path);
	if (!dir)
		return false;
	while ((entry = readdir(dir)) && entry->d_ino != backing->inode)
		continue;
	if (entry)
		snprintf(name, (size_t)(backing->path + PATH_MAX - name), "%s", entry->d_name);
	closedir(dir);
	return path_names_backing(backing);
}

static bool is_in_memory(const char *path)
{
	struct statfs fs;

	return !statfs(path, &fs) && (fs.f_type == TMPFS_MAGIC || fs.f_type == HUGETLBFS_MAGIC);
}

/* Reads what follows the range in a line of /proc/self/maps: " rw-s offset dev inode path". */
static bool read_mapping(char *at, struct os_backing *backing)
{
	unsigned int major;

	if (strncmp(at, " rw", 3) != 0 || at[4] != 's')
		return false;
	backing->offset = strtoull(at + 5, &at, 16);
	major = (unsigned int)strtoul(at, &at, 16);
	backing->device = makedev(major, (unsigned int)strtoul(at + 1, &at, 16));
	backing->inode = strtoull(at, &at, 10);
	at += strspn(at, " ");
	snprintf(backing->path, PATH_MAX, "%.*s", (int)strcspn(at, "\n"), at);
	return *at == '/' && (path_names_backing(backing) || find_by_inode(backing)) &&
	       is_in_memory(backing->path);
}

bool os_find_backing(const void *start, size_t len, struct os_backing *backing)
{
	const uintptr_t address = (uintptr_t)start;
	FILE *maps = fopen("/proc/self/maps", "re");
	char *line = NULL;
	size_t capacity = 0;
	bool found = false;

	if (!maps)
		return false;
	while (getline(&line, &capacity, maps) > 0) {
		char *at;
		const uintptr_t low = strtoull(line, &at, 16);
		const uintptr_t high = strtoull(at + 1, &at, 16);

		if (high <= address)
			continue;
		found = low <= address && len <= high - address && read_mapping(at, backing);
		if (found)
			backing->offset += address - low;
		break;
	}
	free(line);
	fclose(maps);
	return found;
}

void *os_map_backing(const struct os_backing *backing, size_t len, struct os_mapping *mapping)
{
	const int fd = open(backing->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat file;
	size_t lead = 0;

	if (fd < 0)
		return NULL;
	mapping->start = MAP_FAILED;
	if (!fstat(fd, &file) && is_backing(&file, backing) &&
	    range_fits(backing->offset, len, (uint64_t)file.st_size)) {
		/* On hugetlbfs the block is the huge page. */
		const size_t unit = max_u64((size_t)file.st_blksize, page_size());

		lead = backing->offset % unit;
		mapping->len = round_up(lead + len, unit);
		mapping->start = mmap(NULL, mapping->len, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
				      (off_t)(backing->offset - lead));
	}
	close(fd);
	if (mapping->start == MAP_FAILED)
		return NULL;
	if (madvise(mapping->start, mapping->len, MADV_DONTFORK)) {
		os_unmap(mapping);
		return NULL;
	}
	return (char *)mapping->start + lead;
}

void os_unmap(const struct os_mapping *mapping)
{
	munmap(mapping->start, mapping->len);
}
