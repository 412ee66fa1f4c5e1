/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The windows that MPICH or Intel MPI is asked to allocate. Each lies in a segment that all its
 * ranks map. The MPI gets a window on that memory, and keeps the epochs. The accesses are ours.
 * Any other window has a segment only for its posts.
 */
#ifndef MPI_WINDOW_H
#define MPI_WINDOW_H

#include "mpich.h"

#include "os/cpu.h"
#include "segment/segment.h"

#include <sched.h>

#define SPINS_PER_YIELD 200

/* One rank's memory. */
struct window_part {
	mpich_aint size;
	mpich_aint unit;
	/* In the segment. At first, 1 if the rank lets its part lie apart from the one before. */
	size_t offset;
};

/* The segment starts with one for each rank, for accumulates. A flag for each pair's post follows.
 */
struct window_lock {
	alignas(LINE_PAIR) _Atomic bool held;
};

struct window {
	/* 0 if its memory is not in the segment. */
	int flavor;
	int rank;
	int ranks;
	_Atomic unsigned int flushes;
	struct window_part *parts;
	struct seg seg;
};

/* NULL if it is the MPI's alone. */
struct window *window_find(mpich_win handle);

/* NULL if its accesses are the MPI's. */
static inline struct window *window_of(mpich_win handle)
{
	struct window *window = window_find(handle);

	return window && window->flavor ? window : NULL;
}

/* In a loop that waits for another rank. */
static inline void window_pause(unsigned int spins)
{
	if (spins % SPINS_PER_YIELD)
		cpu_relax();
	else
		sched_yield();
}

void windows_mend(void);
void epochs_mend(void);
void accesses_mend(void);

#endif
