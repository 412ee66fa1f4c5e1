/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/backing.h"

#include "base/compiler.h"
#include "os/memory.h"
#include "os/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Enough for 4 GiB. In a longer range, pages may be reserved more than once. */
#define MOST_GROUPS 32768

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
	int fd;

	*name = '\0';
	fd = os_above_stdio(open(backing->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	dir = fd < 0 ? NULL : fdopendir(fd);
	if (fd >= 0 && !dir)
		close(fd);
	if (!dir)
		return false;
	while ((entry = readdir(dir)) && entry->d_ino != backing->inode)
		continue;
	if (entry)
		snprintf(name, (size_t)(backing->path + OS_BACKING_PATH_MAX - name), "%s",
			 entry->d_name);
	closedir(dir);
	return path_names_backing(backing);
}

static bool is_in_memory(const char *path)
{
	struct statfs fs;

	return !statfs(path, &fs) && (fs.f_type == TMPFS_MAGIC || fs.f_type == HUGETLBFS_MAGIC);
}

/* Reads what follows the range in a line of /proc/self/maps: " rw-s offset dev inode path". */
static int read_mapping(char *at, struct os_backing *backing)
{
	unsigned int major;

	if (strncmp(at, " rw", 3) != 0 || at[4] != 's')
		return -ENOENT;
	backing->offset = strtoull(at + 5, &at, 16);
	major = (unsigned int)strtoul(at, &at, 16);
	backing->device = makedev(major, (unsigned int)strtoul(at + 1, &at, 16));
	backing->inode = strtoull(at, &at, 10);
	at += strspn(at, " ");
	snprintf(backing->path, OS_BACKING_PATH_MAX, "%.*s", (int)strcspn(at, "\n"), at);
	/* Shared memory without a file shows as "/dev/zero", "/memfd:" or "/SYSV". */
	if (*at != '/' || !strncmp(at, "/dev/zero", strlen("/dev/zero")) ||
	    !strncmp(at, "/memfd:", strlen("/memfd:")) || !strncmp(at, "/SYSV", strlen("/SYSV")))
		return -ENOENT;
	return (path_names_backing(backing) || find_by_inode(backing)) &&
			       is_in_memory(backing->path) ?
		       0 :
		       -ENOENT;
}

int os_find_backing(uintptr_t address, size_t len, struct os_backing *backing)
{
	OS_UNCANCELLED;
	FILE *maps = os_open_stream("/proc/self/maps");
	char *line = NULL;
	size_t capacity = 0;
	int err = -ENOENT;

	if (!maps)
		return -errno;
	while (getline(&line, &capacity, maps) > 0) {
		char *at;
		const uintptr_t low = strtoull(line, &at, 16);
		const uintptr_t high = strtoull(at + 1, &at, 16);

		if (high <= address)
			continue;
		err = low <= address && len <= high - address ? read_mapping(at, backing) : -ENOENT;
		if (!err)
			backing->offset += address - low;
		break;
	}
	free(line);
	fclose(maps);
	return err;
}

void *os_map_backing(const struct os_backing *backing, size_t len, const gid_t *group,
		     struct os_mapping *mapping)
{
	OS_UNCANCELLED;
	const int fd =
		os_above_stdio(open(backing->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
	struct stat file;
	size_t lead = 0;

	if (fd < 0)
		return NULL;
	mapping->start = MAP_FAILED;
	if (!fstat(fd, &file) && is_backing(&file, backing) &&
	    (!group || (file.st_gid == *group && (file.st_mode & 060) == 060)) &&
	    range_fits(backing->offset, len, (uint64_t)file.st_size)) {
		/* On hugetlbfs the block is the huge page. */
		const size_t unit = max_u64((size_t)file.st_blksize, (size_t)getpagesize());

		lead = backing->offset % unit;
		mapping->len = round_up(lead + len, unit);
		mapping->start = mmap(NULL, mapping->len, PROT_NONE, MAP_SHARED, fd,
				      (off_t)(backing->offset - lead));
	}
	close(fd);
	if (mapping->start == MAP_FAILED)
		return NULL;
	/* Neither an earlier mlockall() nor a core dump may fill its holes. */
	munlock(mapping->start, mapping->len);
	if (madvise(mapping->start, mapping->len, MADV_DONTFORK) ||
	    madvise(mapping->start, mapping->len, MADV_DONTDUMP) ||
	    mprotect(mapping->start, mapping->len, PROT_READ | PROT_WRITE)) {
		os_unmap(mapping);
		return NULL;
	}
	return (char *)mapping->start + lead;
}

struct os_pages *os_pages_new(size_t len)
{
	const size_t wanted = (len >> OS_PAGE_SHIFT) / OS_PAGES_PER_GROUP + 2;
	struct os_pages *pages;
	size_t count = 1;

	while (count < min_u64(wanted, MOST_GROUPS))
		count *= 2;
	pages = calloc(1, sizeof(*pages) + count * sizeof(*pages->groups));
	if (pages)
		pages->mask = count - 1;
	return pages;
}

void os_pages_forget(struct os_pages *pages)
{
	for (size_t i = 0; i <= pages->mask; i++)
		store_relaxed(&pages->groups[i], 0);
}

static void remember(struct os_pages *pages, uintptr_t page)
{
	const uintptr_t group = page / OS_PAGES_PER_GROUP;
	_Atomic uint64_t *slot = &pages->groups[group & pages->mask];
	const uint64_t entry = load_relaxed(slot);

	store_relaxed(slot, (entry >> 32 == (uint32_t)group ? entry : (uint64_t)group << 32) |
				    UINT64_C(1) << page % OS_PAGES_PER_GROUP);
}

int os_pages_reserve_slow(struct os_pages *pages, void *start, size_t len, bool writes)
{
	const uintptr_t last = ((uintptr_t)start + len - 1) >> OS_PAGE_SHIFT;
	uintptr_t page = (uintptr_t)start >> OS_PAGE_SHIFT;
	int err;

	while (page <= last && os_pages_have(pages, page))
		page++;
	if (!len || page > last)
		return 0;
	err = writes ? os_reserve(start, len) : os_reserve_for_reading(start, len);
	/* EINVAL is for mappings that the kernel does not fill, such as a device's. */
	if (err && err != -EINVAL)
		return err == -ENOSPC ? err : -EFAULT;
	for (; page <= last; page++)
		remember(pages, page);
	return 0;
}
