/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Monotonic time, in nanoseconds, and calls that a thread is not cancelled in. */
#ifndef OS_CLOCK_H
#define OS_CLOCK_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

static inline int os_cancellation_off(void)
{
	int before;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
	return before;
}

static inline void os_cancellation_restore(const int *before)
{
	pthread_setcancelstate(*before, NULL);
}

/*
 * A thread may be cancelled only where it waits and holds nothing. So a block that reaches one of
 * libc's cancellation points, such as open(), close() or write(), starts with this.
 */
#define OS_UNCANCELLED                                                                     \
	const int cancel_state __attribute__((cleanup(os_cancellation_restore), unused)) = \
		os_cancellation_off()

static inline uint64_t os_read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t os_now(void)
{
	return os_read_clock(CLOCK_MONOTONIC);
}

/* Up to a scheduler tick behind, and cheap enough for a polling loop. */
static inline uint64_t os_coarse_now(void)
{
	return os_read_clock(CLOCK_MONOTONIC_COARSE);
}

/* A negative timeout never ends. */
static inline uint64_t os_deadline(int timeout_ms)
{
	return timeout_ms < 0 ? NEVER : os_now() + (uint64_t)timeout_ms * MILLISECOND;
}

static inline struct timespec os_timespec(uint64_t time)
{
	return (struct timespec){ (time_t)(time / SECOND), (long)(time % SECOND) };
}

/* A signal may cut it short. */
static inline void os_nap(uint64_t duration)
{
	OS_UNCANCELLED;
	const struct timespec span = os_timespec(duration);

	nanosleep(&span, NULL);
}

#endif
