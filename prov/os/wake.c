/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/wake.h"

#include "os/clock.h"
#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* futex_waitv(2) came with Linux 5.16, after the oldest headers that we build with. */
#define WAITV_SYSCALL 449
#define WAITV_32_BITS 2

struct waitv_entry {
	uint64_t value;
	uint64_t word;
	uint32_t flags;
	uint32_t reserved;
};

static void sleep_on_one(const struct os_alarm *alarm, uint64_t deadline)
{
	const struct timespec end = os_timespec(deadline);

	syscall(SYS_futex, alarm->word, FUTEX_WAIT_BITSET, alarm->value, &end, NULL,
		FUTEX_BITSET_MATCH_ANY);
}

/* False if the kernel does not offer it. */
static bool sleep_on_many(const struct os_alarm *alarms, size_t count, uint64_t deadline)
{
	const struct timespec end = os_timespec(deadline);
	struct waitv_entry entries[OS_ALARM_MAX];

	for (size_t i = 0; i < count; i++)
		entries[i] = (struct waitv_entry){ alarms[i].value, (uintptr_t)alarms[i].word,
						   WAITV_32_BITS, 0 };
	return syscall(WAITV_SYSCALL, entries, count, 0, &end, CLOCK_MONOTONIC) >= 0 ||
	       (errno != ENOSYS && errno != EPERM);
}

void os_sleep(const struct os_alarm *alarms, size_t count, uint64_t deadline)
{
	if (count == 1)
		sleep_on_one(alarms, deadline);
	else if (!sleep_on_many(alarms, count, deadline))
		sleep_on_one(alarms, min_u64(deadline, os_now() + MILLISECOND));
}

void os_ring(_Atomic uint32_t *word)
{
	atomic_fetch_add(word, 1);
	syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* Open for reading too, so that it neither blocks, hangs up nor raises SIGPIPE. */
int os_fifo_open(const char *path)
{
	OS_UNCANCELLED;

	return os_above_stdio(open(path, O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
}

int os_fifo_create(const char *path, mode_t mode)
{
	OS_UNCANCELLED;
	int fd;

	unlink(path);
	if (mkfifo(path, 0600))
		return -errno;
	fd = os_fifo_open(path);
	if (fd < 0)
		return -errno;
	/* Whatever the umask is. */
	fchmod(fd, mode);
	return fd;
}

void os_fifo_ring(int fd)
{
	OS_UNCANCELLED;

	/* A full FIFO is ringing already. */
	(void)!write(fd, "", 1);
}

void os_drain(int fd)
{
	OS_UNCANCELLED;
	char bytes[64];

	while (read(fd, bytes, sizeof(bytes)) == sizeof(bytes))
		continue;
}

bool os_can_spare(int fd)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)fd <= limit.rlim_cur / 2;
}

void os_signals_hold(struct os_signals *signals)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };
	sigset_t all;

	if (signals->held)
		return;
	sigfillset(&all);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&all, faults[i]);
	signals->held = !pthread_sigmask(SIG_BLOCK, &all, &signals->before);
}

void os_signals_release(struct os_signals *signals)
{
	if (signals->held)
		pthread_sigmask(SIG_SETMASK, &signals->before, NULL);
	signals->held = false;
}

bool os_signals_came(const struct os_signals *signals)
{
	OS_UNCANCELLED;

	return signals->held && ppoll(NULL, 0, &(struct timespec){ 0 }, &signals->before) < 0 &&
	       errno == EINTR;
}

bool os_sleep_on_descriptors(const int fds[2], uint64_t deadline, const struct os_signals *signals)
{
	struct pollfd polled[] = { { fds[0], POLLIN }, { fds[1], POLLIN } };
	const struct timespec span = os_timespec(deadline - min_u64(deadline, os_now()));

	if (ppoll(polled, ARRAY_SIZE(polled), &span, signals->held ? &signals->before : NULL) >= 0)
		return false;
	return signals->held && errno == EINTR;
}
