/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What tests measure and change of the system around them. */
#include "test.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define MEMFD_SECRET_SYSCALL 447

static uint64_t word_at(size_t offset, uint64_t seed)
{
	return (offset + seed * 0x10001 + 1) * 0x9e3779b97f4a7c15U;
}

void test_fill(void *buf, size_t len, uint64_t seed)
{
	for (size_t at = 0; at < len; at += 8)
		memcpy((char *)buf + at, &(uint64_t){ word_at(at, seed) }, min_u64(8, len - at));
}

bool test_holds(const void *buf, size_t len, uint64_t seed)
{
	for (size_t at = 0; at < len; at += 8)
		if (memcmp((const char *)buf + at, &(uint64_t){ word_at(at, seed) },
			   min_u64(8, len - at)) != 0)
			return false;
	return true;
}

bool test_all(const void *buf, size_t len, unsigned char byte)
{
	const unsigned char *bytes = buf;

	return !len || (*bytes == byte && !memcmp(bytes, bytes + 1, len - 1));
}

void *test_buffer(size_t len)
{
	void *mem = mmap(NULL, len + 1, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	CHECK(mem != MAP_FAILED);
	return mem;
}

static size_t add_up(const char *path, bool bytes)
{
	DIR *dir = opendir(path);
	const struct dirent *entry;
	struct stat file;
	size_t sum = 0;

	CHECK(dir);
	while ((entry = readdir(dir)))
		if (!fstatat(dirfd(dir), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) &&
		    strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			sum += bytes ? (size_t)file.st_blocks * S_BLKSIZE : 1;
	closedir(dir);
	return sum;
}

size_t test_count_files(const char *dir)
{
	return add_up(dir, false);
}

size_t test_allocated(const char *dir)
{
	return add_up(dir, true);
}

/* Those of files in the test's directory. */
size_t test_count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t count = 0;
	char line[512];

	CHECK(maps);
	while (fgets(line, sizeof(line), maps))
		count += !!strstr(line, test_dir);
	fclose(maps);
	return count;
}

size_t test_heap_in_use(void)
{
#if __GLIBC_PREREQ(2, 33)
	return mallinfo2().uordblks + mallinfo2().hblkhd;
#else
	return (size_t)mallinfo().uordblks + (size_t)mallinfo().hblkhd;
#endif
}

uint64_t test_cpu_time(void)
{
	return os_read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

void test_mount(const char *options)
{
	if (unshare(CLONE_NEWNS) || mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) ||
	    mount("tmpfs", test_dir, "tmpfs", 0, options))
		test_skip("no privilege to mount");
}

void test_fill_directory(bool full)
{
	off_t size = 0;
	int fd;

	if (!full) {
		OK(unlink(test_path("filler")));
		return;
	}
	fd = open(test_path("filler"), O_CREAT | O_WRONLY | O_CLOEXEC, 0600);
	CHECK(fd >= 0);
	for (off_t step = 16 * MIB; step >= 4096; step /= 2)
		while (!fallocate(fd, 0, size, step))
			size += step;
	OK(close(fd));
}

void test_deny_descriptors(bool denied)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = denied ? 0 : limit.rlim_max;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

void *test_map_file(const char *name, size_t size)
{
	const int fd = open(test_path(name), O_CREAT | O_RDWR | O_CLOEXEC, 0600);
	void *mem;

	OK(ftruncate(fd, (off_t)size));
	mem = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(mem != MAP_FAILED);
	OK(close(fd));
	return mem;
}

void test_make_secret(void *start, size_t len)
{
	const int fd = (int)syscall(MEMFD_SECRET_SYSCALL, 0);

	if (fd < 0 || ftruncate(fd, (off_t)len))
		test_skip("no memfd_secret");
	CHECK(mmap(start, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == start);
	OK(close(fd));
}

static void add_filter(struct sock_filter *filter, unsigned short length)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ length, filter }))
		test_skip("no seccomp");
}

void test_die_on(unsigned int syscall, unsigned int first_argument)
{
	struct sock_filter trap[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, syscall, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first_argument, 0,
			 first_argument != ANY_ARGUMENT),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	add_filter(trap, ARRAY_SIZE(trap));
}

void test_forbid(unsigned int syscall)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, syscall, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	add_filter(filter, ARRAY_SIZE(filter));
}
