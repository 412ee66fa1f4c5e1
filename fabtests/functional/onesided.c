/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* RMA and atomics: served by the target, by kernel copy, and through windows. */
#include "node.h"

#include <complex.h>
#include <fi_shm/segment.h>
#include <sys/syscall.h>

#define REGION_SIZE (4 * MIB)
#define BOTH (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* Rank 1's memory, which rank 0 names by base and key. */
struct region {
	struct fi_shm_seg *seg;
	struct fid_mr *mr;
	char *mem;
	struct {
		uint64_t base;
		uint64_t key;
	} * far;
};

static void start(struct node *node, int ranks, const struct setup *setup, struct region *region,
		  bool shared)
{
	*region = (struct region){ .far = test_shared(sizeof(*region->far)) };
	if (team_start(node, ranks, setup) == 1) {
		if (shared)
			OK(fi_shm_seg_open(&(struct fi_shm_seg_attr){ test_path("window"),
								      .size = REGION_SIZE + 64 },
					   &region->seg));
		region->mem = (char *)(shared ? fi_shm_seg_addr(region->seg) :
						test_buffer(REGION_SIZE + 64)) +
			      64;
		OK(fi_mr_reg(node->domain, region->mem, REGION_SIZE, BOTH, 0, 77, 0, &region->mr,
			     NULL));
		region->far->key = fi_mr_key(region->mr);
		region->far->base = setup->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)region->mem : 0;
	}
	team_meet(node);
}

static void finish(struct node *node, const struct region *region)
{
	team_meet(node);
	if (region->mr)
		OK(fi_close(&region->mr->fid));
	if (region->seg)
		OK(fi_shm_seg_close(region->seg));
	team_end(node);
}

/* The write scatters two halves in swapped order, and the read that follows at once undoes that. */
static void write_and_read(const struct node *node, const struct region *region)
{
	char *out = test_buffer(LARGEST_SIZE);
	char *in = test_buffer(LARGEST_SIZE);

	for_each_size (size) {
		const uint64_t base = region->far->base + 3;
		const uint64_t key = region->far->key;
		const struct fi_rma_iov far[] = { { base + size - size / 2, size / 2, key },
						  { base, size - size / 2, key } };
		const struct iovec from[] = { { out, size / 3 },
					      { out + size / 3, size - size / 3 } };
		const struct iovec to[] = { { in, size - size / 4 },
					    { in + size - size / 4, size / 4 } };

		test_fill(out, size, size);
		POST(node,
		     fi_writemsg(node->ep,
				 &(struct fi_msg_rma){ from, NULL, 2, 1, far, 2, NULL, 0 }, 0));
		POST(node, fi_readmsg(node->ep,
				      &(struct fi_msg_rma){ to, NULL, 2, 1, far, 2, NULL, 0 }, 0));
		POST(node, fi_inject_write(node->ep, "later", 5, 1, base, key));
		node_await(node, 2);
		CHECK(test_holds(in, size, size));
		POST(node, fi_write(node->ep, out, size, NULL, 1, base, key, NULL));
		POST(node, fi_readv(node->ep, to, NULL, 2, 1, base, key, NULL));
		node_await(node, 2);
		CHECK(test_holds(in, size, size));
	}
}

static void run_rma(int mr_mode, bool shared)
{
	struct region region;
	struct node node;

	start(&node, 2,
	      SETUP(.mr_mode = mr_mode, .order = FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW),
	      &region, shared);
	if (!node.rank)
		write_and_read(&node, &region);
	team_meet(&node);
	CHECK(!node.rank || (test_holds(region.mem + 3, LARGEST_SIZE, LARGEST_SIZE) &&
			     test_all(region.mem, 3, 0)));
	finish(&node, &region);
}

TEST(rma_by_offset)
{
	run_rma(0, false);
}

TEST(rma_by_address_when_kernel_copies_are_refused)
{
	test_forbid(SYS_process_vm_writev);
	run_rma(FI_MR_VIRT_ADDR | FI_MR_PROV_KEY, false);
}

TEST(rma_through_a_window)
{
	run_rma(FI_MR_VIRT_ADDR | FI_MR_ALLOCATED, true);
}

