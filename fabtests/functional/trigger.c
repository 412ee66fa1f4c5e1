/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Operations that wait for a counter. */
#include "node.h"

#include <rdma/fi_trigger.h>

TEST(triggers_fire_in_the_order_of_their_thresholds)
{
	struct fi_triggered_context contexts[3];
	struct node node;

	node_open_alone(&node, SETUP(.caps = FI_TRIGGER, .counted = FI_SEND));
	for (size_t i = 3; i--;) {
		contexts[i] =
			(struct fi_triggered_context){ FI_TRIGGER_THRESHOLD,
						       { { node.cntr, i == 2 ? 99 : 5 + i } } };
		OK(fi_tsendmsg(node.ep,
			       &(struct fi_msg_tagged){
				       .addr = node.peer, .tag = i, .context = &contexts[i] },
			       FI_TRIGGER));
	}
	OK(fi_cntr_add(node.cntr, 4));
	node_expect_nothing(&node);
	OK(fi_cntr_add(node.cntr, 1));
	for (size_t i = 0; i < 2; i++)
		CHECK(cq_next(node.cq).op_context == &contexts[i]);
	node_receive(&node, node.peer, 0, 1);
	OK(fi_cancel(&node.ep->fid, &contexts[2]));
	EQUAL(cq_next(node.cq).err, FI_ECANCELED);
	node_close(&node);
}

TEST(a_trigger_that_fires_at_a_dead_peer_fails)
{
	struct fi_triggered_context context;
	struct node node;

	if (team_start(&node, 2, SETUP(.caps = FI_TRIGGER)))
		team_wait_to_die(NULL);
	context = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD, { { node.cntr, 1 } } };
	OK(fi_sendmsg(node.ep, &(struct fi_msg){ .addr = 1, .context = &context }, FI_TRIGGER));
	team_kill(1);
	OK(fi_cntr_add(node.cntr, 1));
	const struct fi_cq_err_entry failed = cq_next(node.cq);

	CHECK(failed.err);
	CHECK(failed.op_context == &context);
	team_end(&node);
}
