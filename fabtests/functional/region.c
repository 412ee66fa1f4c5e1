/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The end of an access and of a region: after either, nobody touches the memory. */
#include "region.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* The target looks in once, and then computes. Rounds let the provider try each of its routes. */
static void access_in_rounds(enum direction direction, bool unmaps)
{
	const size_t size = 4 * MIB;
	struct node node;

	team_start(&node, 2, PLAIN);
	for (uint64_t key = 1; key <= 12; key++) {
		char *mem = test_buffer(size);
		struct fid_mr *mr = node.rank ? node_register(&node, mem, size, BOTH, key) : NULL;

		if (node.rank == (direction == READ))
			test_fill(mem, size, key);
		team_meet(&node);
		team_meet(NULL);
		if (!mr)
			node_access(&node, direction, mem, size, key);
		team_meet(NULL);
		if (mr)
			fi_cq_read(node.cq, NULL, 0);
		team_meet(NULL);
		if (!mr)
			node_expect_success(&node, mem);
		team_meet(NULL);
		CHECK(test_holds(mem, size, key));
		if (unmaps) {
			OK(munmap(mem, size));
			node_progress(&node, 1);
		}
		if (mr)
			OK(fi_close(&mr->fid));
		team_meet(NULL);
	}
	node_expect_nothing(&node);
	team_end(&node);
}

ROUTE_TEST(both_ends_may_unmap_once_a_read_has_completed)
{
	access_in_rounds(READ, true);
}

ROUTE_TEST(both_ends_may_unmap_once_a_write_has_completed)
{
	access_in_rounds(WRITE, true);
}

TEST(a_region_closes_once_its_reads_have_completed_though_the_reader_computes)
{
	access_in_rounds(READ, false);
}

/* Leaves an access under way: each end has done a part, and neither polls. */
static char *stall(struct node *node, struct region *region, enum direction direction)
{
	char *buf = test_buffer(REGION_SIZE);

	ALLOW_THREAD(false);
	region_start(node, 2, PLAIN, region, PRIVATE_MEMORY);
	if (!node->rank)
		node_access(node, direction, buf, REGION_SIZE, KEY);
	team_meet(NULL);
	fi_cq_read(node->cq, NULL, 0);
	team_meet(NULL);
	return buf;
}

/* The target puts its memory to another use at once. */
static void close_under(enum direction direction)
{
	const unsigned char reused = 0xee;
	struct region region;
	struct node node;
	const char *buf = stall(&node, &region, direction);

	region_close(&region);
	if (node.rank)
		memset(region.mem, reused, REGION_SIZE);
	team_meet(NULL);
	if (!node.rank) {
		node_expect_error(&node, FI_ENOKEY, buf);
		node_expect_nothing(&node);
	}
	team_meet(&node);
	CHECK(node.rank ? test_all(region.mem, REGION_SIZE, reused) :
			  test_all(buf, REGION_SIZE, 0));
	region_finish(&node, &region);
}

ROUTE_TEST(a_region_closes_under_a_stalled_write)
{
	close_under(WRITE);
}

ROUTE_TEST(a_region_closes_under_a_stalled_read)
{
	close_under(READ);
}

/* The target gives the key to other memory, and polls, before the initiator goes on. */
static void reuse_key_under(enum direction direction)
{
	char *next = test_buffer(REGION_SIZE);
	struct region region;
	struct node node;
	char *buf = stall(&node, &region, direction);

	memset(node.rank ? next : buf, direction == READ ? node.rank : !node.rank, REGION_SIZE);
	region_close(&region);
	if (node.rank) {
		region.mr = node_register(&node, next, REGION_SIZE, BOTH, KEY);
		node_progress(&node, 20);
	}
	team_meet(NULL);
	if (!node.rank)
		node_expect_error(&node, FI_ENOKEY, buf);
	team_meet(&node);
	CHECK(node.rank == (direction == READ) || test_all(node.rank ? next : buf, REGION_SIZE, 0));
	region_finish(&node, &region);
}

ROUTE_TEST(a_stalled_write_stays_out_of_the_next_region_with_its_key)
{
	reuse_key_under(WRITE);
}

ROUTE_TEST(a_stalled_read_stays_out_of_the_next_region_with_its_key)
{
	reuse_key_under(READ);
}

