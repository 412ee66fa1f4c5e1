/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Atomics: each operation, datatype and verb. */
#include "region.h"

#include <complex.h>

#define IN_ORDER SETUP(.mr_mode = FI_MR_ALLOCATED, .order = FI_ORDER_RAW | FI_ORDER_WAW)

/* With 6 at the target, 3 as the operand and 5 as the comparand. */
static const int outcomes[] = {
	[FI_MIN] = 3,	   [FI_MAX] = 6,      [FI_SUM] = 9,	    [FI_PROD] = 18,
	[FI_LOR] = 1,	   [FI_LAND] = 1,     [FI_BOR] = 7,	    [FI_BAND] = 2,
	[FI_LXOR] = 0,	   [FI_BXOR] = 5,     [FI_ATOMIC_READ] = 6, [FI_ATOMIC_WRITE] = 3,
	[FI_CSWAP] = 6,	   [FI_CSWAP_NE] = 3, [FI_CSWAP_LE] = 3,    [FI_CSWAP_LT] = 3,
	[FI_CSWAP_GE] = 6, [FI_CSWAP_GT] = 6, [FI_MSWAP] = 3,
};

static bool apply(const struct node *node, enum fi_datatype type, enum fi_op op, size_t offset,
		  void *values, size_t size)
{
	char *at = values;
	const bool compares = op >= FI_CSWAP;
	size_t count;

	if ((compares ? fi_compare_atomicvalid : fi_fetch_atomicvalid)(node->ep, type, op,
								       &count)) {
		EQUAL(fi_atomic(node->ep, at, 1, NULL, 1, 0, KEY, type, op, NULL), -FI_EOPNOTSUPP);
		return false;
	}
	EQUAL(count, (compares ? 2048 : 4096) / size);
	EQUAL(fi_atomicvalid(node->ep, type, op, &count),
	      compares || op == FI_ATOMIC_READ ? -FI_EOPNOTSUPP : 0);
	OK(fi_inject_atomic(node->ep, at, 1, 1, offset, KEY, type, FI_ATOMIC_WRITE));
	if (compares)
		OK(fi_compare_atomic(node->ep, at + size, 1, NULL, at + 2 * size, NULL,
				     at + 3 * size, NULL, 1, offset, KEY, type, op, NULL));
	else
		OK(fi_fetch_atomic(node->ep, at + size, 1, NULL, at + 3 * size, NULL, 1, offset,
				   KEY, type, op, NULL));
	OK(fi_fetch_atomic(node->ep, NULL, 1, NULL, at + 4 * size, NULL, 1, offset, KEY, type,
			   FI_ATOMIC_READ, NULL));
	node_await(node, 2);
	return true;
}

#define TRY(datatype, type, valid_ops)                                                     \
	for (size_t op = 0, valid = 0; op < ARRAY_SIZE(outcomes); op++) {                  \
		type values[5] = { 6, 3, 5 };                                              \
                                                                                           \
		if (apply(node, datatype, (enum fi_op)op, offset, values, sizeof(type)) && \
		    ++valid)                                                               \
			CHECK(values[3] == 6 && values[4] == (type)outcomes[op]);          \
		CHECK(op != FI_MSWAP || valid == (valid_ops));                             \
	}

static void try_all(const struct node *node, size_t offset)
{
	TRY(FI_INT8, int8_t, 19);
	TRY(FI_UINT8, uint8_t, 19);
	TRY(FI_INT16, int16_t, 19);
	TRY(FI_UINT16, uint16_t, 19);
	TRY(FI_INT32, int32_t, 19);
	TRY(FI_UINT32, uint32_t, 19);
	TRY(FI_INT64, int64_t, 19);
	TRY(FI_UINT64, uint64_t, 19);
	TRY(FI_INT128, __int128_t, 19);
	TRY(FI_UINT128, __uint128_t, 19);
	TRY(FI_FLOAT, float, 15);
	TRY(FI_DOUBLE, double, 15);
	TRY(FI_LONG_DOUBLE, long double, 15);
	TRY(FI_FLOAT_COMPLEX, float complex, 9);
	TRY(FI_DOUBLE_COMPLEX, double complex, 9);
	TRY(FI_LONG_DOUBLE_COMPLEX, long double complex, 9);
}

/* libfabric 2's small floats and FI_DIFF, by number: 6 - 3 in each format. */
static void try_small_floats(const struct node *node)
{
	static const uint16_t six_and_three[][2] = {
		{ 0x4600, 0x4200 }, { 0x40c0, 0x4040 }, { 0x4c, 0x44 }, { 0x46, 0x42 }
	};

	for (unsigned int i = 0; i < ARRAY_SIZE(six_and_three); i++) {
		uint16_t result = 0;

		OK(fi_inject_write(node->ep, &six_and_three[i][0], 2, 1, 0, KEY));
		OK(fi_inject_atomic(node->ep, &six_and_three[i][1], 1, 1, 0, KEY,
				    (enum fi_datatype)(16 + i), (enum fi_op)19));
		OK(fi_read(node->ep, &result, 2, NULL, 1, 0, KEY, NULL));
		node_await(node, 1);
		EQUAL(result, six_and_three[i][1]);
	}
}

