/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Targets that compute. A rank that waits in team_meet(NULL) or EVENTUALLY() does not poll. */
#include "region.h"

/* Without a thread it is the kernel that copies, which a pinned mode might forbid. */
static void do_without_thread(void)
{
	ALLOW_THREAD(false);
	PIN_COPY_MODE("auto");
}

#define PASSIVE_TEST(name)                                         \
	static void name(void);                                    \
	TEST_VARIANT(name, _with_a_thread, ALLOW_THREAD(true))     \
	TEST_VARIANT(name, _without_a_thread, do_without_thread()) \
	static void name(void)

static void access_each_size(enum direction direction, const struct setup *setup,
			     enum backing backing)
{
	char *buf = test_buffer(LARGEST_SIZE);
	struct region region;
	struct node node;

	region_start(&node, 2, setup, &region, backing);
	char *mem = node.rank ? region.mem : buf;

	for_each_size (size) {
		if (node.rank == (direction == READ))
			test_fill(mem, size, size);
		team_meet(NULL);
		if (!node.rank) {
			node_access(&node, direction, buf, size, KEY);
			node_expect_success(&node, buf);
		}
		team_meet(NULL);
		CHECK(test_holds(mem, size, size));
	}
	region_finish(&node, &region);
}

PASSIVE_TEST(reads_of_any_size_need_no_poll)
{
	access_each_size(READ, PLAIN, PRIVATE_MEMORY);
}

PASSIVE_TEST(reads_need_no_poll_under_the_default_order)
{
	setenv("TEST_ORDER", "default", 1);
	access_each_size(READ, PLAIN, PRIVATE_MEMORY);
}

PASSIVE_TEST(writes_of_any_size_need_no_poll)
{
	access_each_size(WRITE, PLAIN, PRIVATE_MEMORY);
}

PASSIVE_TEST(reads_of_two_buffers_need_no_poll)
{
	access_each_size(READ, PLAIN, TWO_BUFFERS);
}

PASSIVE_TEST(writes_to_two_buffers_need_no_poll)
{
	access_each_size(WRITE, PLAIN, TWO_BUFFERS);
}

/* Two ranks read so many words, and then write 8 KiB so many times. */
static void read_then_write(const struct setup *setup, size_t reads, size_t writes)
{
	uint64_t *words = test_buffer(MIB);
	struct region region;
	struct node node;

	region_start(&node, 3, setup, &region, PRIVATE_MEMORY);
	if (region.mem)
		test_fill(region.mem, MIB, 1);
	team_meet(NULL);
	if (!region.mem) {
		for (size_t i = 0; i < reads; i++)
			POST(&node, fi_read(node.ep, &words[i], 8, NULL, TARGET, 8 * i, KEY, NULL));
		node_await(&node, reads);
		CHECK(test_holds(words, 8 * reads, 1));
		for (size_t i = 0; i < writes; i++) {
			POST(&node,
			     fi_write(node.ep, words, 8 * KIB, NULL, TARGET, MIB, KEY, NULL));
			node_await(&node, 1);
		}
	}
	team_meet(NULL);
	CHECK(!region.mem || test_holds(region.mem + MIB, 8 * KIB, 1));
	region_finish(&node, &region);
}

PASSIVE_TEST(more_reads_than_a_lane_holds_need_no_poll)
{
	read_then_write(PLAIN, 20000, 1);
}

PASSIVE_TEST(reads_need_no_poll_of_a_target_that_counts_writes)
{
	read_then_write(SETUP(.counted = FI_REMOTE_WRITE), 20000, 1);
}

PASSIVE_TEST(writes_need_no_poll_after_more_reads_than_there_are_tickets)
{
	read_then_write(PLAIN, 1100, 100);
}

