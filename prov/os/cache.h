/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Control over where copied bytes end up: in this core's cache, or in memory. */
#ifndef OS_CACHE_H
#define OS_CACHE_H

#include "base/compiler.h"

#include <string.h>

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
