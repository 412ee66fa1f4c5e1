/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/atomic.h"

#include "base/bytes.h"
#include "util/abi.h"

#include <math.h>
#include <pthread.h>

/* A floating-point format of 8 or 16 bits: a sign, an exponent and a fraction, as in IEEE 754. */
struct minifloat {
	uint8_t exponent_bits;
	uint8_t fraction_bits;
	/* If not, the top exponent holds numbers too, and all ones is the only NaN. */
	bool has_infinity;
};

static unsigned int sign_bit(struct minifloat format)
{
	return 1U << (format.exponent_bits + format.fraction_bits);
}

/* Magnitudes ascend with their bits. This is the first that is not a finite number. */
static unsigned int first_special(struct minifloat format)
{
	return sign_bit(format) - (format.has_infinity ? 1U << format.fraction_bits : 1);
}

static double magnitude(struct minifloat format, unsigned int bits)
{
	const unsigned int one = 1U << format.fraction_bits;
	const int bias = (1 << (format.exponent_bits - 1)) - 1;
	const int exponent = (int)(bits / one);

	return ldexp(exponent ? one + bits % one : bits,
		     (exponent ? exponent : 1) - bias - format.fraction_bits);
}

static double minifloat_decode(struct minifloat format, uint16_t bits)
{
	const unsigned int rest = bits & (sign_bit(format) - 1);
	double value = magnitude(format, rest);

	if (rest >= first_special(format))
		value = format.has_infinity && rest == first_special(format) ? (double)INFINITY :
									       (double)NAN;
	return bits & sign_bit(format) ? -value : value;
}

/* Rounds to the nearest, ties to even. Too large a number becomes infinity, or else NaN. */
static uint16_t minifloat_encode(struct minifloat format, double value)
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

#define OP(op) (UINT32_C(1) << (op))
#define EQUALITY_OPS                                                                        \
	(OP(FI_SUM) | OP(ABI_DIFF) | OP(FI_PROD) | OP(FI_LOR) | OP(FI_LAND) | OP(FI_LXOR) | \
	 OP(FI_ATOMIC_READ) | OP(FI_ATOMIC_WRITE) | OP(FI_CSWAP) | OP(FI_CSWAP_NE))
#define ORDER_OPS                                                                     \
	(EQUALITY_OPS | OP(FI_MIN) | OP(FI_MAX) | OP(FI_CSWAP_LE) | OP(FI_CSWAP_LT) | \
	 OP(FI_CSWAP_GE) | OP(FI_CSWAP_GT))
#define INTEGER_OPS (ORDER_OPS | OP(FI_BOR) | OP(FI_BAND) | OP(FI_BXOR) | OP(FI_MSWAP))

/* One element, zero-padded. Its first bytes are the value, whatever the byte order. */
union element {
	uint64_t words[sizeof(long double _Complex) / sizeof(uint64_t)];
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
};

/* Changes the value as the operation says. */
typedef void combiner(unsigned int op, void *value, const void *operand, const void *comparand);

/* The cases of a combiner, in terms of the value v, the operand x and the comparand c. */
/* clang-format off */
#define EQUALITY_CASES(type)                                   \
	case FI_LOR:          v = (type)(v != 0 || x != 0); break;   \
	case FI_LAND:         v = (type)(v != 0 && x != 0); break;   \
	case FI_LXOR:         v = (type)((v != 0) != (x != 0)); break; \
	case FI_ATOMIC_WRITE: v = x; break;                    \
	case FI_CSWAP:        v = c == v ? x : v; break;       \
	case FI_CSWAP_NE:     v = c != v ? x : v; break;
#define ORDER_CASES                                      \
	case FI_MIN:          v = x < v ? x : v; break;  \
	case FI_MAX:          v = x > v ? x : v; break;  \
	case FI_CSWAP_LE:     v = c <= v ? x : v; break; \
	case FI_CSWAP_LT:     v = c < v ? x : v; break;  \
	case FI_CSWAP_GE:     v = c >= v ? x : v; break; \
	case FI_CSWAP_GT:     v = c > v ? x : v; break;
#define COMPLEX_CASES(type) EQUALITY_CASES(type)  \
	case FI_SUM:          v += x; break;      \
	case ABI_DIFF:        v -= x; break;      \
	case FI_PROD:         v *= x; break;
