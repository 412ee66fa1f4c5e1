/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Hashes. File names are made of them, so their values are part of the stored format. */
#ifndef BASE_HASH_H
#define BASE_HASH_H

#include <stdint.h>

/* Multiples of this, by consecutive numbers, differ as much as they can in their high bits. */
#define HASH_GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

/* Folds the two halves of a full product, so that every bit of both inputs counts. */
static inline uint64_t hash_mix(uint64_t a, uint64_t b)
{
	const __uint128_t product =
		(__uint128_t)(a ^ HASH_GOLDEN_RATIO) * (b ^ 0xd1b54a32d192ed03U);

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_text(uint64_t seed, const char *text)
{
	uint64_t hash = seed;

	for (; *text; text++)
		hash = hash_mix(hash, (unsigned char)*text);
	return hash_mix(hash, seed);
}

#endif
