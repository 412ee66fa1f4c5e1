/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Asymmetric fences. Where two sides each store and then load, both need a full fence between.
 * A side that does so all the time takes the light one, which costs nothing, and the rare side
 * pays for both: membarrier(2) interrupts every running thread of the processes that enrolled.
 */
#ifndef OS_FENCE_H
#define OS_FENCE_H

#include "base/compiler.h"

/* Takes milliseconds once a process has threads, so it is done early. Gives a negative errno. */
int os_fence_enrol(void);

/* The partner of other processes' light fences. Gives a negative errno if the kernel refuses. */
int os_heavy_fence(void);

/* It is a full one, unless this process has enrolled and its partner takes the heavy one. */
static inline void os_light_fence(bool partner_is_heavy)
{
	if (likely(partner_is_heavy))
		atomic_signal_fence(memory_order_seq_cst);
	else
		atomic_thread_fence(memory_order_seq_cst);
}

/* The same pair among the threads of this process, where the light side is a compiler barrier. */
int os_thread_fence_enrol(void);
void os_heavy_thread_fence(void);

#endif