/* The target owes more answers than its lane holds, as the initiator computes, and then leaves. */
static void leave_with_answers_owed(bool dies, bool refuses_last)
{
	const size_t count = 1000;
	const uint64_t one = 1;
	struct region region;
	struct node node;

	ALLOW_THREAD(false);
	if (team_fork(2) != TARGET)
		setenv("FI_SHM_EXTENT_BUDGET", "0", 1);
	team_connect(&node, PLAIN);
	region = (struct region){ .mem = test_shared(sizeof(one)) };
	if (node.rank)
		region.mr = node_register(&node, region.mem, sizeof(one), BOTH, KEY);
	team_meet(NULL);
	for (size_t i = 1; i <= count && !node.rank; i++)
		OK(fi_atomic(node.ep, &one, 1, NULL, TARGET, 0,
			     refuses_last && i == count ? KEY + 1 : KEY, FI_UINT64, FI_SUM,
			     (void *)i));
	team_meet(NULL);
	while (node.rank && region_word(&region) < count - refuses_last)
		fi_cq_read(node.cq, NULL, 0);
	node_progress(&node, node.rank ? 10 : 0);
	if (node.rank && !dies) {
		region_close(&region);
		node_close(&node);
	}
	team_meet(NULL);
	if (node.rank)
		team_wait_to_die(NULL);
	team_kill(TARGET);
	for (size_t i = 1; i <= count; i++) {
		const struct fi_cq_err_entry entry = cq_next(node.cq);

		CHECK(refuses_last ? entry.err || (size_t)entry.op_context < count : !entry.err);
	}
	team_end(&node);
}

TEST(writes_that_landed_succeed_though_their_target_closes_with_answers_owed)
{
	leave_with_answers_owed(false, false);
}

TEST(writes_that_landed_succeed_though_their_target_dies_with_answers_owed)
{
	leave_with_answers_owed(true, false);
}

TEST(a_refused_write_fails_though_its_target_closes_with_answers_owed)
{
	leave_with_answers_owed(false, true);
}

/* Each needs the pair's one direct copy. The reads never let up. */
TEST(a_long_message_gets_its_turn_among_long_reads)
{
	const size_t size = 4 * MIB;
	char *buf = test_buffer(size);
	char *message = test_buffer(MIB);
	struct region region;
	struct node node;

	PIN_COPY_MODE("kernel-alone");
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	for (int i = 0; i < 4 && !node.rank; i++)
		node_access(&node, READ, buf, size, KEY);
	if (node.rank)
		OK(fi_send(node.ep, message, MIB, NULL, 0, message));
	else
		OK(fi_recv(node.ep, message, MIB, NULL, TARGET, message));
	team_meet(NULL);
	for (int reads = 0; cq_next(node.cq).op_context != message; reads++) {
		CHECK(reads < 4);
		node_access(&node, READ, buf, size, KEY);
	}
	node_await(&node, node.rank ? 0 : 4);
	region_finish(&node, &region);
}

/* Enough of them to share a slot or a bit with any other. */
static void open_and_close_others(const struct node *node)
{
	static char byte;

	for (uint64_t key = KEY + 1; key <= KEY + 1000; key++)
		OK(fi_close(&node_register(node, &byte, 1, BOTH, key)->fid));
}

ROUTE_TEST(other_regions_close_without_harm_to_a_stalled_read)
{
	struct region region;
	struct node node;
	const char *buf = stall(&node, &region, READ);

	if (node.rank)
		open_and_close_others(&node);
	team_meet(NULL);
	if (!node.rank)
		node_expect_success(&node, buf);
	region_finish(&node, &region);
}

static void begin_to_write(struct node *node)
{
	node->peer = node_insert(node, "target");
	node_access(node, WRITE, test_buffer(REGION_SIZE), REGION_SIZE, KEY);
}

ROUTE_TEST(a_region_closes_once_its_writer_is_killed)
{
	struct fid_mr *mr;
	struct node node;

	ALLOW_THREAD(false);
	node_open(&node, SETUP(.name = "target"));
	mr = node_register(&node, test_buffer(REGION_SIZE), REGION_SIZE, BOTH, KEY);
	const pid_t writer = node_spawn(PLAIN, begin_to_write);

	fi_cq_read(node.cq, NULL, 0);
	test_kill(writer);
	OK(fi_close(&mr->fid));
	node_close(&node);
}

static void stop_here(int signal)
{
	raise(SIGSTOP);
}

