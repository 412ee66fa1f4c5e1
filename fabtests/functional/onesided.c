/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads and writes by each route: their bytes, order and refusal, and who hears of them. */
#include "region.h"

#include <sys/syscall.h>

#define DATA_ORDERS (FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)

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

static void run_rma(int mr_mode, enum backing backing)
{
	struct region region;
	struct node node;

	region_start(&node, 2, SETUP(.mr_mode = mr_mode, .order = DATA_ORDERS), &region, backing);
	if (!node.rank)
		write_and_read(&node, &region);
	team_meet(&node);
	CHECK(!node.rank || (test_holds(region.mem + 3, LARGEST_SIZE, LARGEST_SIZE) &&
			     test_all(region.mem, 3, 0)));
	region_finish(&node, &region);
}

TEST(rma_by_offset)
{
	run_rma(0, PRIVATE_MEMORY);
}

TEST(rma_by_address_when_kernel_copies_are_refused)
{
	test_forbid(SYS_process_vm_writev);
	run_rma(FI_MR_VIRT_ADDR | FI_MR_PROV_KEY, PRIVATE_MEMORY);
}

TEST(rma_through_a_window)
{
	run_rma(FI_MR_VIRT_ADDR | FI_MR_ALLOCATED, SEGMENT);
}

TEST(a_raw_key_reaches_its_region)
{
	uint64_t words[] = { 5, 0 };
	size_t size = 0;
	struct fid_mr *mr;
	struct node node;
	uint8_t raw[8];
	uint64_t base;
	uint64_t key;

	node_open_alone(&node, SETUP(.mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY));
	mr = node_register(&node, &words[0], 8, FI_REMOTE_READ, 0);
	EQUAL(fi_mr_raw_attr(mr, &base, raw, &size, 0), -FI_ETOOSMALL);
	EQUAL(size, sizeof(raw));
	OK(fi_mr_raw_attr(mr, &base, raw, &size, 0));
	OK(fi_mr_map_raw(node.domain, base, raw, size, &key, 0));
	OK(fi_read(node.ep, &words[1], 8, NULL, node.peer, base, key, NULL));
	node_await(&node, 1);
	EQUAL(words[1], 5);
	OK(fi_mr_unmap_key(node.domain, key));
	OK(fi_close(&mr->fid));
	node_close(&node);
}

/* The target is stopped, and its thread with it. */
static void use_window_alone(bool has_thread)
{
	const uint64_t one = 1;
	struct region region;
	struct node node;

	ALLOW_THREAD(has_thread);
	test_forbid(SYS_process_vm_readv);
	test_forbid(SYS_process_vm_writev);
	region_start(&node, 2, WINDOWS, &region, SEGMENT);
	if (!node.rank) {
		/* The first access has the thread find the file. */
		if (has_thread)
			EQUAL(node_increment(&node, KEY), 0);
		test_stop(team_pid(TARGET));
		write_and_read(&node, &region);
		OK(fi_inject_write(node.ep, &one, 8, TARGET, 0, KEY));
		EQUAL(node_increment(&node, KEY), 1);
		OK(kill(team_pid(TARGET), SIGCONT));
	}
	team_meet(NULL);
	CHECK(!node.rank || region_word(&region) == 2);
	region_finish(&node, &region);
}

TEST(a_window_needs_neither_the_kernel_nor_the_target)
{
	use_window_alone(false);
}

TEST(a_window_needs_its_targets_thread_only_once)
{
	use_window_alone(true);
}

/* The buffers lie in falling order, with gaps, and the list that is written breaks elsewhere. */
ROUTE_TEST(a_list_is_written_to_a_region_of_several_buffers)
{
	enum { PART = 300000, BUFFERS = 4, SIZE = BUFFERS * PART };
	char *mem = test_buffer((size_t)2 * SIZE);
	char *out = test_buffer(SIZE);
	char *in = test_buffer(SIZE);
	struct iovec parts[BUFFERS];
	struct fid_mr *mr;
	struct node node;

	for (size_t i = 0; i < BUFFERS; i++)
		parts[i] = (struct iovec){ mem + (BUFFERS - 1 - i) * 2 * PART, PART };
	test_fill(out, SIZE, 1);
	team_start(&node, 2, PLAIN);
	OK(fi_mr_regv(node.domain, parts, BUFFERS, BOTH, 0, KEY, 0, &mr, NULL));
	team_meet(NULL);
	for (size_t len = SIZE / 10000; !node.rank && len <= SIZE; len *= 100) {
		const size_t at = len == SIZE ? 0 : PART - len / 2;
		const struct iovec list[] = { { out + at, len / 3 },
					      { out + at + len / 3, len - len / 3 } };

		POST(&node, fi_writev(node.ep, list, NULL, 2, TARGET, at, KEY, out));
		node_expect_success(&node, out);
		POST(&node, fi_read(node.ep, in, len, NULL, TARGET, at, KEY, in));
		node_expect_success(&node, in);
		OK(memcmp(in, out + at, len));
	}
	team_meet(&node);
	for (size_t i = 0; node.rank && i < BUFFERS; i++) {
		OK(memcmp(parts[i].iov_base, out + i * PART, PART));
		CHECK(test_all((char *)parts[i].iov_base + PART, PART, 0));
	}
	OK(fi_close(&mr->fid));
	team_end(&node);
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

	region_start(&node, 2, WINDOWS, &region, SEGMENT);
	if (node.rank) {
		const struct iovec halves[] = { { region.mem, MIB }, { region.mem + MIB, MIB } };

		OK(fi_mr_regv(node.domain, halves, 2, FI_REMOTE_READ, 0, KEY + 1, 0, &read_only,
			      NULL));
	}
	team_meet(&node);
	if (!node.rank) {
		expect_refusals(&node, 0, KEY - 1, FI_ENOKEY);
		expect_refusals(&node, 0, KEY + 1, FI_EACCES);
		expect_refusals(&node, REGION_SIZE - 7, KEY, FI_EACCES);
		expect_refusals(&node, UINT64_MAX - 3, KEY, FI_EACCES);
		OK(fi_read(node.ep, test_buffer(1), 1, NULL, 1, 0, KEY, NULL));
		node_await(&node, 1);
	}
	team_meet(&node);
	region_close(&region);
	if (read_only)
		OK(fi_close(&read_only->fid));
	team_meet(&node);
	if (!node.rank)
		expect_refusals(&node, 0, KEY, FI_ENOKEY);
	team_meet(&node);
	CHECK(!node.rank || test_all(region.mem, REGION_SIZE, 0));
	region_finish(&node, &region);
}

