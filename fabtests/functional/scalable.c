/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Scalable endpoints. */
#include "node.h"

#define SERVICE "fi_ns://service"

TEST(scalable_endpoints_deliver_to_the_named_context)
{
	char(*names)[NAME_SIZE] = test_shared(2 * sizeof(*names));
	const int rank = team_fork(2);
	struct node contexts[3];
	struct node node;

	node_open_scalable(&node, rank ? NULL : SERVICE, 3);
	memcpy(names[rank], node.name, NAME_SIZE);
	team_meet(NULL);
	node.peer = node_insert(&node, names[!rank]);
	for (int i = 0; i < 3; i++) {
		contexts[i] = node_context(&node, rank ? i : 2 - i, rank);
		for_each_size (size)
			(rank ? node_send : node_receive)(
				&contexts[i], rank ? fi_rx_addr(node.peer, 2 - i, 2) : node.peer,
				size, (uint64_t)i);
	}
	team_meet(NULL);
	if (rank)
		team_wait_to_die(NULL);
	team_kill(1);
	OK(fi_recv(contexts[1].ep, NULL, 0, NULL, node.peer, NULL));
	CHECK(cq_next(contexts[1].cq).err);
	EQUAL(fi_close(&node.ep->fid), -FI_EBUSY);
	for (int i = 0; i < 3; i++) {
		OK(fi_close(&contexts[i].ep->fid));
		OK(fi_close(&contexts[i].cq->fid));
	}
	team_end(&node);
}

/* So many messages come first that the last takes the shortest way. */
TEST(a_busy_context_follows_its_address_to_another_endpoint)
{
	struct node holders[2];
	struct node sender;

	node_open_scalable(&sender, NULL, 3);
	const struct node tx = node_context(&sender, 0, true);

	for (size_t i = 0; i < 2; i++) {
		node_open_scalable(&holders[i], NULL, 3);
		const struct node rx[] = { node_context(&holders[i], 1, false),
					   node_context(&holders[i], 2, false) };

		EQUAL(node_insert(&sender, holders[i].name), 0);
		for (uint64_t tag = 0; tag < 2000; tag++) {
			node_send(&tx, fi_rx_addr(0, 1 + (int)tag % 2, 2), 8, tag);
			node_receive(&rx[tag % 2], FI_ADDR_UNSPEC, 8, tag);
		}
		OK(fi_av_remove(sender.av, &(fi_addr_t){ 0 }, 1, 0));
		EQUAL(fi_tinject(tx.ep, NULL, 0, fi_rx_addr(0, 1, 2), 0), -FI_EINVAL);
		for (size_t j = 0; j < 2; j++) {
			OK(fi_close(&rx[j].ep->fid));
			OK(fi_close(&rx[j].cq->fid));
		}
		node_close(&holders[i]);
	}
	OK(fi_close(&tx.ep->fid));
	OK(fi_close(&tx.cq->fid));
	node_close(&sender);
}

TEST(a_receive_context_without_a_cq_is_driven_by_its_twin)
{
	uint64_t words[2] = { 1, 2 };
	struct fid_ep *rx;
	struct fid_mr *mr;
	struct node node;

	/* Only the contexts are enabled. */
	node_prepare(&node, SETUP(.caps = FI_NAMED_RX_CTX));
	OK(fi_scalable_ep(node.domain, node.info, &node.ep, NULL));
	OK(fi_scalable_ep_bind(node.ep, &node.av->fid, 0));
	const struct node tx = node_context(&node, 0, true);

	OK(fi_rx_context(node.ep, 0, NULL, &rx, NULL));
	OK(fi_enable(rx));
	OK(fi_getname(&node.ep->fid, node.name, &(size_t){ NAME_SIZE }));
	OK(fi_mr_reg(node.domain, words, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
	OK(fi_fetch_atomic(tx.ep, &words[1], 1, NULL, &words[1], NULL,
			   node_insert(&node, node.name), 0, 1, FI_UINT64, FI_SUM, NULL));
	node_await(&tx, 1);
	CHECK(words[0] == 3);
	CHECK(words[1] == 1);
	OK(fi_close(&mr->fid));
	OK(fi_close(&tx.ep->fid));
	OK(fi_close(&tx.cq->fid));
	OK(fi_close(&rx->fid));
	node_close(&node);
}

TEST(sends_to_a_dead_peers_contexts_fail_whether_used_before_or_not)
{
	const int rank = team_fork(2);
	struct node node;

	node_open_scalable(&node, rank ? SERVICE : NULL, 3);
	team_meet(NULL);
	if (rank)
		team_wait_to_die(NULL);
	const struct node tx = node_context(&node, 1, true);

	node.peer = node_insert(&node, SERVICE);
	OK(fi_send(tx.ep, test_buffer(MIB), MIB, NULL, fi_rx_addr(node.peer, 2, 2), NULL));
	team_kill(1);
	const uint64_t death = os_now();

	EQUAL(cq_next(tx.cq).err, FI_ECONNRESET);
	OK(fi_send(tx.ep, NULL, 0, NULL, fi_rx_addr(node.peer, 1, 2), NULL));
	EQUAL(cq_next(tx.cq).err, FI_EHOSTUNREACH);
	CHECK(os_now() - death < PROMISE);

	/* Inserted anew, the name is waited for; and its removal cancels that. */
	OK(fi_av_remove(node.av, &node.peer, 1, 0));
	node.peer = node_insert(&node, SERVICE);
	OK(fi_send(tx.ep, NULL, 0, NULL, fi_rx_addr(node.peer, 1, 2), NULL));
	node_expect_nothing(&tx);
	OK(fi_av_remove(node.av, &node.peer, 1, 0));
	EQUAL(cq_next(tx.cq).err, FI_ECANCELED);
	OK(fi_close(&tx.ep->fid));
	OK(fi_close(&tx.cq->fid));
	team_end(&node);
}
