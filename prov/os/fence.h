/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Asymmetric fences. Where two sides each store and then load, both need a full fence between.
 * A side that does so all the time takes the light one, which costs nothing, and the rare side
 * pays for both: membarrier(2) interrupts every running thread of the processes that enrolled.
 */
#ifndef OS_FENCE_H
#define OS_FENCE_H

#include "base/compiler.h"

struct os_light_fence {
	bool enrolled;
	/* Full fences until it enrols, which takes milliseconds in a threaded process; 0: never. */
	uint16_t countdown;
};

/* Whether this process may call os_heavy_fence(). */
bool os_heavy_fence_works(void);

/* The partner of other processes' light fences. False if the kernel refuses. */
bool os_heavy_fence(void);

void os_light_fence_init(struct os_light_fence *fence, bool partner_is_heavy);
void os_full_fence(struct os_light_fence *fence);

static inline void os_light_fence(struct os_light_fence *fence)
{
	if (likely(fence->enrolled))
		atomic_signal_fence(memory_order_seq_cst);
	else
		os_full_fence(fence);
}

/* The same pair among the threads of this process, where the light side is a compiler barrier. */
bool os_thread_fence_enrol(void);
void os_heavy_thread_fence(void);

#endif
