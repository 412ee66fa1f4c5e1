/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_cancel of sends and one-sided operations. */
#include "node.h"

#include <sys/mman.h>

#define PROMPT (100 * MILLISECOND)

static void cancel_promptly(const struct node *node, void *context)
{
	const uint64_t start = os_now();

	OK(fi_cancel(&node->ep->fid, context));
	node_expect_error(node, FI_ECANCELED, context);
	CHECK(TEST_SANITIZED || os_now() - start < PROMPT);
}

static void cancel_every_kind(const struct node *node, char *buf)
{
	const struct fi_msg_tagged small = { &(struct iovec){ buf, 8 }, NULL, 1, 2, 1, 0, buf };

	for (size_t i = 0; i < 100; i++)
		OK(fi_tsend(node->ep, buf, 2 * MIB, NULL, 2, 1, buf + i));
	for (size_t i = 100; i--;)
		cancel_promptly(node, buf + i);
	OK(fi_tsendmsg(node->ep, &small, FI_DELIVERY_COMPLETE));
	cancel_promptly(node, buf);
	OK(fi_fetch_atomic(node->ep, buf, 1, NULL, buf + 8, NULL, 2, 0, 1, FI_UINT64, FI_SUM, buf));
	cancel_promptly(node, buf);
	OK(fi_read(node->ep, buf, MIB, NULL, 2, 0, 1, buf));
	cancel_promptly(node, buf);
	OK(fi_write(node->ep, buf, 2 * MIB, NULL, 2, 0, 1, buf));
	OK(fi_tsend(node->ep, buf, 8, NULL, 2, 1, buf + 1));
	cancel_promptly(node, buf + 1);
	cancel_promptly(node, buf);
}

TEST(what_a_stalled_peer_has_not_begun_is_cancelled)
{
	char *buf = test_buffer(2 * MIB);
	struct fid_mr *mr = NULL;
	struct node node;
	char small[2][8];

	setenv("FI_SHM_DISABLE_CMA", "1", 1);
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

/* More than there are tickets, so those must come back. */
TEST(an_unexpected_message_is_cancelled_until_it_is_matched)
{
	char *buf = test_buffer(MIB);
	struct node receiver;
	struct node node;

	node_open(&receiver, PLAIN);
	node_open(&node, PLAIN);
	node.peer = node_insert(&node, receiver.name);
	for (int i = 0; i < 1500; i++) {
		OK(fi_tsend(node.ep, buf, MIB, NULL, node.peer, 1, buf));
		node_progress(&receiver, i % 500 ? 0 : 300);
		fi_cq_read(receiver.cq, NULL, 0);
		cancel_promptly(&node, buf);
	}
	test_fill(buf, MIB, 1);
	OK(fi_tsend(node.ep, buf, MIB, NULL, node.peer, 1, buf));
	node_receive(&receiver, FI_ADDR_UNSPEC, MIB, 1);
	OK(fi_cancel(&node.ep->fid, buf));
	node_await(&node, 1);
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
