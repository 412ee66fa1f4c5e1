/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What we ask of the processor: fences, and stores that go around or ahead of its caches. */
#ifndef OS_CPU_H
#define OS_CPU_H

#include "base/compiler.h"

#include <string.h>

/* Asymmetric fences. Where two sides each store and then load, both need a full fence between. A
 * side that does so all the time takes the light one, which costs nothing, and the rare side pays
 * for both: membarrier(2) interrupts every running thread of the processes that enrolled. Enrolling
 * takes milliseconds once a process has threads, so it is done early. */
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

/* Whether a load from this address would succeed. */
bool os_can_read(const void *address);

/* Whether this node has a GPU or its like beside its processors. */
bool os_has_accelerator(bool but_nvidias);

/* Of the third level, or SIZE_MAX. libc may count those of all of a processor's dies as one. */
size_t os_shared_cache_size(void);

#ifdef __SSE2__
#include <emmintrin.h>

#define OS_CAN_BYPASS_CACHE true

/*
 * Copies to the start of a cache line with stores that go straight to memory, and orders them
 * before later stores. A core that shares no cache with us reads memory several times faster
 * than it takes lines out of our cache.
 */
static inline void os_copy_non_temporal(void *to, const void *from, size_t len)
{
	__m128i *out = to;
	const char *in = from;
	size_t done = 0;

	for (; len - done >= CACHE_LINE; done += CACHE_LINE)
#pragma GCC unroll 4
		for (size_t i = 0; i < CACHE_LINE; i += sizeof(*out))
			_mm_stream_si128(out++, _mm_loadu_si128((const void *)(in + done + i)));
	memcpy(out, in + done, len - done);
	_mm_sfence();
}
#else
#define OS_CAN_BYPASS_CACHE false
#define os_copy_non_temporal memcpy
#endif

/* Moves lines to the cache that cores share. Of x86 processors, those that cannot ignore it. */
static inline void os_demote(const void *start, size_t len)
{
#ifdef __x86_64__
	/* This is cldemote (%rax), which older assemblers lack. */
	for (size_t at = 0; at < len; at += CACHE_LINE)
		__asm__ volatile(".byte 0x0f, 0x1c, 0x00"
				 :
				 : "a"((const char *)start + at)
				 : "memory");
#endif
}

/* Starts to take a line from whoever holds it, so that a store to it will not wait. */
static inline void os_prefetch_for_write(const void *line)
{
#ifdef __x86_64__
	/* Every x86-64 takes this instruction, but compilers want a flag for it. */
	__asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
	__builtin_prefetch(line, 1);
#endif
}

#endif