TEST(a_window_needs_neither_the_kernel_nor_the_target)
{
	const uint64_t one = 1;
	struct region region;
	struct node node;
	uint64_t old;

	test_forbid(SYS_process_vm_readv);
	start(&node, 2, WINDOWS, &region, true);
	if (node.rank) {
		test_fill(region.mem + 64, MIB, 9);
		OK(fi_tsend(node.ep, region.mem + 64, MIB, NULL, 0, 9, NULL));
	}
	team_meet(NULL);
	if (!node.rank) {
		node_receive(&node, 1, MIB, 9);
		write_and_read(&node, &region);
		OK(fi_inject_write(node.ep, &one, 8, 1, 0, 77));
		OK(fi_fetch_atomic(node.ep, &one, 1, NULL, &old, NULL, 1, 0, 77, FI_UINT64, FI_SUM,
				   NULL));
		node_await(&node, 1);
		EQUAL(old, 1);
	}
	team_meet(NULL);
	finish(&node, &region);
}

TEST(reads_of_private_memory_do_not_wait_for_a_busy_target)
{
	char *buf = test_buffer(MIB);
	struct region region;
	struct node node;

	start(&node, 2, PLAIN, &region, false);
	if (node.rank)
		test_fill(region.mem, MIB, 4);
	team_meet(NULL);
	for (size_t size = 8; !node.rank && size <= MIB; size *= 128) {
		OK(fi_read(node.ep, buf, size, NULL, 1, 0, 77, NULL));
		node_await(&node, 1);
		CHECK(test_holds(buf, size, 4));
	}
	team_meet(NULL);
	finish(&node, &region);
}

/* The lane has been the faster route by the time that the target stops polling. */
TEST(large_accesses_go_on_when_their_target_starts_to_compute)
{
	char *out = test_buffer(MIB);
	char *in = test_buffer(MIB);
	struct region region;
	struct node node;

	start(&node, 3, PLAIN, &region, false);
	for (size_t size = 5000; size <= MIB; size *= 3) {
		for (int computes = 0; computes < 2; computes++) {
			for (uint64_t i = 0; node.rank != 1 && i < 100; i++) {
				test_fill(out, size, i);
				POST(&node, fi_write(node.ep, out, size, NULL, 1,
						     (size_t)node.rank * MIB, 77, NULL));
				POST(&node, fi_read(node.ep, in, size, NULL, 1,
						    (size_t)node.rank * MIB, 77, NULL));
				node_await(&node, 2);
				CHECK(test_holds(in, size, i));
			}
			team_meet(computes ? NULL : &node);
		}
		/* No write that was done again lands late. */
		node_progress(&node, 5);
		CHECK(node.rank != 1 || test_holds(region.mem, size, 99));
		team_meet(&node);
	}
	finish(&node, &region);
}

static void add_and_write(const struct node *node, char *buf)
{
	const uint64_t one = 1;
	uint64_t old;

	for (int i = 0; i < 200; i++) {
		POST(node, fi_fetch_atomic(node->ep, &one, 1, NULL, &old, NULL, 1, 0, 77, FI_UINT64,
					   FI_SUM, NULL));
		node_await(node, 1);
	}
	POST(node, fi_write(node->ep, buf, MIB, NULL, 1, MIB, 77, NULL));
	POST(node, fi_read(node->ep, buf + MIB, MIB, NULL, 1, MIB, 77, NULL));
	node_await(node, 2);
	CHECK(test_holds(buf + MIB, MIB, 5));
}

TEST(passive_progress_serves_a_target_that_computes_or_polls_by_turns)
{
	char *buf = test_buffer(2 * MIB);
	struct region region;
	struct node node;

	setenv("FI_SHM_PASSIVE_PROGRESS", " Yes", 1);
	setenv("FI_SHM_DISABLE_CMA", "yes", 1);
	test_fill(buf, MIB, 5);
	start(&node, 4, SETUP(.order = FI_ORDER_RAW), &region, false);
	for (uint64_t turn = 1; turn <= 6; turn++) {
		if (node.rank != 1)
			add_and_write(&node, buf);
		team_meet(turn % 2 ? NULL : &node);
		if (region.mem)
			EQUAL(*(_Atomic uint64_t *)(void *)region.mem, turn * 3 * 200);
		team_meet(&node);
	}
	finish(&node, &region);
}