TEST(every_atomic_aligned_and_not)
{
	struct region region;
	struct node node;

	region_start(&node, 2, IN_ORDER, &region, SEGMENT);
	if (!node.rank) {
		try_all(&node, 64);
		try_all(&node, 61);
		try_small_floats(&node);
	}
	region_finish(&node, &region);
}

/* Rank 0 uses the window, rank 2 an alias that only the target serves, rank 1 its processor. */
TEST(atomics_stay_atomic_when_paths_mix)
{
	const uint64_t one = 1;
	struct fid_mr *alias = NULL;
	struct region region;
	struct node node;

	region_start(&node, 3, WINDOWS, &region, SEGMENT);
	if (node.rank == 1)
		OK(fi_mr_regv(node.domain,
			      (struct iovec[]){ { region.mem, 8 }, { region.mem + 8, 8 } }, 2, BOTH,
			      0, KEY + 2, 0, &alias, NULL));
	team_meet(&node);
	for (int i = 0; i < 20000; i++) {
		if (node.rank == 1)
			atomic_fetch_add((_Atomic uint64_t *)(void *)region.mem, 1);
		else
			POST(&node, fi_atomic(node.ep, &one, 1, NULL, 1, 0,
					      KEY + (uint64_t)node.rank, FI_UINT64, FI_SUM, NULL));
		fi_cq_read(node.cq, NULL, 0);
	}
	node_await(&node, node.rank == 1 ? 0 : 20000);
	team_meet(&node);
	if (alias) {
		CHECK(*(const uint64_t *)(void *)region.mem == 60000);
		OK(fi_close(&alias->fid));
	}
	region_finish(&node, &region);
}

#define ELEMENTS 3
#define VALUES(...) ((uint32_t[ELEMENTS]){ __VA_ARGS__ })
/* Three elements as a list of two buffers, the first of which has so many. */
#define LIST(values, first) \
	((struct fi_ioc[]){ { values, first }, { (values) + (first), ELEMENTS - (first) } })

static void expect_values(const uint32_t *values, const uint32_t *expected)
{
	for (size_t i = 0; i < ELEMENTS; i++)
		EQUAL(values[i], expected[i]);
}

/* The lists of one call break at different places. Each result shows the call before it. */
static void use_list_verbs(const struct node *node)
{
	uint32_t operands[] = { 1, 2, 3 };
	uint32_t comparands[] = { 2, 0, 6 };
	uint32_t old[ELEMENTS];

	OK(fi_atomicv(node->ep, LIST(operands, 1), NULL, 2, TARGET, 0, KEY, FI_UINT32, FI_SUM,
		      operands));
	node_expect_success(node, operands);
	OK(fi_fetch_atomicv(node->ep, LIST(operands, 1), NULL, 2, LIST(old, 2), NULL, 2, TARGET, 0,
			    KEY, FI_UINT32, FI_SUM, old));
	node_expect_success(node, old);
	expect_values(old, VALUES(1, 2, 3));
	OK(fi_compare_atomicv(node->ep, LIST(operands, 2), NULL, 2, LIST(comparands, 1), NULL, 2,
			      LIST(old, 2), NULL, 2, TARGET, 0, KEY, FI_UINT32, FI_CSWAP, old));
	node_expect_success(node, old);
	expect_values(old, VALUES(2, 4, 6));
}

/* Their two ranges name the target's elements in the order 2, 0, 1. */
static void use_described_verbs(const struct node *node)
{
	const struct fi_rma_ioc ranges[] = { { 2 * sizeof(uint32_t), 1, KEY }, { 0, 2, KEY } };
	uint32_t operands[] = { 10, 20, 30 };
	uint32_t comparands[] = { 23, 41, 0 };
	uint32_t old[ELEMENTS];
	struct fi_msg_atomic msg = { LIST(operands, 2), NULL,	2,  TARGET, ranges, 2,
				     FI_UINT32,		FI_SUM, old };

	OK(fi_atomicmsg(node->ep, &msg, 0));
	node_expect_success(node, old);
	OK(fi_fetch_atomicmsg(node->ep, &msg, LIST(old, 1), NULL, 2, 0));
	node_expect_success(node, old);
	expect_values(old, VALUES(13, 21, 34));
	msg.op = FI_CSWAP;
	OK(fi_compare_atomicmsg(node->ep, &msg, LIST(comparands, 1), NULL, 2, LIST(old, 1), NULL, 2,
				0));
	node_expect_success(node, old);
	expect_values(old, VALUES(23, 41, 64));
}

static void use_lists(enum backing backing)
{
	struct region region;
	struct node node;

	region_start(&node, 2, WINDOWS, &region, backing);
	if (!node.rank) {
		use_list_verbs(&node);
		use_described_verbs(&node);
	}
	team_meet(&node);
	if (node.rank)
		expect_values((uint32_t *)(void *)region.mem, VALUES(20, 64, 10));
	region_finish(&node, &region);
}

TEST(atomics_take_lists_in_a_window)
{
	use_lists(SEGMENT);
}

TEST(atomics_take_lists_when_their_target_serves_them)
{
	use_lists(TWO_BUFFERS);
}