/* The writer copies into a window by itself, and stops at a page that it cannot read. */
TEST(only_its_own_region_is_busy_while_a_writer_is_stopped_in_a_copy)
{
	char *buf = test_buffer(MIB);
	struct node node;
	int status;

	ALLOW_THREAD(false);
	if (team_start(&node, 2, WINDOWS)) {
		OK(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = stop_here }, NULL));
		OK(mprotect(buf + MIB / 2, MIB / 2, PROT_NONE));
		team_meet(NULL);
		node_access(&node, WRITE, buf, MIB, KEY);
		team_wait_to_die(&node);
	}
	struct fid_mr *mr = node_register(&node, test_map_file("window", MIB), MIB, BOTH, KEY);

	team_meet(NULL);
	EQUAL(waitpid(team_pid(1), &status, WUNTRACED), team_pid(1));
	CHECK(WIFSTOPPED(status));
	open_and_close_others(&node);
	EQUAL(fi_close(&mr->fid), -FI_EBUSY);
	team_kill(1);
	OK(fi_close(&mr->fid));
	OK(unlink(test_path("window")));
	team_end(&node);
}

/* One region is closed before the endpoint is enabled, and the other stays. */
ROUTE_TEST(an_endpoint_that_is_only_named_lets_no_write_in)
{
	char *name = test_shared(NAME_SIZE);
	char *bufs[] = { test_buffer(MIB), test_buffer(MIB) };
	struct fid_mr *mrs[2];
	struct fid_ep *late;
	struct node node;

	if (team_start(&node, 2, PLAIN)) {
		team_meet(NULL);
		node.peer = node_insert(&node, name);
		for (size_t i = 0; i < 2; i++)
			node_access(&node, WRITE, memset(bufs[i], 1, MIB), MIB, i);
		node_expect_nothing(&node);
		team_meet(NULL);
		for (size_t i = 0; i < 2; i++) {
			const struct fi_cq_err_entry entry = cq_next(node.cq);

			EQUAL(entry.err, entry.op_context == bufs[0] ? FI_ENOKEY : 0);
		}
		team_meet(NULL);
		team_end(&node);
	}
	for (size_t i = 0; i < 2; i++)
		mrs[i] = node_register(&node, bufs[i], MIB, BOTH, i);
	OK(fi_endpoint(node.domain, node.info, &late, NULL));
	OK(fi_getname(&late->fid, name, &(size_t){ NAME_SIZE }));
	team_meet(NULL);
	team_meet(&node);
	CHECK(test_all(bufs[1], MIB, 0));
	OK(fi_close(&mrs[0]->fid));
	OK(fi_ep_bind(late, &node.av->fid, 0));
	OK(fi_ep_bind(late, &node.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(late));
	team_meet(&node);
	CHECK(test_all(bufs[0], MIB, 0));
	CHECK(test_all(bufs[1], MIB, 1));
	OK(fi_close(&mrs[1]->fid));
	OK(fi_close(&late->fid));
	team_end(&node);
}

/* An inject has no context, so its refusal has none. */
TEST(short_writes_to_a_closed_region_are_refused_once_each)
{
	uint64_t word = 1;
	struct region region;
	struct node node;
	size_t with_context = 0;

	PIN_COPY_MODE("cache");
	ALLOW_THREAD(false);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	if (!node.rank)
		node_increment(&node, KEY);
	team_meet(&node);
	region_close(&region);
	team_meet(NULL);
	if (!node.rank) {
		node_access(&node, WRITE, &word, 8, KEY);
		OK(fi_inject_write(node.ep, &word, 8, TARGET, 0, KEY));
		for (size_t i = 0; i < 2; i++) {
			const struct fi_cq_err_entry entry = cq_next(node.cq);

			EQUAL(entry.err, FI_ENOKEY);
			CHECK(!entry.op_context || entry.op_context == &word);
			with_context += !!entry.op_context;
		}
		EQUAL(with_context, 1);
		node_expect_nothing(&node);
	}
	region_finish(&node, &region);
}

/* The close may serve it or refuse it, but its initiator must hear which. */
TEST(a_short_write_in_the_lane_waits_for_its_answer_and_tells_the_truth)
{
	uint64_t *at_close = test_shared(sizeof(*at_close));
	uint64_t word = 1;
	struct region region;
	struct node node;

	PIN_COPY_MODE("cache");
	ALLOW_THREAD(false);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	if (!node.rank) {
		node_access(&node, WRITE, &word, 8, KEY);
		node_expect_nothing(&node);
	}
	team_meet(NULL);
	region_close(&region);
	if (node.rank)
		*at_close = region_word(&region);
	team_meet(NULL);
	if (!node.rank) {
		node_expect_error(&node, *at_close ? 0 : FI_ENOKEY, &word);
		node_expect_nothing(&node);
	}
	team_meet(&node);
	CHECK(!node.rank || region_word(&region) == *at_close);
	region_finish(&node, &region);
}

static _Atomic bool controlling;

static void *make_control_calls(void *arg)
{
	const struct node *node = arg;
	static char byte;

	for (int i = 0; i < 100; i++) {
		fi_addr_t addr = node_insert(node, i % 2 ? node->name : "fi_ns://nobody");

		OK(fi_close(&node_register(node, &byte, 1, BOTH, KEY)->fid));
		OK(fi_av_remove(node->av, &addr, 1, 0));
		os_nap(20 * MICROSECOND);
	}
	controlling = false;
	return NULL;
}

static void pass_burst(const struct node *node, uint64_t first)
{
	uint64_t words[32];

	for (uint64_t i = 0; i < ARRAY_SIZE(words); i++) {
		POST(node, fi_inject(node->ep, &(uint64_t){ first + i }, 8, node->peer));
		OK(fi_recv(node->ep, &words[i], 8, NULL, FI_ADDR_UNSPEC, &words[i]));
	}
	for (uint64_t i = 0; i < ARRAY_SIZE(words); i++) {
		node_expect_success(node, &words[i]);
		EQUAL(words[i], first + i);
	}
}

/* Each round has a new domain, whose first region comes in the middle of its traffic. */
static void control_from_a_second_thread(bool has_thread)
{
	ALLOW_THREAD(has_thread);
	for (size_t round = 0; round < test_rounds(20); round++) {
		pthread_t thread;
		struct node node;

		node_open_alone(&node, SETUP(.threading = FI_THREAD_DOMAIN));
		controlling = true;
		OK(pthread_create(&thread, NULL, make_control_calls, &node));
		for (uint64_t first = 0; controlling; first += 100)
			pass_burst(&node, first);
		OK(pthread_join(thread, NULL));
		node_close(&node);
	}
}

TEST(control_calls_from_a_second_thread_harm_no_receive)
{
	control_from_a_second_thread(false);
}

TEST(control_calls_from_a_second_thread_harm_no_receive_beside_the_domains_thread)
{
	control_from_a_second_thread(true);
}

/* A close that went through every endpoint and lane would take the message that waits in one. */
TEST(closing_a_region_leaves_alone_the_endpoints_that_nobody_reached_it_by)
{
	const struct fi_msg empty = { .addr = TARGET };
	struct region region;
	struct node node;

	ALLOW_THREAD(false);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	if (node.rank != TARGET)
		OK(fi_sendmsg(node.ep, &empty, FI_DELIVERY_COMPLETE));
	team_meet(NULL);
	region_close(&region);
	team_meet(NULL);
	if (node.rank != TARGET)
		node_expect_nothing(&node);
	team_meet(NULL);
	region_finish(&node, &region);
}

static void close_behind_injects(int initiators, bool without_descriptors)
{
	static uint64_t words[TEAM_MAX];
	struct fid_mr *mr = NULL;
	struct node node;

	PIN_COPY_MODE("cache");
	ALLOW_THREAD(false);
	if (!team_start(&node, 1 + initiators, PLAIN))
		mr = node_register(&node, words, sizeof(words), FI_REMOTE_WRITE, KEY);
	team_meet(NULL);
	test_deny_descriptors(without_descriptors && node.rank);
	if (node.rank)
		OK(fi_inject_write(node.ep, &(uint64_t){ 1 }, sizeof(*words), 0,
				   (uint64_t)node.rank * sizeof(*words), KEY));
	test_deny_descriptors(false);
	team_meet(NULL);
	if (mr)
		OK(fi_close(&mr->fid));
	for (int rank = 1; mr && rank <= initiators; rank++)
		EQUAL(words[rank], 1);
	team_end(&node);
}

TEST(a_close_finds_the_injects_of_two_visitors)
{
	close_behind_injects(2, false);
}

TEST(a_close_finds_the_injects_of_a_crowd)
{
	close_behind_injects(5, false);
}

TEST(a_close_finds_the_inject_of_a_peer_that_cannot_map_the_table)
{
	close_behind_injects(1, true);
}