static void expect_refusals(const struct node *node, uint64_t addr, uint64_t key, int err)
{
	char *buf = memset(test_buffer(MIB), 1, MIB);

	for (size_t size = 8; size <= MIB; size *= 128) {
		OK(fi_write(node->ep, buf, size, NULL, 1, addr, key, NULL));
		EQUAL(cq_next(node->cq).err, err);
	}
	OK(fi_atomic(node->ep, buf, 1, NULL, 1, addr, key, FI_UINT64, FI_SUM, NULL));
	EQUAL(cq_next(node->cq).err, err);
}

TEST(refused_accesses_change_nothing)
{
	struct fid_mr *read_only = NULL;
	struct region region;
	struct node node;

	start(&node, 2, WINDOWS, &region, true);
	if (node.rank) {
		const struct iovec halves[] = { { region.mem, MIB }, { region.mem + MIB, MIB } };

		OK(fi_mr_regv(node.domain, halves, 2, FI_REMOTE_READ, 0, 78, 0, &read_only, NULL));
	}
	team_meet(&node);
	if (!node.rank) {
		expect_refusals(&node, 0, 76, FI_ENOKEY);
		expect_refusals(&node, 0, 78, FI_EACCES);
		expect_refusals(&node, REGION_SIZE - 7, 77, FI_EACCES);
		expect_refusals(&node, UINT64_MAX - 3, 77, FI_EACCES);
		OK(fi_read(node.ep, test_buffer(1), 1, NULL, 1, 0, 77, NULL));
		node_await(&node, 1);
	}
	team_meet(&node);
	if (region.mr && read_only) {
		OK(fi_close(&region.mr->fid));
		OK(fi_close(&read_only->fid));
	}
	region.mr = NULL;
	team_meet(&node);
	if (!node.rank)
		expect_refusals(&node, 0, 77, FI_ENOKEY);
	team_meet(&node);
	CHECK(!node.rank || test_all(region.mem, REGION_SIZE, 0));
	finish(&node, &region);
}

static void count_up(const struct node *node, uint64_t from, uint64_t to)
{
	const uint64_t one = 1;
	uint64_t old;

	for (; from < to; from++) {
		OK(fi_fetch_atomic(node->ep, &one, 1, NULL, &old, NULL, 1, 0, 77, FI_UINT64, FI_SUM,
				   NULL));
		node_await(node, 1);
		EQUAL(old, from);
	}
}

TEST(a_key_that_is_in_constant_use_follows_its_region)
{
	uint64_t *private = test_buffer(sizeof(*private));
	struct region region;
	struct node node;

	start(&node, 2, WINDOWS, &region, true);
	if (region.mr) {
		OK(fi_close(&region.mr->fid));
		region.mr = node_register(&node, private, sizeof(*private), BOTH, 77);
	}
	team_meet(&node);
	if (!node.rank) {
		count_up(&node, 0, 1000);
		expect_refusals(&node, 1, 77, FI_EACCES);
	}
	team_meet(&node);
	if (region.mr) {
		OK(fi_close(&region.mr->fid));
		region.mr = node_register(&node, region.mem, REGION_SIZE, BOTH, 77);
	}
	team_meet(&node);
	if (!node.rank)
		count_up(&node, 0, 10);
	team_meet(NULL);
	EQUAL(*private, node.rank ? 1000 : 0);
	finish(&node, &region);
}

TEST(a_region_under_a_stalled_write_is_busy)
{
	struct region region;
	struct node node;

	setenv("FI_SHM_DISABLE_CMA", "yes", 1);
	start(&node, 2, PLAIN, &region, false);
	team_meet(NULL);
	if (!node.rank)
		OK(fi_write(node.ep, test_buffer(REGION_SIZE), REGION_SIZE, NULL, 1, 0, 77, NULL));
	team_meet(NULL);
	if (region.mr)
		EQUAL(fi_close(&region.mr->fid), -FI_EBUSY);
	team_meet(NULL);
	if (!node.rank)
		node_await(&node, 1);
	finish(&node, &region);
}

