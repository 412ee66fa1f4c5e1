/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/signals.h"

#include <errno.h>
#include <poll.h>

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
	return signals->held && ppoll(NULL, 0, &(struct timespec){ 0 }, &signals->before) < 0 &&
	       errno == EINTR;
}
