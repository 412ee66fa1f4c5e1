/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/process.h"

#include "base/bytes.h"
#include "base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int os_random(uint64_t *value)
{
	if (getentropy(value, sizeof(*value)))
		return -errno;
	*value |= 1;
	return 0;
}

int os_process_init(struct os_process *self)
{
	uint64_t *page = mmap(NULL, sizeof(*page), PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct stat space;
	int err;

	if (page == MAP_FAILED)
		return -errno;
	err = madvise(page, sizeof(*page), MADV_WIPEONFORK) ? -errno : os_random(page);
	if (err) {
		munmap(page, sizeof(*page));
		return err;
	}
	*self = (struct os_process){
		.cookie = *page,
		.cookie_address = (uintptr_t)page,
		.pid_namespace = stat("/proc/self/ns/pid", &space) ? *page : space.st_ino,
		.pid = getpid(),
	};
	return 0;
}

void os_process_destroy(const struct os_process *self)
{
	munmap((void *)(uintptr_t)self->cookie_address, sizeof(self->cookie));
}

static int outcome(ssize_t moved, size_t len)
{
	if (moved < 0)
		return -errno;
	return (size_t)moved == len ? 0 : -EFAULT;
}

/* The cookie is read in the same call, and so from the same process. */
static int pull(const struct os_process *other, const struct iovec *here, size_t here_count,
		const struct iovec *there, size_t there_count, size_t len)
{
	uint64_t cookie = 0;
	struct iovec to[1 + OS_COPY_PARTS_MAX];
	struct iovec from[1 + OS_COPY_PARTS_MAX];
	int err;

	to[0] = (struct iovec){ &cookie, sizeof(cookie) };
	from[0] = (struct iovec){ (void *)(uintptr_t)other->cookie_address, sizeof(cookie) };
	copy_bytes(to + 1, here, here_count * sizeof(*here));
	copy_bytes(from + 1, there, there_count * sizeof(*there));
	err = outcome(
		process_vm_readv((pid_t)other->pid, to, 1 + here_count, from, 1 + there_count, 0),
		sizeof(cookie) + len);
	return err == -ENOMEM || (cookie && cookie == other->cookie) ? err : -ESRCH;
}

bool os_process_reachable(const struct os_process *other)
{
	return !pull(other, NULL, 0, NULL, 0, 0);
}

int os_cma_copy(const struct os_process *other, enum os_direction direction,
		const struct iovec *here, size_t here_count, const struct iovec *there,
		size_t there_count, size_t len)
{
	if (direction == OS_PULL)
		return pull(other, here, here_count, there, there_count, len);
	if (!os_process_reachable(other))
		return -ESRCH;
	return outcome(
		process_vm_writev((pid_t)other->pid, here, here_count, there, there_count, 0), len);
}

void os_allow_cma(void)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
}

enum os_fate os_process_fate(const struct os_process *self, const struct os_process *other)
{
	struct pollfd exit = { .events = POLLIN };
	bool ended;

	if (self->pid_namespace != other->pid_namespace)
		return OS_OUT_OF_SIGHT;
	/* Unlike kill(pid, 0), this takes a zombie for dead. */
	exit.fd = (int)syscall(SYS_pidfd_open, (pid_t)other->pid, 0);
	if (exit.fd < 0)
		return errno == ESRCH ? OS_ENDED : OS_OUT_OF_SIGHT;
	ended = poll(&exit, 1, 0) > 0;
	close(exit.fd);
	return ended ? OS_ENDED : OS_RUNNING;
}

bool os_under_valgrind(void)
{
	const char *preload = getenv("LD_PRELOAD");

	return preload && strstr(preload, "/vgpreload_");
}

static void read_small_file(const char *path, char *text, size_t size)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC);
	const ssize_t len = fd < 0 ? 0 : read(fd, text, size - 1);

	text[len < 0 ? 0 : len] = '\0';
	if (fd >= 0)
		close(fd);
}

uint32_t os_directory_id(const char *dir)
{
	struct stat status;
	char boot[64];

	if (stat(dir, &status))
		return 0;
	read_small_file("/proc/sys/kernel/random/boot_id", boot, sizeof(boot));
	return (uint32_t)hash_text(hash_mix(status.st_dev, status.st_ino), boot);
}

uint64_t os_outer_uid(void)
{
	const uint64_t uid = geteuid();
	char map[4096];

	read_small_file("/proc/self/uid_map", map, sizeof(map));
	for (char *at = map;;) {
		const uint64_t inner = strtoull(at, &at, 10);
		const uint64_t outer = strtoull(at, &at, 10);
		const uint64_t count = strtoull(at, &at, 10);

		if (!count)
			return uid;
		if (uid - inner < count)
			return outer + uid - inner;
	}
}
