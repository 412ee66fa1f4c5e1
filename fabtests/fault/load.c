/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Many peers, many messages, many cycles. */
#include "forger.h"

#include <linux/membarrier.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

TEST(a_flood_does_not_drown_a_quiet_peer)
{
	_Atomic bool *heard = test_shared(sizeof(*heard));
	struct node node;

	team_start(&node, 3, PLAIN);
	while (node.rank == 1 && !*heard)
		fi_tinject(node.ep, NULL, 0, 0, 1);
	if (node.rank == 2) {
		test_sleep(50);
		node_send(&node, 0, MIB, 2);
	}
	if (!node.rank) {
		node_receive(&node, 2, MIB, 2);
		*heard = true;
	}
	team_end(&node);
}

TEST(a_thousand_endpoints_fit_their_budget)
{
	static struct node nodes[1024];
	const size_t talkers = 48;

	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }));
	node_prepare(&nodes[0], PLAIN);
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		nodes[i] = nodes[0];
		nodes[i].ep = node_add_endpoint(&nodes[0], PLAIN, nodes[i].name);
		node_insert(&nodes[0], nodes[i].name);
	}
	size_t pairs = 0;

	for (size_t from = 1; from < ARRAY_SIZE(nodes); from++) {
		for (size_t to = 0; to < (from < talkers ? talkers : 1); to++, pairs++) {
			OK(fi_tinject(nodes[from].ep, &from, sizeof(from), to, from));
			size_t heard = 0;

			OK(fi_trecv(nodes[to].ep, &heard, sizeof(heard), NULL, from, from, 0,
				    NULL));
			node_await(&nodes[0], 1);
			EQUAL(heard, from);
		}
	}
	CHECK(test_allocated(test_dir) <= ARRAY_SIZE(nodes) * 16 * KIB + pairs * 8 * KIB);
	for (size_t i = 1; i < ARRAY_SIZE(nodes); i++)
		OK(fi_close(&nodes[i].ep->fid));
	node_close(&nodes[0]);
}

/* With busy polling. At a time slice a hop, it would outlast the time limit. */
TEST(a_token_goes_round_more_processes_than_cores)
{
	struct fi_cq_tagged_entry entry;
	struct node node;
	const int rank = team_start(&node, 32, PLAIN);

	for (uint64_t lap = 0; lap < 300; lap++) {
		if (!rank)
			POST(&node, fi_tinject(node.ep, NULL, 0, 1, lap));
		OK(fi_trecv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, NULL));
		while (fi_cq_read(node.cq, &entry, 1) != 1)
			continue;
		EQUAL(entry.tag, lap);
		if (rank)
			POST(&node, fi_tinject(node.ep, NULL, 0, (fi_addr_t)(rank + 1) % 32, lap));
	}
	team_end(&node);
}

/* Tags are asked for newest first, which a walk of the queue could not do in time. */
TEST(two_million_unexpected_messages_keep_their_order)
{
	const uint64_t count = TEST_SANITIZED ? 200000 : 2000000;
	struct node node;
	uint64_t value;

	team_start(&node, 2, PLAIN);
	const size_t heap = test_heap_in_use();

	for (uint64_t i = 0; node.rank && i < count; i++)
		POST(&node, fi_tinject(node.ep, &i, 8, 0, i / 10));
	(node.rank ? node_send : node_receive)(&node, node.peer, 0, count);
	CHECK(TEST_SANITIZED || test_heap_in_use() < heap + count * 300);
	for (uint64_t i = 0; !node.rank && i < count; i++) {
		const uint64_t tag = (count - 1 - i) / 10;

		OK(fi_trecv(node.ep, &value, 8, NULL, 1, tag, 0, NULL));
		node_await(&node, 1);
		EQUAL(value, tag * 10 + i % 10);
	}
	team_end(&node);
}

TEST(past_the_limit_the_sender_is_held_back)
{
	struct node node;
	uint64_t sent = 0;

	setenv("FI_SHM_UNEXPECTED_LIMIT", "64k", 1);
	node_open_alone(&node, PLAIN);
	for (int refusals = 0; refusals < 1000; fi_cq_read(node.cq, NULL, 0)) {
		const ssize_t result = fi_tinject(node.ep, NULL, 0, node.peer, sent);

		refusals = result ? refusals + 1 : 0;
		CHECK((sent += !result) < 1000);
	}
	CHECK(sent > 200);
	OK(fi_tsend(node.ep, NULL, 0, NULL, node.peer, sent, NULL));
	node_expect_nothing(&node);
	for (uint64_t i = 0; i <= sent; i++)
		OK(fi_trecv(node.ep, NULL, 0, NULL, node.peer, i, 0, NULL));
	node_await(&node, sent + 2);
	node_close(&node);
}

/* The receiver sets and lifts its hold all the time, while streams and injects take turns. */
TEST(a_hold_that_comes_and_goes_lets_nothing_into_a_stream)
{
	const size_t rounds = test_rounds(2000);
	char *buf = test_buffer(200000);
	struct node node;

	setenv("FI_SHM_UNEXPECTED_LIMIT", "1k", 1);
	setenv("FI_SHM_DISABLE_CMA", "1", 1);
	team_start(&node, 3, PLAIN);
	for (size_t i = 0; i < rounds && node.rank; i++) {
		POST(&node, fi_tsend(node.ep, buf, 200000, NULL, 0, 1, NULL));
		POST(&node, fi_tinject(node.ep, NULL, 0, 0, 1));
	}
	node_await(&node, node.rank ? rounds : 0);
	for (size_t i = 0; i < 4 * rounds && !node.rank; i++) {
		OK(fi_trecv(node.ep, buf, 200000, NULL, 1 + i % 2, 1, 0, NULL));
		const struct fi_cq_err_entry entry = cq_next(node.cq);

		OK(entry.err);
		EQUAL(entry.len, i / 2 % 2 ? 0 : 200000);
	}
	team_end(&node);
}

