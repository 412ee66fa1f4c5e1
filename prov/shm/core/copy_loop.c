/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/copy_loop.h"

#include "os/clock.h"

/* Primes, so that it is not always the same chunk of a message. */
#define COPIES_PER_TIMED 67
#define COPIES_PER_TIMED_IN_TRIAL 17

enum { LIBC, VECTOR };

void shm_copy_long(struct shm_copy_loop *loop, void *to, const void *from, size_t len)
{
	const bool in_trial = loop->chooser.current != loop->chooser.best;
	const uint8_t period = in_trial ? COPIES_PER_TIMED_IN_TRIAL : COPIES_PER_TIMED;
	const uint64_t start = ++loop->untimed == period ? os_now() : 0;

	if (loop->chooser.current == VECTOR)
		copy_by_vectors(to, from, len);
	else
		memcpy(to, from, len);
	if (!start)
		return;
	const uint64_t now = os_now();

	loop->untimed = 0;
	shm_chooser_learn(&loop->chooser, shm_cost_of(now - start, len), len,
			  1U << LIBC | 1U << VECTOR, now);
}