TEST(targets_hear_of_accesses_and_a_fence_orders_them)
{
	struct fid_cntr *of_region = NULL;
	struct region region;
	struct node node;
	char *buf = test_buffer(MIB);

	start(&node, 2, SETUP(.caps = FI_RMA_EVENT | FI_FENCE, .counted = BOTH | FI_WRITE), &region,
	      false);
	if (region.mr) {
		OK(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ 0 }, &of_region, NULL));
		OK(fi_mr_bind(region.mr, &of_region->fid, FI_REMOTE_WRITE));
	}
	team_meet(&node);
	if (of_region) {
		OK(fi_cntr_wait(of_region, 2, 5000));
		for (uint64_t data = 1; data <= 2; data++) {
			const struct fi_cq_err_entry entry = cq_next(node.cq);

			EQUAL(entry.data, data);
			EQUAL(entry.flags, (FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA));
		}
		node_receive(&node, 0, 0, 0);
		EQUAL(fi_cntr_read(node.cntr), 3);
		EQUAL(fi_cntr_read(of_region), 2);
		CHECK(test_holds(region.mem, MIB, 1));
		OK(fi_close(&region.mr->fid));
		OK(fi_close(&of_region->fid));
		region.mr = NULL;
	} else {
		test_fill(buf, MIB, 1);
		OK(fi_inject_writedata(node.ep, buf, 8, 1, 1, 2 * MIB, 77));
		OK(fi_writedata(node.ep, buf, MIB, NULL, 2, 1, 0, 77, NULL));
		OK(fi_read(node.ep, test_buffer(8), 8, NULL, 1, 0, 77, NULL));
		OK(fi_tsendmsg(node.ep, &(struct fi_msg_tagged){ .addr = 1, .context = buf },
			       FI_FENCE));
		node_await(&node, 2);
		CHECK(cq_next(node.cq).op_context == buf);
		EQUAL(fi_cntr_read(node.cntr), 2);
	}
	finish(&node, &region);
}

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
		EQUAL(fi_atomic(node->ep, at, 1, NULL, 1, 0, 77, type, op, NULL), -FI_EOPNOTSUPP);
		return false;
	}
	EQUAL(count, (compares ? 2048 : 4096) / size);
	OK(fi_inject_atomic(node->ep, at, 1, 1, offset, 77, type, FI_ATOMIC_WRITE));
	if (compares)
		OK(fi_compare_atomic(node->ep, at + size, 1, NULL, at + 2 * size, NULL,
				     at + 3 * size, NULL, 1, offset, 77, type, op, NULL));
	else
		OK(fi_fetch_atomic(node->ep, at + size, 1, NULL, at + 3 * size, NULL, 1, offset, 77,
				   type, op, NULL));
	OK(fi_fetch_atomic(node->ep, NULL, 1, NULL, at + 4 * size, NULL, 1, offset, 77, type,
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

		OK(fi_inject_write(node->ep, &six_and_three[i][0], 2, 1, 0, 77));
		OK(fi_inject_atomic(node->ep, &six_and_three[i][1], 1, 1, 0, 77,
				    (enum fi_datatype)(16 + i), (enum fi_op)19));
		OK(fi_read(node->ep, &result, 2, NULL, 1, 0, 77, NULL));
		node_await(node, 1);
		EQUAL(result, six_and_three[i][1]);
	}
}

TEST(every_atomic_aligned_and_not)
{
	struct region region;
	struct node node;

	start(&node, 2, WINDOWS, &region, true);
	if (!node.rank) {
		try_all(&node, 64);
		try_all(&node, 61);
		try_small_floats(&node);
	}
	finish(&node, &region);
}

/* Rank 0 uses the window, rank 2 an alias that only the target serves, rank 1 its processor. */
TEST(atomics_stay_atomic_when_paths_mix)
{
	const uint64_t one = 1;
	struct fid_mr *alias = NULL;
	struct region region;
	struct node node;

	start(&node, 3, WINDOWS, &region, true);
	if (node.rank == 1)
		OK(fi_mr_regv(node.domain,
			      (struct iovec[]){ { region.mem, 8 }, { region.mem + 8, 8 } }, 2, BOTH,
			      0, 79, 0, &alias, NULL));
	team_meet(&node);
	for (int i = 0; i < 20000; i++) {
		if (node.rank == 1)
			atomic_fetch_add((_Atomic uint64_t *)(void *)region.mem, 1);
		else
			POST(&node, fi_atomic(node.ep, &one, 1, NULL, 1, 0,
					      77 + (uint64_t)node.rank, FI_UINT64, FI_SUM, NULL));
		fi_cq_read(node.cq, NULL, 0);
	}
	node_await(&node, node.rank == 1 ? 0 : 20000);
	team_meet(&node);
	if (alias) {
		CHECK(*(const uint64_t *)(void *)region.mem == 60000);
		OK(fi_close(&alias->fid));
	}
	finish(&node, &region);
}