static void count_up(const struct node *node, uint64_t times)
{
	for (uint64_t i = 0; i < times; i++)
		EQUAL(node_increment(node, KEY), i);
}

TEST(a_key_that_is_in_constant_use_follows_its_region)
{
	uint64_t *private = test_buffer(sizeof(*private));
	struct region region;
	struct node node;

	region_start(&node, 2, WINDOWS, &region, SEGMENT);
	if (region.mr) {
		OK(fi_close(&region.mr->fid));
		region.mr = node_register(&node, private, sizeof(*private), BOTH, KEY);
	}
	team_meet(&node);
	if (!node.rank) {
		count_up(&node, 1000);
		expect_refusals(&node, 1, KEY, FI_EACCES);
	}
	team_meet(&node);
	if (region.mr) {
		OK(fi_close(&region.mr->fid));
		region.mr = node_register(&node, region.mem, REGION_SIZE, BOTH, KEY);
	}
	team_meet(&node);
	if (!node.rank)
		count_up(&node, 10);
	team_meet(NULL);
	EQUAL(*private, node.rank ? 1000 : 0);
	region_finish(&node, &region);
}

TEST(targets_hear_of_accesses_and_a_fence_orders_them)
{
	struct fid_cntr *of_region = NULL;
	struct region region;
	struct node node;
	char *buf = test_buffer(MIB);

	region_start(&node, 2, SETUP(.caps = FI_RMA_EVENT | FI_FENCE, .counted = BOTH | FI_WRITE),
		     &region, PRIVATE_MEMORY);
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
		region_close(&region);
		OK(fi_close(&of_region->fid));
	} else {
		test_fill(buf, MIB, 1);
		OK(fi_inject_writedata(node.ep, buf, 8, 1, 1, 2 * MIB, KEY));
		OK(fi_writedata(node.ep, buf, MIB, NULL, 2, 1, 0, KEY, NULL));
		OK(fi_read(node.ep, test_buffer(8), 8, NULL, 1, 0, KEY, NULL));
		OK(fi_tsendmsg(node.ep, &(struct fi_msg_tagged){ .addr = 1, .context = buf },
			       FI_FENCE));
		node_await(&node, 2);
		CHECK(cq_next(node.cq).op_context == buf);
		EQUAL(fi_cntr_read(node.cntr), 2);
	}
	region_finish(&node, &region);
}

/* The send cannot complete before the read, since its receive is posted only then. */
ROUTE_TEST(a_fenced_read_does_not_wait_for_a_later_send)
{
	char *buf = test_buffer(MIB);
	struct region region;
	struct node node;
	uint64_t word;
	const struct fi_msg_rma read = { &(struct iovec){ &word, 8 },	    NULL, 1,	TARGET,
					 &(struct fi_rma_iov){ 0, 8, KEY }, 1,	  &word };

	ALLOW_THREAD(false);
	region_start(&node, 2, SETUP(.caps = FI_FENCE), &region, PRIVATE_MEMORY);
	test_fill(buf, MIB, 1);
	if (!node.rank)
		node_increment(&node, KEY);
	team_meet(&node);
	team_meet(NULL);
	if (!node.rank) {
		OK(fi_readmsg(node.ep, &read, FI_FENCE));
		OK(fi_tsend(node.ep, buf, MIB, NULL, TARGET, 1, buf));
		node_progress(&node, 50);
	}
	team_meet(NULL);
	if (!node.rank) {
		node_expect_success(&node, &word);
		EQUAL(word, 1);
	}
	team_meet(&node);
	if (node.rank)
		node_receive(&node, 0, MIB, 1);
	else
		node_expect_success(&node, buf);
	region_finish(&node, &region);
}
