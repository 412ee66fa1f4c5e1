/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A shuttle lies in one side's port and carries the messages of both, whatever either does next. */
#include "forger.h"

#define SIZE 40000
#define EXTENT (512 * KIB)

static void start_pair(struct node *node)
{
	PIN_COPY_MODE("shuttle");
	team_start(node, 2, PLAIN);
}

static size_t received_by_shuttle(const struct node *node)
{
	return forger_map(node->name)->stats.modes[WIRE_MODE_SHUTTLE].transfers;
}

/* Rank 0 asks, and rank 1 then has the shuttle. */
static void ask(const struct node *node, uint64_t tag)
{
	(node->rank ? node_receive : node_send)(node, node->peer, SIZE, tag);
}

static void answer(const struct node *node, uint64_t tag)
{
	(node->rank ? node_send : node_receive)(node, node->peer, SIZE, tag);
}

TEST(a_conversation_of_any_sizes_needs_one_shuttle)
{
	enum { TURNS = 200 };
	struct node node;

	start_pair(&node);
	for (size_t turn = 0; turn < TURNS; turn++) {
		const size_t size =
			4 * KIB + 1 + (turn * 40503 + turn / 100 * (252 * KIB - 1)) % (252 * KIB);

		(turn % 2 == (size_t)node.rank ? node_send : node_receive)(&node, node.peer, size,
									   turn);
	}
	EQUAL(received_by_shuttle(&node), TURNS / 2);
	CHECK(test_allocated(test_dir) < 4 * EXTENT);
	team_end(&node);
}

TEST(an_exchange_swaps_two_shuttles_and_a_burst_takes_the_lane_too)
{
	struct node node;

	start_pair(&node);
	for (uint64_t round = 0; round < 60; round++) {
		const uint64_t burst = round < 30 ? 1 : round % 4 + 1;

		for (uint64_t i = 0; i < burst; i++)
			node_send(&node, node.peer, SIZE, 4 * round + i);
		for (uint64_t i = 0; i < burst; i++)
			node_receive(&node, node.peer, SIZE, 4 * round + i);
		if (round == 29)
			CHECK(received_by_shuttle(&node) >= 30);
	}
	team_end(&node);
}

static void send_for_delivery(const struct node *node, void *buf, void *context)
{
	OK(fi_tsendmsg(node->ep,
		       &(struct fi_msg_tagged){ &(struct iovec){ buf, SIZE }, NULL, 1, node->peer,
						2, 0, context },
		       FI_COMPLETION | FI_DELIVERY_COMPLETE));
}

TEST(a_cancelled_answer_is_not_delivered_and_still_brings_the_shuttle)
{
	char *buf = test_buffer(SIZE);
	struct node node;

	start_pair(&node);
	ask(&node, 1);
	team_meet(NULL);
	if (node.rank) {
		send_for_delivery(&node, buf, &node);
		OK(fi_cancel(&node.ep->fid, &node));
		node_expect_error(&node, FI_ECANCELED, &node);
	}
	team_meet(NULL);
	if (!node.rank) {
		OK(fi_trecv(node.ep, buf, SIZE, NULL, node.peer, 2, 0, buf));
		node_expect_nothing(&node);
	}
	ask(&node, 3);
	if (node.rank) {
		EQUAL(received_by_shuttle(&node), 2);
		test_fill(buf, SIZE, 2);
		send_for_delivery(&node, buf, buf);
	}
	node_expect_success(&node, buf);
	CHECK(test_holds(buf, SIZE, 2));
	team_end(&node);
}

TEST(an_answer_outlives_the_port_that_it_lies_in)
{
	struct node node;

	start_pair(&node);
	ask(&node, 1);
	if (node.rank) {
		answer(&node, 2);
		team_meet(NULL);
		team_wait_to_die(NULL);
	}
	team_meet(NULL);
	team_kill(1);
	answer(&node, 2);
	EQUAL(received_by_shuttle(&node), 1);
	team_end(&node);
}

static void await_shrinking(const struct node *node, const struct wire_lane *lane)
{
	for (const uint64_t end = os_deadline(PATIENCE_MS); !lane->shuttle_turn;
	     node_progress(node, 10))
		CHECK(os_now() < end);
}

static void await_return_of_extents(const struct node *node)
{
	for (const uint64_t end = os_deadline(PATIENCE_MS); test_allocated(test_dir) >= EXTENT;
	     node_progress(node, 10))
		CHECK(os_now() < end);
}

TEST(an_answer_takes_another_way_if_its_shuttle_was_retired_unseen)
{
	char *name = test_shared(NAME_SIZE);
	struct node node;

	start_pair(&node);
	if (node.rank)
		memcpy(name, node.name, NAME_SIZE);
	ask(&node, 1);
	team_meet(NULL);
	if (!node.rank)
		await_shrinking(&node, forger_map_lane(name));
	team_meet(NULL);
	for (uint64_t tag = 2; tag < 8; tag += 2) {
		answer(&node, tag);
		ask(&node, tag + 1);
	}
	await_return_of_extents(&node);
	team_end(&node);
}

TEST(a_send_that_finds_no_room_and_is_cancelled_leaves_no_shuttle)
{
	char *buf = test_buffer(SIZE);
	struct node node;

	start_pair(&node);
	if (!node.rank) {
		while (!fi_tinject(node.ep, buf, 8, node.peer, 1))
			continue;
		send_for_delivery(&node, buf, &node);
		OK(fi_cancel(&node.ep->fid, &node));
		node_expect_error(&node, FI_ECANCELED, &node);
	}
	team_meet(NULL);
	await_return_of_extents(&node);
	team_end(&node);
}

TEST(a_removed_peers_answer_is_read_before_its_shuttle_goes)
{
	struct node node;

	start_pair(&node);
	ask(&node, 1);
	if (node.rank)
		answer(&node, 2);
	team_meet(NULL);
	if (!node.rank)
		OK(fi_av_remove(node.av, &node.peer, 1, 0));
	team_meet(NULL);
	if (node.rank)
		node_progress(&node, 600);
	team_meet(NULL);
	if (!node.rank) {
		node_receive(&node, FI_ADDR_UNSPEC, SIZE, 2);
		EQUAL(received_by_shuttle(&node), 1);
	}
	await_return_of_extents(&node);
	team_end(&node);
}