TEST(ten_thousand_cycles_with_work_pending_leak_nothing)
{
	char *buf = test_buffer(MIB);
	size_t heap = 0;
	struct node node;

	for (size_t i = 0; i < (TEST_SANITIZED ? 500 : 10000); i++) {
		node_open_alone(&node, SETUP(.threading = FI_THREAD_SAFE,
					     .wait = i % 16 ? FI_WAIT_NONE : FI_WAIT_FD));
		OK(fi_send(node.ep, buf, MIB, NULL, node.peer, NULL));
		OK(fi_inject(node.ep, buf, 8, node.peer));
		OK(fi_trecv(node.ep, buf, 8, NULL, node.peer, 1, 0, NULL));
		if (i % 2)
			fi_cq_read(node.cq, NULL, 0);
		node_close(&node);
		heap = i == 100 ? test_heap_in_use() : heap;
	}
	CHECK(TEST_SANITIZED || test_heap_in_use() < heap + 64 * KIB);
	OK(test_count_mappings());
}

/* The pauses are long enough for the receiver to stop polling each lane. */
TEST(a_receiver_that_only_polls_interrupts_no_other_core)
{
	enum { SENDERS = 2, BURSTS = 8, BURST = 10 };
	struct fi_cq_err_entry entry;
	struct node node;

	if (team_start(&node, 1 + SENDERS, PLAIN)) {
		for (int i = 0; i < BURSTS * BURST; i++) {
			POST(&node, fi_inject(node.ep, NULL, 0, 0));
			node_progress(&node, (i + 1) % BURST ? 1 : 30);
		}
	} else {
		test_die_on(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED);
		for (int i = 0; i < SENDERS * BURSTS * BURST; i++) {
			OK(fi_recv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
			EVENTUALLY(fi_cq_read(node.cq, &entry, 1) == 1);
		}
	}
	team_end(&node);
}

static volatile sig_atomic_t fences;

static void count_fence(int signal)
{
	fences++;
}

TEST(a_sender_that_often_sleeps_for_room_seldom_interrupts_other_cores)
{
	enum { COUNT = 300 };
	char *buf = test_buffer(4 * KIB);
	struct node node;

	setenv("FI_SHM_EXTENT_BUDGET", "0", 1);
	if (team_start(&node, 2, SETUP(.wait = FI_WAIT_UNSPEC))) {
		for (int i = 0; i < COUNT; i++) {
			os_nap(300 * MICROSECOND);
			OK(fi_recv(node.ep, buf, 4 * KIB, NULL, node.peer, NULL));
			EVENTUALLY(fi_cq_read(node.cq, &(struct fi_cq_err_entry){ 0 }, 1) == 1);
		}
	} else {
		const uint64_t start = os_now();

		signal(SIGSYS, count_fence);
		test_die_on(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED);
		for (int i = 0; i < COUNT; i++)
			OK(fi_send(node.ep, buf, 4 * KIB, NULL, node.peer, NULL));
		node_await(&node, COUNT);
		CHECK(fences > 0);
		CHECK((uint64_t)fences <= 1 + (os_now() - start) / (4 * MILLISECOND));
	}
	team_end(&node);
}

TEST(a_send_that_asks_for_inject_complete_needs_no_poll_of_its_receiver)
{
	const struct iovec iov = { test_buffer(100 * KIB), 100 * KIB };
	struct node node;

	PIN_COPY_MODE("kernel");
	if (!team_start(&node, 2, PLAIN)) {
		OK(fi_sendmsg(node.ep, &(struct fi_msg){ &iov, NULL, 1, node.peer },
			      FI_COMPLETION | FI_INJECT_COMPLETE));
		node_await(&node, 1);
	}
	team_meet(NULL);
	if (node.rank) {
		OK(fi_recv(node.ep, iov.iov_base, iov.iov_len, NULL, node.peer, NULL));
		EQUAL(cq_next(node.cq).len, iov.iov_len);
	}
	team_end(&node);
}

/* Each side completes its send before it posts a receive, so an RTS can only time out. */
TEST(sends_that_come_before_their_receives_soon_stop_taking_a_rendezvous)
{
	struct node node;
	size_t stalls = 0;

	unsetenv("FI_SHM_COPY_MODE");
	team_start(&node, 2, PLAIN);

	const struct wire_lane *lane = forger_map_lane(node.name);

	for (uint64_t turn = 0; turn < 400; turn++) {
		node_send(&node, node.peer, 8 * KIB, turn);
		node_receive(&node, node.peer, 8 * KIB, turn);
		stalls += lane->uses[WIRE_MESSAGES][wire_size_class(8 * KIB)] ==
			  (WIRE_RNDV << 4 | WIRE_MODE_CACHE);
	}
	/* A stall stays noted until the next message that is timed, which is one in eight. */
	CHECK(stalls <= 16);
	team_end(&node);
}