/* They meet the target before its first poll, just after one, and long after. */
static void inject_and_compute(bool atomic, enum backing backing)
{
	const uint64_t one = 1;
	struct region region;
	struct node node;

	region_start(&node, 2, PLAIN, &region, backing);
	for (uint64_t turn = 1; turn <= 6; turn++) {
		if (node.rank)
			EVENTUALLY(region_word(&region) == turn);
		else if (atomic)
			OK(fi_inject_atomic(node.ep, &one, 1, TARGET, 0, KEY, FI_UINT64, FI_SUM));
		else
			OK(fi_inject_write(node.ep, &turn, 8, TARGET, 0, KEY));
		team_meet(NULL);
		node_progress(&node, turn % 2);
		test_sleep(turn % 3 ? 0 : 30);
		team_meet(NULL);
	}
	region_finish(&node, &region);
}

PASSIVE_TEST(an_injected_write_lands_while_both_ends_compute)
{
	inject_and_compute(false, PRIVATE_MEMORY);
}

TEST(by_default_an_injected_atomic_lands_while_both_ends_compute)
{
	unsetenv("FI_SHM_PASSIVE_PROGRESS");
	inject_and_compute(true, TWO_BUFFERS);
}

PASSIVE_TEST(an_injected_write_lands_though_its_initiator_has_exited)
{
	uint64_t *word = test_buffer(8);
	struct fid_mr *mr;
	struct node node;
	const int rank = team_start(&node, 2, PLAIN);

	mr = rank ? NULL : node_register(&node, word, 8, FI_REMOTE_WRITE, KEY);
	team_meet(NULL);
	if (!mr) {
		OK(fi_inject_write(node.ep, &(uint64_t){ 1 }, 8, 0, 0, KEY));
		exit(EXIT_SUCCESS);
	}
	test_join(team_pid(1));
	EVENTUALLY(*(_Atomic uint64_t *)word == 1);
	OK(fi_close(&mr->fid));
	node_close(&node);
}

/* The lane may have been the faster route by the time that the target stops polling. */
PASSIVE_TEST(large_accesses_go_on_when_their_target_starts_to_compute)
{
	char *out = test_buffer(MIB);
	char *in = test_buffer(MIB);
	struct region region;
	struct node node;

	region_start(&node, 3, SETUP(.order = FI_ORDER_RAW), &region, PRIVATE_MEMORY);
	for (size_t size = 5000; size <= MIB; size *= 3) {
		for (int computes = 0; computes < 2; computes++) {
			for (uint64_t i = 0; node.rank != 1 && i < 100; i++) {
				test_fill(out, size, i);
				POST(&node, fi_write(node.ep, out, size, NULL, 1,
						     (size_t)node.rank * MIB, KEY, NULL));
				POST(&node, fi_read(node.ep, in, size, NULL, 1,
						    (size_t)node.rank * MIB, KEY, NULL));
				node_await(&node, 2);
				CHECK(test_holds(in, size, i));
			}
			team_meet(computes ? NULL : &node);
		}
		/* No write lands late. */
		node_progress(&node, 5);
		CHECK(node.rank != 1 || test_holds(region.mem, size, 99));
		team_meet(&node);
	}
	region_finish(&node, &region);
}

static void add_and_write(const struct node *node, char *buf)
{
	for (int i = 0; i < 200; i++)
		node_increment(node, KEY);
	POST(node, fi_write(node->ep, buf, MIB, NULL, 1, MIB, KEY, NULL));
	POST(node, fi_read(node->ep, buf + MIB, MIB, NULL, 1, MIB, KEY, NULL));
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
	region_start(&node, 4, SETUP(.order = FI_ORDER_RAW), &region, PRIVATE_MEMORY);
	for (uint64_t turn = 1; turn <= 6; turn++) {
		if (node.rank != 1)
			add_and_write(&node, buf);
		team_meet(turn % 2 ? NULL : &node);
		if (region.mem)
			EQUAL(region_word(&region), turn * 3 * 200);
		team_meet(&node);
	}
	region_finish(&node, &region);
}