#define REAL_CASES(type) COMPLEX_CASES(type) ORDER_CASES
#define INTEGER_CASES(type) EQUALITY_CASES(type) ORDER_CASES             \
	case FI_SUM:          v = (type)((__uint128_t)v + (__uint128_t)x); break; \
	case ABI_DIFF:        v = (type)((__uint128_t)v - (__uint128_t)x); break; \
	case FI_PROD:         v = (type)((__uint128_t)v * (__uint128_t)x); break; \
	case FI_BOR:          v |= x; break;                             \
	case FI_BAND:         v &= x; break;                             \
	case FI_BXOR:         v ^= x; break;                             \
	case FI_MSWAP:        v = (type)((x & c) | (v & ~c)); break;

#define COMBINER(name, type, CASES)                                                              \
	static void name(unsigned int op, void *value, const void *operand, const void *comparand) \
	{                                                                                        \
		type v, x, c;                                                                    \
		memcpy(&v, value, sizeof(v));                                                    \
		memcpy(&x, operand, sizeof(x));                                                  \
		memcpy(&c, comparand, sizeof(c));                                                \
		switch (op) { CASES(type) default: return; }                                     \
		memcpy(value, &v, sizeof(v));                                                    \
	}

COMBINER(combine_int8, int8_t, INTEGER_CASES)
COMBINER(combine_uint8, uint8_t, INTEGER_CASES)
COMBINER(combine_int16, int16_t, INTEGER_CASES)
COMBINER(combine_uint16, uint16_t, INTEGER_CASES)
COMBINER(combine_int32, int32_t, INTEGER_CASES)
COMBINER(combine_uint32, uint32_t, INTEGER_CASES)
COMBINER(combine_int64, int64_t, INTEGER_CASES)
COMBINER(combine_uint64, uint64_t, INTEGER_CASES)
COMBINER(combine_int128, __int128_t, INTEGER_CASES)
COMBINER(combine_uint128, __uint128_t, INTEGER_CASES)
COMBINER(combine_float, float, REAL_CASES)
COMBINER(combine_double, double, REAL_CASES)
COMBINER(combine_long_double, long double, REAL_CASES)
COMBINER(combine_float_complex, float _Complex, COMPLEX_CASES)
COMBINER(combine_double_complex, double _Complex, COMPLEX_CASES)
COMBINER(combine_long_double_complex, long double _Complex, COMPLEX_CASES)
/* clang-format on */

static const struct datatype {
	size_t size;
	uint32_t ops;
	/* Without a combiner it is a small float, computed as a double. */
	combiner *combine;
	struct minifloat format;
} datatypes[] = {
	[FI_INT8] = { 1, INTEGER_OPS, .combine = combine_int8 },
	[FI_UINT8] = { 1, INTEGER_OPS, .combine = combine_uint8 },
	[FI_INT16] = { 2, INTEGER_OPS, .combine = combine_int16 },
	[FI_UINT16] = { 2, INTEGER_OPS, .combine = combine_uint16 },
	[FI_INT32] = { 4, INTEGER_OPS, .combine = combine_int32 },
	[FI_UINT32] = { 4, INTEGER_OPS, .combine = combine_uint32 },
	[FI_INT64] = { 8, INTEGER_OPS, .combine = combine_int64 },
	[FI_UINT64] = { 8, INTEGER_OPS, .combine = combine_uint64 },
	[FI_INT128] = { 16, INTEGER_OPS, .combine = combine_int128 },
	[FI_UINT128] = { 16, INTEGER_OPS, .combine = combine_uint128 },
	[FI_FLOAT] = { sizeof(float), ORDER_OPS, .combine = combine_float },
	[FI_DOUBLE] = { sizeof(double), ORDER_OPS, .combine = combine_double },
	[FI_LONG_DOUBLE] = { sizeof(long double), ORDER_OPS, .combine = combine_long_double },
	[FI_FLOAT_COMPLEX] = { 2 * sizeof(float), EQUALITY_OPS, .combine = combine_float_complex },
	[FI_DOUBLE_COMPLEX] = { 2 * sizeof(double), EQUALITY_OPS,
				.combine = combine_double_complex },
	[FI_LONG_DOUBLE_COMPLEX] = { 2 * sizeof(long double), EQUALITY_OPS,
				     .combine = combine_long_double_complex },
	[ABI_FLOAT16] = { 2, ORDER_OPS, .format = { 5, 10, true } },
	[ABI_BFLOAT16] = { 2, ORDER_OPS, .format = { 8, 7, true } },
	[ABI_FLOAT8_E4M3] = { 1, ORDER_OPS, .format = { 4, 3, false } },
	[ABI_FLOAT8_E5M2] = { 1, ORDER_OPS, .format = { 5, 2, true } },
};

