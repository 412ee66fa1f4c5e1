/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Floating-point formats of 8 and 16 bits: a sign, an exponent and a fraction, as in IEEE 754. */
#ifndef UTIL_MINIFLOAT_H
#define UTIL_MINIFLOAT_H

#include <stdbool.h>
#include <stdint.h>

struct util_minifloat {
	uint8_t exponent_bits;
	uint8_t fraction_bits;
	/* If not, the top exponent holds numbers too, and all ones is the only NaN. */
	bool has_infinity;
};

double util_minifloat_decode(struct util_minifloat format, uint16_t bits);

/* Rounds to the nearest, ties to even. Too large a number becomes infinity, or else NaN. */
uint16_t util_minifloat_encode(struct util_minifloat format, double value);

#endif