/* The endpoint that is accessed has a CQ of its own, which nobody reads. */
TEST(an_endpoint_is_served_while_the_program_polls_another)
{
	const struct setup *neglected = SETUP(.name = "neglected");
	struct region region;
	struct node other;
	struct node node;

	ALLOW_THREAD(true);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	other = node;
	if (node.rank) {
		OK(fi_cq_open(node.domain, &(struct fi_cq_attr){ 0 }, &other.cq, NULL));
		other.ep = node_add_endpoint(&other, neglected, other.name);
	}
	team_meet(&node);
	other.peer = node_insert(&node, neglected->name);
	for (uint64_t i = 0; !node.rank && i < 20; i++)
		EQUAL(node_increment(i % 4 ? &other : &node, KEY), i);
	team_meet(&node);
	if (node.rank) {
		OK(fi_close(&other.ep->fid));
		OK(fi_close(&other.cq->fid));
	}
	region_finish(&node, &region);
}

TEST(without_a_thread_an_atomic_waits_for_a_poll)
{
	const uint64_t one = 1;
	struct region region;
	struct node node;

	do_without_thread();
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	if (!node.rank) {
		OK(fi_atomic(node.ep, &one, 1, NULL, TARGET, 0, KEY, FI_UINT64, FI_SUM, NULL));
		node_expect_nothing(&node);
	}
	team_meet(NULL);
	CHECK(!node.rank || region_word(&region) == 0);
	node_await(&node, !node.rank);
	team_meet(&node);
	CHECK(!node.rank || region_word(&region) == 1);
	region_finish(&node, &region);
}

/* The message is received into the region, so the later of the two is what stays there. */
TEST(without_a_thread_a_write_waits_for_the_message_that_it_must_follow)
{
	uint64_t word = 2;
	struct region region;
	struct node node;

	do_without_thread();
	region_start(&node, 2, SETUP(.order = FI_ORDER_WAS), &region, PRIVATE_MEMORY);
	if (node.rank)
		OK(fi_recv(node.ep, region.mem, 8, NULL, 0, NULL));
	team_meet(NULL);
	if (!node.rank) {
		OK(fi_inject(node.ep, &(uint64_t){ 1 }, 8, TARGET));
		node_access(&node, WRITE, &word, 8, KEY);
		node_expect_nothing(&node);
	}
	team_meet(NULL);
	node_await(&node, 1);
	team_meet(&node);
	CHECK(!node.rank || region_word(&region) == 2);
	region_finish(&node, &region);
}

static size_t count_threads(void)
{
	return test_count_files("/proc/self/task");
}

static void expect_threads(size_t for_remote_regions)
{
	char *buf = test_buffer(MIB);
	struct fid_mr *mrs[3];
	struct node node;

	fi_freeinfo(node_info(PLAIN));
	const size_t before = count_threads();

	node_open_alone(&node, WINDOWS);
	mrs[0] = node_register(&node, buf, MIB, FI_SEND | FI_RECV | FI_READ | FI_WRITE, 1);
	EQUAL(count_threads(), before);
	mrs[1] = node_register(&node, buf, MIB, FI_REMOTE_READ, 2);
	EQUAL(count_threads(), before + for_remote_regions);
	mrs[2] = node_register(&node, buf, MIB, BOTH, 3);
	EQUAL(node_increment(&node, 3), 0);
	EQUAL(count_threads(), before + for_remote_regions);
	for (size_t i = 0; i < ARRAY_SIZE(mrs); i++)
		OK(fi_close(&mrs[i]->fid));
	node_close(&node);
	EVENTUALLY(count_threads() == before);
}

TEST(a_domain_has_one_thread_from_its_first_remote_region_on)
{
	unsetenv("FI_SHM_PASSIVE_PROGRESS");
	expect_threads(1);
}

TEST(a_domain_has_no_thread_if_the_user_says_no)
{
	ALLOW_THREAD(false);
	expect_threads(0);
}

TEST(the_thread_goes_back_to_sleep)
{
	struct region region;
	struct node node;

	ALLOW_THREAD(true);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	if (!node.rank)
		node_increment(&node, KEY);
	team_meet(NULL);
	const uint64_t before = test_cpu_time();

	os_nap(200 * MILLISECOND);
	CHECK(test_cpu_time() - before < 50 * MILLISECOND);
	region_finish(&node, &region);
}
