/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sleeping and waking across processes: futex words for our own waits, FIFOs for epoll loops. */
#ifndef OS_WAKE_H
#define OS_WAKE_H

#include "base/compiler.h"

#include <sys/types.h>

#define OS_ALARM_MAX 16

/* A word that ends a sleep by no longer holding this value. */
struct os_alarm {
	_Atomic uint32_t *word;
	uint32_t value;
};

/* Returns when an alarm rings, at the deadline, or earlier. False if a signal handler ended it. */
bool os_sleep(const struct os_alarm *alarms, size_t count, uint64_t deadline);

/* The same until one of two descriptors is readable. */
bool os_sleep_on_descriptors(const int fds[2], uint64_t deadline);

/* Wakes those who sleep on a word that has changed; or changes it first. */
void os_wake(_Atomic uint32_t *word);
void os_ring(_Atomic uint32_t *word);

/* Makes a new FIFO and returns a descriptor to poll, or a negative errno. */
int os_fifo_create(const char *path, mode_t mode);
void os_fifo_ring(const char *path);

/* Empties a FIFO or an eventfd. */
void os_drain(int fd);

/* A socket without a file, at which a launcher hears from its job. A call says nothing but "here".
 */
int os_listen_for_calls(const char *name);
void os_call(const char *name);

#endif
