/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/process.h"

#include "base/bytes.h"
#include "base/hash.h"
#include "os/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Leaves an address of 46 bits. */
#define GUARD_ADDRESS_SHIFT 18
/* Neither an exec nor a pid's reuse is this quick. A proof adds a tenth to a copy of 32 KiB. */
#define PROOF_LIFETIME (50 * MICROSECOND)

FILE *os_open_stream(const char *path)
{
	const int fd = os_above_stdio(open(path, O_RDONLY | O_CLOEXEC));
	FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");

	if (fd >= 0 && !stream)
		close(fd);
	return stream;
}

/* A shortage passes, and gets its own message when it matters. */
static bool is_refused(int result)
{
	return result < 0 &&
	       (errno == ENOSYS || errno == EINVAL || errno == EPERM || errno == ENOENT);
}

static const char *missing_for_memory(void)
{
	void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const char *missing = NULL;

	if (page == MAP_FAILED)
		return NULL;
	if (is_refused(madvise(page, 1, MADV_WIPEONFORK)))
		missing = "madvise lacks MADV_WIPEONFORK: use Linux 4.18 or later";
	else if (is_refused(mremap(page, 1, 1, MREMAP_MAYMOVE) == MAP_FAILED ? -1 : 0))
		missing = "mremap is refused: allow it";
	munmap(page, 1);
	return missing;
}

const char *os_missing_support(void)
{
	OS_UNCANCELLED;
	const int fd = os_above_stdio(open("/proc/thread-self/fd", O_RDONLY | O_CLOEXEC));
	struct flock lock = { .l_type = F_RDLCK };
	const char *missing = NULL;
	struct statx status;

	if (fd < 0)
		return is_refused(fd) ? "/proc does not show this process: mount it" :
					missing_for_memory();
	if (is_refused(fcntl(fd, F_OFD_GETLK, &lock)))
		missing = "fcntl lacks open file description locks: use Linux 4.18 or later";
	else if (is_refused(statx(fd, "", AT_EMPTY_PATH, STATX_INO, &status)))
		missing = "statx is refused: allow it";
	else if (is_refused(getentropy(&status, 1)))
		missing = "getrandom is refused: allow it";
	close(fd);
	return missing ? missing : missing_for_memory();
}

uint64_t os_involuntary_switches(void)
{
	struct rusage usage = { 0 };

	getrusage(RUSAGE_SELF, &usage);
	return (uint64_t)usage.ru_nivcsw;
}

int os_random(uint64_t *value)
{
	if (getentropy(value, sizeof(*value)))
		return -errno;
	*value |= 1;
	return 0;
}

void *os_unforked_memory(size_t size)
{
	void *mem = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (mem == MAP_FAILED)
		return NULL;
	if (!madvise(mem, size, MADV_WIPEONFORK))
		return mem;
	munmap(mem, size);
	return NULL;
}

/* The cookie's page, and the guard's after it. */
static size_t pages_size(void)
{
	return 2 * (size_t)getpagesize();
}

int os_process_init(struct os_process *self)
{
	const size_t page = pages_size() / 2;
	uint64_t random[2];
	struct stat space;
	char *pages;

	if (getentropy(random, sizeof(random)))
		return -errno;
	pages = mmap((void *)(uintptr_t)round_up(random[1] >> GUARD_ADDRESS_SHIFT, page), 2 * page,
		     PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pages == MAP_FAILED)
		return -errno;
	*self = (struct os_process){
		.cookie = random[0] | 1,
		.cookie_address = (uintptr_t)pages,
		.pid_namespace = stat("/proc/self/ns/pid", &space) ? random[0] : space.st_ino,
		.pid = getpid(),
	};
	memcpy(pages, &self->cookie, sizeof(self->cookie));
	if (madvise(pages, page, MADV_WIPEONFORK) || madvise(pages + page, page, MADV_DONTFORK)) {
		const int err = errno;

		os_process_destroy(self);
		return -err;
	}
	return 0;
}

void os_process_destroy(const struct os_process *self)
{
	munmap((void *)(uintptr_t)self->cookie_address, pages_size());
}

/*
 * A copy starts with one word, and the kernel does all of a call in one process, in order. So a
 * pull brings the cookie along, and a push stops at the guard in any process but that one.
 */
