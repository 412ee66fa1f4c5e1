/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Who a process is, what its host supports, and cross-memory attach to another. */
#ifndef OS_PROCESS_H
#define OS_PROCESS_H

#include "base/compiler.h"
#include "os/clock.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

/* What is missing, with the remedy, or NULL. */
const char *os_missing_support(void);

/*
 * Takes what a call that opens a descriptor has returned, and returns the same or a copy above 2:
 * a program that has closed its standard streams may still print to them.
 */
static inline int os_above_stdio(int fd)
{
	OS_UNCANCELLED;
	const int copy = fd >= 0 && fd <= STDERR_FILENO ? fcntl(fd, F_DUPFD_CLOEXEC, 3) : fd;

	if (copy != fd)
		close(fd);
	return copy;
}

/* For reading. */
FILE *os_open_stream(const char *path);

/* Reads a setting of /proc or /sys. The text is empty if the file cannot be read. */
static inline void os_read_small_file(const char *path, char *text, size_t size)
{
	OS_UNCANCELLED;
	const int fd = os_above_stdio(open(path, O_RDONLY | O_CLOEXEC));
	const ssize_t len = fd < 0 ? 0 : read(fd, text, size - 1);

	text[len < 0 ? 0 : len] = '\0';
	if (fd >= 0)
		close(fd);
}

/*
 * A pid alone proves nothing: pids are reused, and mean other processes in other namespaces.
 * So a process keeps a random cookie in a page that reads as zero in its forked children. The
 * next page is the guard: it has a random address, and forked children do not have it.
 */
struct os_process {
	uint64_t cookie;
	uint64_t cookie_address;
	uint64_t pid_namespace;
	int64_t pid;
};

int os_process_init(struct os_process *self);
void os_process_destroy(const struct os_process *self);

/* A word that is zero in a forked child, and only there. */
static inline const uint64_t *os_process_fork_guard(const struct os_process *self)
{
	return (const uint64_t *)(uintptr_t)self->cookie_address;
}

/*
 * Zeros that are zeros again in a forked child, before any pthread_atfork() handler has run, or
 * NULL. A mutex of zeros is unlocked.
 */
void *os_unforked_memory(size_t size);

/* Whether the pid leads to that very process, and the kernel lets us read it. */
bool os_process_reachable(const struct os_process *other);

enum os_direction { OS_PULL, OS_PUSH };

#define OS_COPY_PARTS_MAX 16

/*
 * Moves all of len bytes to or from that very process, or gives a negative errno. -EFAULT concerns
 * these buffers alone. The caller keeps proven_at for the next call, and starts it at 0.
 */
int os_cma_copy(const struct os_process *other, uint64_t *proven_at, enum os_direction direction,
		const struct iovec *here, size_t here_count, const struct iovec *there,
		size_t there_count, size_t len);

/*
 * Under Yama's ptrace_scope=1, only a process's ancestors may copy with it, or trace it. These
 * admit a process and its descendants too, or every process of the user. That outlasts an exec.
 */
void os_allow_cma_from(pid_t launcher);
void os_allow_cma(void);

/* The named process if this one descends from it, or else its process manager, or else 0. */
pid_t os_launcher(pid_t named);

/* Valgrind does not see what another process writes into this one. */
bool os_under_valgrind(void);

/* How often this process has had to leave a core to another, or has yielded it. */
uint64_t os_involuntary_switches(void);

int os_random(uint64_t *value);

/* Differs between two views of a directory unless they show the same files. */
uint32_t os_directory_id(const char *dir);

/* This user as the parent user namespace knows it, on which containers of one host agree. */
uint64_t os_outer_uid(void);

#endif
