/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Finding out that a signal handler has run. A thread learns that only in a system call, so while
 * it is awake it holds signals back, and lets them in when it asks or sleeps.
 */
#ifndef OS_SIGNALS_H
#define OS_SIGNALS_H

#include "base/compiler.h"

#include <signal.h>

struct os_signals {
	bool held;
	sigset_t before;
};

/* These two do nothing if that is so already. Signals from faults are never held. */
void os_signals_hold(struct os_signals *signals);
void os_signals_release(struct os_signals *signals);

/* Lets in the signals that have been held back, and says whether a handler ran. */
bool os_signals_came(const struct os_signals *signals);

#endif