int os_cma_copy(const struct os_process *other, uint64_t *proven_at, enum os_direction direction,
		const struct iovec *here, size_t here_count, const struct iovec *there,
		size_t there_count, size_t len)
{
	const bool pulls = direction == OS_PULL;
	const uintptr_t word_address = other->cookie_address + (pulls ? 0 : pages_size() / 2);
	const uint64_t now = os_now();
	const size_t skip = now - *proven_at < PROOF_LIFETIME;
	struct iovec local[1 + OS_COPY_PARTS_MAX];
	struct iovec remote[1 + OS_COPY_PARTS_MAX];
	uint64_t word = 0;
	ssize_t moved;

	local[0] = (struct iovec){ &word, sizeof(word) };
	remote[0] = (struct iovec){ (void *)word_address, sizeof(word) };
	copy_bytes(local + 1, here, here_count * sizeof(*here));
	copy_bytes(remote + 1, there, there_count * sizeof(*there));
	moved = (pulls ? process_vm_readv : process_vm_writev)((pid_t)other->pid, local + skip,
							       1 + here_count - skip, remote + skip,
							       1 + there_count - skip, 0);
	if (moved < 0)
		return errno == ENOMEM || (errno == EFAULT && skip) ? -errno : -ESRCH;
	if (skip)
		return (size_t)moved == len ? 0 : -EFAULT;
	if (pulls && (!word || word != other->cookie))
		return -ESRCH;
	*proven_at = now;
	return (size_t)moved == sizeof(word) + len ? 0 : -EFAULT;
}

bool os_process_reachable(const struct os_process *other)
{
	return !os_cma_copy(other, &(uint64_t){ 0 }, OS_PULL, NULL, 0, NULL, 0, 0);
}

void os_allow_cma_from(pid_t launcher)
{
	prctl(PR_SET_PTRACER, (unsigned long)launcher, 0, 0, 0);
}

void os_allow_cma(void)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
}

/* 0 if it is out of sight. */
static pid_t parent_of(pid_t pid)
{
	char path[32];
	char status[128];
	const char *name_end;

	if (pid == getpid())
		return getppid();
	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	os_read_small_file(path, status, sizeof(status));
	name_end = strrchr(status, ')');
	return name_end ? (pid_t)strtol(name_end + strlen(") S"), NULL, 10) : 0;
}

static bool started_with(pid_t pid, const char *name, const char *value)
{
	OS_UNCANCELLED;
	const size_t len = strlen(name);
	char path[32];
	char *entry = NULL;
	size_t capacity = 0;
	bool found = false;
	FILE *variables;

	snprintf(path, sizeof(path), "/proc/%d/environ", pid);
	variables = os_open_stream(path);
	if (!variables)
		return false;
	while (!found && getdelim(&entry, &capacity, '\0', variables) > 0)
		found = !strncmp(entry, name, len) && entry[len] == '=' &&
			!strcmp(entry + len + 1, value);
	free(entry);
	fclose(variables);
	return found;
}

pid_t os_launcher(pid_t named)
{
	/* A scheduler's come last, since an MPI's launcher may run inside its job. */
	static const char *const ranks[] = { "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
					     "PMI_ID",	  "PALS_RANKID",	  "SLURM_PROCID" };

	/* The name may have come from another node, or another PID namespace. */
	for (pid_t pid = getpid(); named && pid > 0; pid = parent_of(pid))
		if (pid == named)
			return named;
	for (size_t i = 0; i < ARRAY_SIZE(ranks); i++) {
		const char *rank = getenv(ranks[i]);
		pid_t pid = getppid();

		if (!rank)
			continue;
		/* A script that wraps the program is part of the rank. */
		while (pid > 1 && started_with(pid, ranks[i], rank))
			pid = parent_of(pid);
		/* Init adopts orphans, and every process descends from it. */
		return pid > 1 ? pid : 0;
	}
	return 0;
}

bool os_under_valgrind(void)
{
	const char *preload = getenv("LD_PRELOAD");

	return preload && strstr(preload, "/vgpreload_");
}

uint32_t os_directory_id(const char *dir)
{
	struct stat status;
	char boot[64];

	if (stat(dir, &status))
		return 0;
	os_read_small_file("/proc/sys/kernel/random/boot_id", boot, sizeof(boot));
	return (uint32_t)hash_text(hash_mix(status.st_dev, status.st_ino), boot);
}

uint64_t os_outer_uid(void)
{
	OS_UNCANCELLED;
	const int fd = os_above_stdio(open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC));
	char line[sizeof("4294967295 4294967295 4294967295\n")] = "";
	uint64_t uid = geteuid();

	/* The kernel pads each number to ten places. */
	while (fd >= 0 && read(fd, line, sizeof(line) - 1) == sizeof(line) - 1) {
		char *at;
		const uint64_t inner = strtoull(line, &at, 10);
		const uint64_t outer = strtoull(at, &at, 10);

		if (uid - inner < strtoull(at, NULL, 10)) {
			uid += outer - inner;
			break;
		}
	}
	if (fd >= 0)
		close(fd);
	return uid;
}
