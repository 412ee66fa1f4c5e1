/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Contexts that endpoints share. */
#include "node.h"

static struct fid_ep *add_sharer(const struct node *node, struct fid_ep *srx, struct fid_stx *stx,
				 char *name)
{
	struct fid_ep *ep;

	OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	OK(fi_ep_bind(ep, &srx->fid, 0));
	if (stx)
		OK(fi_ep_bind(ep, &stx->fid, 0));
	OK(fi_ep_bind(ep, &node->av->fid, 0));
	OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(ep));
	OK(fi_getname(&ep->fid, name, &(size_t){ NAME_SIZE }));
	return ep;
}

TEST(shared_contexts_serve_several_endpoints)
{
	struct fid_ep *eps[2];
	struct fid_stx *stx;
	struct node shared;
	struct node node;
	char name[NAME_SIZE];

	node_open(&node, SETUP(.threading = FI_THREAD_SAFE));
	shared = node;
	OK(fi_srx_context(node.domain, node.info->rx_attr, &shared.ep, NULL));
	OK(fi_stx_context(node.domain, NULL, &stx, NULL));
	for (size_t i = 0; i < 2; i++) {
		eps[i] = add_sharer(&node, shared.ep, stx, name);
		node_send(&node, node_insert(&node, name), 5000, i);
	}
	node.peer = node_insert(&node, node.name);
	EQUAL(fi_inject(shared.ep, NULL, 0, node.peer), -FI_ENOSYS);
	OK(fi_inject(eps[0], NULL, 0, node.peer));
	EQUAL(fi_inject(shared.ep, NULL, 0, node.peer), -FI_ENOSYS);
	EQUAL(fi_inject_write(shared.ep, NULL, 0, node.peer, 0, 1), -FI_ENOSYS);
	node_receive(&shared, node.peer, 5000, 0);
	OK(fi_close(&eps[0]->fid));
	EQUAL(fi_close(&shared.ep->fid), -FI_EBUSY);
	EQUAL(fi_close(&stx->fid), -FI_EBUSY);
	node_receive(&shared, FI_ADDR_UNSPEC, 5000, 1);
	OK(fi_close(&eps[1]->fid));
	OK(fi_close(&shared.ep->fid));
	OK(fi_close(&stx->fid));
	node_close(&node);
}

/* Without the kernel's help, the matched message waits for its sender, which does not poll. */
TEST(closing_a_sharer_gives_back_the_receive_that_it_had_matched)
{
	char(*names)[NAME_SIZE] = test_shared(2 * sizeof(*names));
	char *buf = test_buffer(16 * MIB);
	struct fid_ep *eps[2];
	struct fid_ep *srx;
	struct node node;

	setenv("FI_SHM_DISABLE_CMA", "yes", 1);
	if (team_start(&node, 2, PLAIN)) {
		team_meet(NULL);
		OK(fi_tsend(node.ep, buf, 16 * MIB, NULL, node_insert(&node, names[0]), 1, NULL));
		team_meet(NULL);
		team_meet(NULL);
		OK(fi_tinject(node.ep, NULL, 0, node_insert(&node, names[1]), 1));
		team_end(&node);
	}
	OK(fi_srx_context(node.domain, node.info->rx_attr, &srx, NULL));
	for (size_t i = 0; i < 2; i++) {
		eps[i] = add_sharer(&node, srx, NULL, names[i]);
		OK(fi_trecv(srx, buf, 16 * MIB, NULL, FI_ADDR_UNSPEC, 1, 0, &eps[i]));
	}
	team_meet(NULL);
	team_meet(NULL);
	node_expect_nothing(&node);
	OK(fi_close(&eps[0]->fid));
	node_expect_error(&node, FI_ECANCELED, &eps[0]);
	team_meet(NULL);
	node_expect_success(&node, &eps[1]);
	OK(fi_close(&eps[1]->fid));
	OK(fi_close(&srx->fid));
	team_end(&node);
}

TEST(a_shared_receive_context_loses_only_the_receives_directed_at_the_dead)
{
	struct fid_ep *srx;
	struct fid_ep *ep;
	struct node node;

	if (team_start(&node, 2, PLAIN))
		team_wait_to_die(NULL);
	OK(fi_srx_context(node.domain, node.info->rx_attr, &srx, NULL));
	ep = add_sharer(&node, srx, NULL, node.name);
	OK(fi_recv(srx, NULL, 0, NULL, FI_ADDR_UNSPEC, srx));
	OK(fi_recv(srx, NULL, 0, NULL, 1, NULL));
	team_kill(1);
	const uint64_t death = os_now();
	const struct fi_cq_err_entry failed = cq_next(node.cq);

	CHECK(failed.err);
	CHECK(!failed.op_context);
	CHECK(os_now() - death < PROMISE);
	OK(fi_inject(node.ep, NULL, 0, node_insert(&node, node.name)));
	CHECK(cq_next(node.cq).op_context == srx);
	OK(fi_close(&ep->fid));
	OK(fi_close(&srx->fid));
	team_end(&node);
}

TEST(directed_receives_are_still_watched_when_the_first_sharer_closes)
{
	const pid_t victim = node_spawn(SETUP(.name = "victim"), NULL);
	struct fid_ep *eps[2];
	struct fid_ep *srx;
	struct node node;

	node_prepare(&node, PLAIN);
	OK(fi_srx_context(node.domain, node.info->rx_attr, &srx, NULL));
	for (size_t i = 0; i < 2; i++)
		eps[i] = add_sharer(&node, srx, NULL, node.name);
	OK(fi_recv(srx, NULL, 0, NULL, node_insert(&node, "victim"), srx));
	OK(fi_close(&eps[0]->fid));
	node_progress(&node, 300);
	test_kill(victim);
	node_expect_error(&node, FI_ECONNRESET, srx);
	OK(fi_close(&eps[1]->fid));
	OK(fi_close(&srx->fid));
	node_close(&node);
}