size_t util_atomic_size(unsigned int datatype, unsigned int op)
{
	if (datatype >= ARRAY_SIZE(datatypes) || op > ABI_DIFF ||
	    !(datatypes[datatype].ops & OP(op)))
		return 0;
	return datatypes[datatype].size;
}

bool util_atomic_compares(unsigned int op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

bool util_atomic_known(unsigned int datatype, unsigned int op, uint32_t api_version)
{
	return api_version >= ABI_2_0 || (datatype < ABI_FLOAT16 && op < ABI_DIFF);
}

struct step {
	const struct datatype *type;
	unsigned int op;
	union element operand;
	union element comparand;
};

static double widen(const struct datatype *type, const union element *element)
{
	return minifloat_decode(type->format, type->size == 1 ? element->u8 : element->u16);
}

static NOINLINE void combine(const struct step *step, union element *value)
{
	const struct datatype *type = step->type;

	if (type->combine) {
		type->combine(step->op, value, &step->operand, &step->comparand);
	} else if (step->op == FI_ATOMIC_WRITE) {
		*value = step->operand;
	} else {
		const double operand = widen(type, &step->operand);
		const double comparand = widen(type, &step->comparand);
		double wide = widen(type, value);

		combine_double(step->op, &wide, &operand, &comparand);
		if (type->size == 1)
			value->u8 = (uint8_t)minifloat_encode(type->format, wide);
		else
			value->u16 = minifloat_encode(type->format, wide);
	}
}

/* One instruction where there is one, and else a compare-and-swap around the combiner. */
#define UPDATER(name, field, word)                                                                 \
	static void name(const struct step *step, _Atomic(word) *target, union element *old)       \
	{                                                                                          \
		const bool integer = step->type->ops == INTEGER_OPS;                               \
		union element value;                                                               \
                                                                                                   \
		if (step->op == FI_ATOMIC_READ) {                                                  \
			old->field = atomic_load(target);                                          \
		} else if (step->op == FI_ATOMIC_WRITE) {                                          \
			old->field = atomic_exchange(target, step->operand.field);                 \
		} else if (integer && step->op == FI_SUM) {                                        \
			old->field = atomic_fetch_add(target, step->operand.field);                \
		} else if (integer && step->op == FI_CSWAP) {                                      \
			old->field = step->comparand.field;                                        \
			atomic_compare_exchange_strong(target, &old->field, step->operand.field);  \
		} else {                                                                           \
			old->field = atomic_load(target);                                          \
			do {                                                                       \
				value.field = old->field;                                          \
				combine(step, &value);                                             \
			} while (!atomic_compare_exchange_weak(target, &old->field, value.field)); \
		}                                                                                  \
	}

UPDATER(update_8, u8, uint8_t)
UPDATER(update_16, u16, uint16_t)
UPDATER(update_32, u32, uint32_t)
UPDATER(update_64, u64, uint64_t)

/* What the processor cannot do runs only in the process that owns the memory, under this lock. */
static NOINLINE void update_locked(const struct step *step, void *target, union element *old)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	union element value;

	pthread_mutex_lock(&mutex);
	memcpy(old, target, step->type->size);
	value = *old;
	if (step->op != FI_ATOMIC_READ) {
		combine(step, &value);
		memcpy(target, &value, step->type->size);
	}
	pthread_mutex_unlock(&mutex);
}

static void update(const struct step *step, void *target, union element *old)
{
	const size_t size = step->type->size;

	if (!util_atomic_is_lock_free(size, (uintptr_t)target))
		update_locked(step, target, old);
	else if (size == sizeof(uint64_t))
		update_64(step, target, old);
	else if (size == sizeof(uint32_t))
		update_32(step, target, old);
	else if (size == sizeof(uint16_t))
		update_16(step, target, old);
	else
		update_8(step, target, old);
}

static void take_element(union element *element, const char **array, size_t size)
{
	if (size == sizeof(element->u64))
		memcpy(&element->u64, *array, sizeof(element->u64));
	else
		copy_short(element, *array, size);
	*array += size;
}

void util_atomic_apply(struct util_atomic *atomic, void *target, size_t len)
{
	struct step step = { .type = &datatypes[atomic->datatype], .op = atomic->op };
	const size_t size = step.type->size;
	union element old = { 0 };

	for (size_t done = 0; done < len; done += size) {
		if (step.op != FI_ATOMIC_READ)
			take_element(&step.operand, &atomic->operands, size);
		if (util_atomic_compares(step.op))
			take_element(&step.comparand, &atomic->comparands, size);
		update(&step, (char *)target + done, &old);
		if (atomic->results) {
			copy_short(atomic->results, &old, size);
			atomic->results += size;
		}
	}
}
