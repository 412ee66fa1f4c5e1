/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A lack of room or descriptors in one direction leaves the other alone. */
#include "region.h"

#include <poll.h>

/* From before the peers' ports were mapped. */
static void lack_descriptors(const struct node *node, bool lacks)
{
	test_deny_descriptors(lacks);
	if (lacks)
		team_insert_again(node);
}

/* Ranks 1 and 2 have lanes to rank 0, which cannot get any back. */
static void outlast_shortage(void (*make_short)(bool), bool after_first_messages, int err)
{
	char *buf = test_buffer(MIB);
	struct node node;

	if (!team_start(&node, 3, PLAIN) && !after_first_messages) {
		make_short(true);
		team_insert_again(&node);
	}
	team_meet(NULL);
	if (node.rank)
		node_send(&node, 0, 8, 1);
	team_meet(NULL);
	if (!node.rank) {
		if (after_first_messages)
			make_short(true);
		OK(fi_tsend(node.ep, buf, 8, NULL, 1, 1, buf));
		node_expect_error(&node, err, buf);
	}
	team_meet(&node);
	if (node.rank) {
		node_send(&node, 0, 20000, 2);
		/* What needs an answer fails, and does not wait for ever. */
		OK(fi_tsend(node.ep, buf, MIB, NULL, 0, 3, buf));
		node_expect_error(&node, err == FI_ENOSPC ? err : FI_EREMOTEIO, buf);
	} else {
		for (fi_addr_t from = 1; from <= 2; from++) {
			node_receive(&node, from, 8, 1);
			node_receive(&node, from, 20000, 2);
			OK(fi_trecv(node.ep, buf, MIB, NULL, from, 3, 0, buf));
			node_expect_error(&node, err, buf);
		}
	}
	team_meet(&node);
	if (!node.rank)
		make_short(false);
	team_meet(&node);
	for (fi_addr_t other = 1; other <= 2 && !node.rank; other++) {
		node_send(&node, other, MIB, 4);
		node_receive(&node, other, MIB, 5);
	}
	if (node.rank) {
		node_receive(&node, 0, MIB, 4);
		node_send(&node, 0, MIB, 5);
	}
	team_end(&node);
}

TEST(a_full_directory_fails_one_direction_only)
{
	test_mount("size=4m");
	outlast_shortage(test_fill_directory, true, FI_ENOSPC);
}

TEST(a_lack_of_descriptors_fails_one_direction_only)
{
	outlast_shortage(test_deny_descriptors, false, FI_EMFILE);
}

/*
 * The target gives up on answering in the middle of a write with a wrong key, and of a message that
 * awaits delivery. It could answer again by their end. Without extents, neither fits its lane.
 */
TEST(a_stream_whose_answer_is_given_up_completes_once)
{
	const size_t size = 200000;
	char *buf = test_buffer(size);
	const struct fi_msg msg = { &(struct iovec){ buf, size }, NULL, 1, TARGET, buf };
	struct region region;
	struct node node;

	PIN_COPY_MODE("cache");
	ALLOW_THREAD(false);
	setenv("FI_SHM_EXTENT_BUDGET", "0", 1);
	region_start(&node, 3, PLAIN, &region, PRIVATE_MEMORY);
	if (node.rank == TARGET)
		lack_descriptors(&node, true);
	else if (node.rank)
		OK(fi_sendmsg(node.ep, &msg, FI_DELIVERY_COMPLETE));
	else
		node_access(&node, WRITE, buf, size, KEY + 1);
	team_meet(NULL);
	if (node.rank == TARGET) {
		OK(fi_send(node.ep, buf, 8, NULL, 0, buf));
		OK(fi_send(node.ep, buf, 8, NULL, 2, buf));
		node_expect_error(&node, FI_EMFILE, buf);
		node_expect_error(&node, FI_EMFILE, buf);
		test_deny_descriptors(false);
	}
	team_meet(NULL);
	if (node.rank != TARGET) {
		const struct fi_cq_err_entry entry = cq_next(node.cq);

		CHECK(entry.op_context == buf);
		CHECK(entry.err == FI_EREMOTEIO || entry.err == (node.rank ? 0 : FI_ENOKEY));
		node_increment(&node, KEY);
		node_expect_nothing(&node);
	}
	region_finish(&node, &region);
}

/* The target's program polls once, between two visits of its thread, and then computes. */
TEST(the_thread_answers_once_a_shortage_is_over)
{
	struct region region;
	struct node node;
	uint64_t word;

	PIN_COPY_MODE("cache");
	ALLOW_THREAD(true);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	lack_descriptors(&node, node.rank);
	team_meet(NULL);
	if (!node.rank)
		node_access(&node, READ, &word, sizeof(word), KEY);
	team_meet(NULL);
	if (node.rank) {
		node_progress(&node, 30);
		test_sleep(30);
		test_deny_descriptors(false);
	} else {
		node_expect_success(&node, &word);
	}
	team_meet(NULL);
	region_finish(&node, &region);
}

TEST(accesses_go_round_a_target_that_cannot_answer)
{
	struct region region;
	struct node node;
	uint64_t word = 1;

	PIN_COPY_MODE("auto");
	ALLOW_THREAD(true);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	lack_descriptors(&node, node.rank);
	team_meet(NULL);
	if (!node.rank) {
		node_access(&node, WRITE, &word, sizeof(word), KEY);
		node_expect_success(&node, &word);
		word = 0;
		node_access(&node, READ, &word, sizeof(word), KEY);
		node_expect_success(&node, &word);
	}
	team_meet(NULL);
	test_deny_descriptors(false);
	EQUAL(node.rank ? region_word(&region) : word, 1);
	region_finish(&node, &region);
}

/* The client lets go of its lane while the server cannot open the client's port. */
TEST(a_shortage_does_not_make_a_living_client_dead)
{
	struct node node;
	const bool serves = !team_start(&node, 2, PLAIN);

	lack_descriptors(&node, serves);
	team_meet(NULL);
	(serves ? node_receive : node_send)(&node, serves ? FI_ADDR_UNSPEC : node.peer, 8, 1);
	if (serves)
		OK(fi_send(node.ep, NULL, 0, NULL, node.peer, &node));
	else
		OK(fi_recv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &node));
	team_meet(NULL);
	if (!serves)
		OK(fi_av_remove(node.av, &node.peer, 1, 0));
	team_meet(NULL);
	if (serves)
		node_progress(&node, 600);
	test_deny_descriptors(false);
	node_expect_success(&node, &node);
	team_end(&node);
}

/* The second sender must not find that the first has taken the wake-up and dropped it. */
TEST(a_sender_without_descriptors_leaves_the_wake_up_to_the_next)
{
	struct pollfd queue = { .events = POLLIN };
	struct node node;

	if (team_start(&node, 3, SETUP(.wait = FI_WAIT_FD))) {
		OK(fi_inject(node.ep, NULL, 0, 0));
		test_deny_descriptors(node.rank == 1);
	}
	team_meet(&node);
	while (!node.rank && fi_trywait(node.fabric, &(struct fid *){ &node.cq->fid }, 1))
		fi_cq_read(node.cq, NULL, 0);
	for (int turn = 1; turn <= 2; turn++) {
		team_meet(NULL);
		if (node.rank == turn)
			OK(fi_inject(node.ep, NULL, 0, 0));
	}
	team_meet(NULL);
	test_deny_descriptors(false);
	if (!node.rank) {
		OK(fi_control(&node.cq->fid, FI_GETWAIT, &queue.fd));
		EQUAL(poll(&queue, 1, 0), 1);
	}
	team_end(&node);
}
