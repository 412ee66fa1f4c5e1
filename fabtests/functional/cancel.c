/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_cancel of sends and one-sided operations. */
#include "region.h"

#include <sys/mman.h>

/* Its peer does not poll meanwhile, so this cannot have waited for that. */
static void cancel_alone(const struct node *node, void *context)
{
	OK(fi_cancel(&node->ep->fid, context));
	node_expect_error(node, FI_ECANCELED, context);
}

static void cancel_every_kind(const struct node *node, char *buf)
{
	const struct fi_msg_tagged small = { &(struct iovec){ buf, 8 }, NULL, 1, 2, 1, 0, buf };

	for (size_t i = 0; i < 100; i++)
		OK(fi_tsend(node->ep, buf, 2 * MIB, NULL, 2, 1, buf + i));
	for (size_t i = 100; i--;)
		cancel_alone(node, buf + i);
	OK(fi_tsendmsg(node->ep, &small, FI_DELIVERY_COMPLETE));
	cancel_alone(node, buf);
	OK(fi_fetch_atomic(node->ep, buf, 1, NULL, buf + 8, NULL, 2, 0, 1, FI_UINT64, FI_SUM, buf));
	cancel_alone(node, buf);
	OK(fi_read(node->ep, buf, MIB, NULL, 2, 0, 1, buf));
	cancel_alone(node, buf);
	OK(fi_write(node->ep, buf, 2 * MIB, NULL, 2, 0, 1, buf));
	OK(fi_tsend(node->ep, buf, 8, NULL, 2, 1, buf + 1));
	cancel_alone(node, buf + 1);
	cancel_alone(node, buf);
}

TEST(what_a_stalled_peer_has_not_begun_is_cancelled)
{
	char *buf = test_buffer(2 * MIB);
	struct fid_mr *mr = NULL;
	struct node node;
	char small[2][8];

	setenv("FI_SHM_DISABLE_CMA", "1", 1);
	ALLOW_THREAD(false);
	if (team_start(&node, 3, PLAIN) == 2) {
		mr = node_register(&node, buf, 2 * MIB, FI_REMOTE_READ | FI_REMOTE_WRITE, 1);
		OK(fi_trecv(node.ep, small[0], 8, NULL, 0, 1, 0, NULL));
	}
	team_meet(NULL);
	if (!mr) {
		cancel_every_kind(&node, memset(buf, 1, 2 * MIB));
		OK(mprotect(buf, 2 * MIB, PROT_NONE));
	}
	team_meet(NULL);
	if (mr) {
		node_await(&node, 1);
		CHECK(test_holds(small[0], 8, 1));
		node_receive(&node, 1, 8, 1);
		node_receive(&node, 0, MIB, 2);
		node_receive(&node, 1, MIB, 2);
		CHECK(test_all(buf, 2 * MIB, 0));
		OK(fi_close(&mr->fid));
	} else {
		node_send(&node, 2, 8, 1);
		node_send(&node, 2, MIB, 2);
	}
	team_end(&node);
}

/* The target has a thread, which is stopped with it. */
TEST(accesses_to_a_stopped_target_are_cancelled_without_effect)
{
	char *buf = memset(test_buffer(MIB), 1, MIB);
	struct region region;
	struct node node;

	PIN_COPY_MODE("cache");
	ALLOW_THREAD(true);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	if (!node.rank) {
		EQUAL(node_increment(&node, KEY), 0);
		test_stop(team_pid(TARGET));
		OK(fi_atomic(node.ep, buf, 1, NULL, TARGET, 0, KEY, FI_UINT64, FI_SUM, buf));
		cancel_alone(&node, buf);
		for (size_t size = 64; size <= MIB; size *= 128) {
			for (enum direction direction = READ; direction <= WRITE; direction++) {
				node_access(&node, direction, buf, size, KEY);
				cancel_alone(&node, buf);
			}
		}
		OK(kill(team_pid(TARGET), SIGCONT));
		EQUAL(node_increment(&node, KEY), 1);
		node_expect_nothing(&node);
		CHECK(test_all(buf, MIB, 1));
	}
	team_meet(NULL);
	CHECK(!node.rank || test_all(region.mem + 8, MIB, 0));
	region_finish(&node, &region);
}

