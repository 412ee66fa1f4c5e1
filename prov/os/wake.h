/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sleeping and waking across processes: futex words for our own waits, FIFOs for epoll loops. */
#ifndef OS_WAKE_H
#define OS_WAKE_H

#include "base/compiler.h"

#include <signal.h>
#include <sys/types.h>

#define OS_ALARM_MAX 16

/* A word that ends a sleep by no longer holding this value. */
struct os_alarm {
	_Atomic uint32_t *word;
	uint32_t value;
};

/* Returns when an alarm rings, at the deadline, or earlier. */
void os_sleep(const struct os_alarm *alarms, size_t count, uint64_t deadline);

/* Changes a word, and wakes those who sleep on it. */
void os_ring(_Atomic uint32_t *word);

/* Makes a new FIFO and returns a descriptor to poll, or a negative errno. */
int os_fifo_create(const char *path, mode_t mode);

/* A descriptor to ring it by, or -1. */
int os_fifo_open(const char *path);
void os_fifo_ring(int fd);

/* Empties a FIFO or an eventfd. */
void os_drain(int fd);

/* Whether a new descriptor leaves half of the process's limit to the program. */
bool os_can_spare(int fd);

/*
 * A thread learns that a signal handler has run only from a system call that lets signals in for
 * just its own duration. A futex has no such call: once woken, it gives 0 even if a handler then
 * runs. So a thread that has to know holds signals back, but for the last two functions here.
 */
struct os_signals {
	bool held;
	sigset_t before;
};

/* These two do nothing if that is so already. Signals from faults are never held. */
void os_signals_hold(struct os_signals *signals);
void os_signals_release(struct os_signals *signals);

/* Lets in the signals that have been held back, and says whether a handler ran. */
bool os_signals_came(const struct os_signals *signals);

/* The same, as it sleeps until the deadline or until a descriptor is readable. Either may be -1. */
bool os_sleep_on_descriptors(const int fds[2], uint64_t deadline, const struct os_signals *signals);

#endif
