/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "base/bytes.h"

#ifdef __x86_64__
#include <immintrin.h>

#define BLOCK (4 * sizeof(__m256i))

__attribute__((target("avx2"))) static void copy_blocks(char *to, const char *from, size_t len)
{
	/* The last block overlaps the one before. */
	for (size_t at = 0;; at = min_u64(at + BLOCK, len - BLOCK)) {
#pragma GCC unroll 4
		for (size_t i = 0; i < BLOCK; i += sizeof(__m256i))
			_mm256_storeu_si256((void *)(to + at + i),
					    _mm256_loadu_si256((const void *)(from + at + i)));
		if (at == len - BLOCK)
			return;
	}
}
#endif

void copy_by_vectors(void *to, const void *from, size_t len)
{
#ifdef __x86_64__
	if (len > 4 * BLOCK && __builtin_cpu_supports("avx2")) {
		copy_blocks(to, from, len);
		return;
	}
#endif
	memcpy(to, from, len);
}
