/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/minifloat.h"

#include <math.h>

static unsigned int sign_bit(struct util_minifloat format)
{
	return 1U << (format.exponent_bits + format.fraction_bits);
}

/* Magnitudes ascend with their bits. This is the first that is not a finite number. */
static unsigned int first_special(struct util_minifloat format)
{
	return sign_bit(format) - (format.has_infinity ? 1U << format.fraction_bits : 1);
}

static double magnitude(struct util_minifloat format, unsigned int bits)
{
	const unsigned int one = 1U << format.fraction_bits;
	const int bias = (1 << (format.exponent_bits - 1)) - 1;
	const int exponent = (int)(bits / one);

	return ldexp(exponent ? one + bits % one : bits,
		     (exponent ? exponent : 1) - bias - format.fraction_bits);
}

double util_minifloat_decode(struct util_minifloat format, uint16_t bits)
{
	const unsigned int rest = bits & (sign_bit(format) - 1);
	double value = magnitude(format, rest);

	if (rest >= first_special(format))
		value = format.has_infinity && rest == first_special(format) ? (double)INFINITY :
									       (double)NAN;
	return bits & sign_bit(format) ? -value : value;
}

uint16_t util_minifloat_encode(struct util_minifloat format, double value)
{
	const unsigned int sign = signbit(value) ? sign_bit(format) : 0;
	const double wanted = sign ? -value : value;
	unsigned int low = 0;

	if (isnan(value))
		return (uint16_t)(sign | (sign_bit(format) - 1));
	/* The first magnitude whose midpoint with the next one is not passed. */
	for (unsigned int high = first_special(format); low < high;) {
		const unsigned int bits = (low + high) / 2;
		const double midpoint = (magnitude(format, bits) + magnitude(format, bits + 1)) / 2;

		if (wanted > midpoint || (wanted >= midpoint && bits % 2))
			low = bits + 1;
		else
			high = bits;
	}
	return (uint16_t)(sign | low);
}