/* The target lets go of its lane to the initiator, which is still mapped there. */
ROUTE_TEST(a_write_reports_what_it_did_after_its_target_removed_the_initiator)
{
	const size_t size = 64 * KIB;
	char *buf = memset(test_buffer(size), 1, size);
	_Atomic int *err = test_shared(sizeof(*err));
	struct region region;
	struct node node;

	ALLOW_THREAD(false);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	(node.rank ? node_send : node_receive)(&node, node.peer, 8, 1);
	team_meet(NULL);
	if (node.rank)
		OK(fi_av_remove(node.av, &node.peer, 1, 0));
	team_meet(NULL);
	if (!node.rank) {
		node_access(&node, WRITE, buf, size, KEY);
		node_progress(&node, 20);
		OK(fi_cancel(&node.ep->fid, buf));
	}
	team_meet(NULL);
	if (!node.rank) {
		*err = cq_next(node.cq).err;
		CHECK(!*err || *err == FI_ECANCELED);
		EQUAL(!node_increment(&node, KEY), *err == FI_ECANCELED);
		node_expect_nothing(&node);
	}
	team_meet(&node);
	CHECK(!node.rank || test_all(region.mem + 8, size - 8, !*err));
	region_finish(&node, &region);
}

/* More than there are tickets, so those must come back. */
TEST(an_unexpected_message_is_cancelled_until_it_is_matched)
{
	char *buf = test_buffer(MIB);
	char *in = test_buffer(MIB);
	struct node receiver;
	struct node node;

	node_open(&receiver, PLAIN);
	node_open(&node, PLAIN);
	node.peer = node_insert(&node, receiver.name);
	for (int i = 0; i < 1500; i++) {
		OK(fi_tsend(node.ep, buf, MIB, NULL, node.peer, 1, buf));
		node_progress(&receiver, i == 1000 ? 300 : 0);
		fi_cq_read(receiver.cq, NULL, 0);
		cancel_alone(&node, buf);
	}
	test_fill(buf, MIB, 1);
	OK(fi_tsend(node.ep, buf, MIB, NULL, node.peer, 1, buf));
	node_expect_nothing(&receiver);
	OK(fi_trecv(receiver.ep, in, MIB, NULL, FI_ADDR_UNSPEC, 1, 0, in));
	OK(fi_cancel(&node.ep->fid, buf));
	while (fi_cq_read(node.cq, NULL, 0) == -FI_EAGAIN)
		fi_cq_read(receiver.cq, NULL, 0);
	node_expect_success(&node, buf);
	node_expect_success(&receiver, in);
	CHECK(test_holds(in, MIB, 1));
	node_close(&node);
	node_close(&receiver);
}

TEST(cancelling_a_send_that_has_failed_unseen_reports_it_as_cancelled)
{
	struct node node;
	char contexts[2];

	if (team_start(&node, 2, PLAIN))
		team_wait_to_die(NULL);
	team_kill(1);
	for (size_t i = 0; i < 2; i++)
		OK(fi_send(node.ep, "", 1, NULL, 1, &contexts[i]));
	OK(fi_cancel(&node.ep->fid, &contexts[1]));
	node_expect_error(&node, FI_EHOSTUNREACH, &contexts[0]);
	node_expect_error(&node, FI_ECANCELED, &contexts[1]);
	team_end(&node);
}

/* So many that a search of the CQ for each would outlast the time limit. */
TEST(cancelling_one_of_many_failures_changes_the_oldest_of_its_context)
{
	enum { CONTEXTS = 200000 };
	char *contexts = test_buffer(CONTEXTS);
	struct node node;

	if (team_start(&node, 2, PLAIN))
		team_wait_to_die(NULL);
	team_kill(1);
	for (size_t i = 0; i < 2 * (size_t)CONTEXTS; i++)
		POST(&node, fi_send(node.ep, "", 1, NULL, 1, &contexts[i % CONTEXTS]));
	node_expect_error(&node, FI_EHOSTUNREACH, &contexts[0]);
	for (size_t i = 0; i < CONTEXTS; i++) {
		OK(fi_cancel(&node.ep->fid, &node));
		OK(fi_cancel(&node.ep->fid, &contexts[i]));
	}
	for (size_t i = 1; i <= CONTEXTS; i++)
		node_expect_error(&node, FI_ECANCELED, &contexts[i % CONTEXTS]);
	/* The rest are left for the close. */
	node_expect_error(&node, FI_EHOSTUNREACH, &contexts[1]);
	team_end(&node);
}
