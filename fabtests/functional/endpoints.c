/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Connections, contexts, triggers and named AVs. */
#include "node.h"

#include <rdma/fi_trigger.h>

#define CONNECTED SETUP(.type = FI_EP_MSG)
#define SERVICE "fi_ns://service"

struct event {
	struct fid *fid;
	struct fi_info *info;
	char data[16];
};

static struct event expect(struct fid_eq *eq, uint32_t expected, int timeout_ms)
{
	struct event event = { 0 };
	uint32_t kind;

	CHECK(fi_eq_sread(eq, &kind, &event, sizeof(event), timeout_ms, 0) > 0);
	EQUAL(kind, expected);
	return event;
}

static void expect_refusal(struct node *node, struct fid_eq *eq, const char *name,
			   const char *reason)
{
	struct fi_eq_err_entry error = { 0 };

	node_open_connected(node, eq, node->info);
	OK(fi_connect(node->ep, name, "first", 6));
	EQUAL(fi_eq_sread(eq, NULL, NULL, 0, 5000, 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(eq, &error, 0), sizeof(error));
	CHECK(error.err == FI_ECONNREFUSED && (!reason || !strcmp(error.err_data, reason)));
	OK(fi_close(&node->ep->fid));
}

static void be_client(struct node *node, struct fid_eq *eq)
{
	expect_refusal(node, eq, "fi_ns://nobody", NULL);
	expect_refusal(node, eq, SERVICE, "go away");
	node_open_connected(node, eq, node->info);
	EQUAL(fi_inject(node->ep, NULL, 0, 0), -FI_EOPBADSTATE);
	OK(fi_connect(node->ep, SERVICE, "second", 7));
	OK(strcmp(expect(eq, FI_CONNECTED, 5000).data, "welcome"));
	for_each_size (size)
		node_send(node, FI_ADDR_UNSPEC, size, 0);
}

static void be_server(struct node *node, struct fid_eq *eq, struct fid_pep *pep)
{
	struct event request = expect(eq, FI_CONNREQ, 5000);

	OK(strcmp(request.data, "first") != 0 ||
	   fi_reject(pep, request.info->handle, "go away", 8));
	fi_freeinfo(request.info);
	request = expect(eq, FI_CONNREQ, 5000);
	OK(strcmp(request.data, "second"));
	node_open_connected(node, eq, request.info);
	fi_freeinfo(request.info);
	OK(fi_close(&pep->fid) || fi_accept(node->ep, "welcome", 8));
	expect(eq, FI_CONNECTED, 5000);
	for_each_size (size)
		node_receive(node, FI_ADDR_UNSPEC, size, 0);
}

static void converse(bool client_is_killed)
{
	const int rank = team_fork(2);
	struct fid_pep *pep;
	struct fid_eq *eq;
	struct node node;

	node_prepare(&node, CONNECTED);
	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD }, &eq, NULL));
	OK(fi_passive_ep(node.fabric, node.info, &pep, NULL));
	if (rank)
		OK(fi_close(&pep->fid));
	else
		OK(fi_setname(&pep->fid, unconst(SERVICE), sizeof(SERVICE)) ||
		   fi_pep_bind(pep, &eq->fid, 0) || fi_listen(pep));
	team_meet(NULL);
	if (rank)
		be_client(&node, eq);
	else
		be_server(&node, eq, pep);
	team_meet(&node);
	if (rank && client_is_killed)
		team_wait_to_die(NULL);
	if (client_is_killed) {
		OK(fi_recv(node.ep, NULL, 0, NULL, 0, NULL));
		team_kill(1);
	} else if (rank) {
		OK(fi_shutdown(node.ep, 0));
	}
	CHECK(expect(eq, FI_SHUTDOWN, 2000).fid == &node.ep->fid);
	EQUAL(fi_inject(node.ep, NULL, 0, 0), -FI_ENOTCONN);
	if (client_is_killed)
		EQUAL(cq_next(node.cq).err, FI_ECANCELED);
	OK(fi_close(&node.ep->fid) || fi_close(&eq->fid));
	node.ep = NULL;
	team_end(&node);
}

TEST(connections_are_refused_rejected_accepted_and_shut_down)
{
	converse(false);
}

TEST(a_connection_shuts_down_when_its_peer_dies)
{
	converse(true);
}

TEST(scalable_endpoints_deliver_to_the_named_context)
{
	char(*names)[NAME_SIZE] = test_shared(2 * sizeof(*names));
	const int rank = team_fork(2);
	struct node contexts[3];
	struct node node;

	node_open_scalable(&node, NULL, 3);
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
	for (int i = 0; i < 3; i++)
		OK(fi_close(&contexts[i].ep->fid) || fi_close(&contexts[i].cq->fid));
	team_end(&node);
}

TEST(a_receive_context_without_a_cq_is_driven_by_its_twin)
{
	uint64_t words[2] = { 1, 2 };
	struct fid_ep *rx;
	struct fid_mr *mr;
	struct node node;

	/* Only the contexts are enabled. */
	node_prepare(&node, SETUP(.caps = FI_NAMED_RX_CTX));
	OK(fi_scalable_ep(node.domain, node.info, &node.ep, NULL) ||
	   fi_scalable_ep_bind(node.ep, &node.av->fid, 0));
	const struct node tx = node_context(&node, 0, true);

	OK(fi_rx_context(node.ep, 0, NULL, &rx, NULL) || fi_enable(rx));
	OK(fi_getname(&node.ep->fid, node.name, &(size_t){ NAME_SIZE }));
	OK(fi_mr_reg(node.domain, words, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
	OK(fi_fetch_atomic(tx.ep, &words[1], 1, NULL, &words[1], NULL,
			   node_insert(&node, node.name), 0, 1, FI_UINT64, FI_SUM, NULL));
	node_await(&tx, 1);
	CHECK(words[0] == 3 && words[1] == 1);
	OK(fi_close(&mr->fid) || fi_close(&tx.ep->fid) || fi_close(&tx.cq->fid) ||
	   fi_close(&rx->fid));
	node_close(&node);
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
	OK(fi_srx_context(node.domain, node.info->rx_attr, &shared.ep, NULL) ||
	   fi_stx_context(node.domain, NULL, &stx, NULL));
	for (size_t i = 0; i < 2; i++) {
		OK(fi_endpoint(node.domain, node.info, &eps[i], NULL) ||
		   fi_ep_bind(eps[i], &shared.ep->fid, 0) || fi_ep_bind(eps[i], &stx->fid, 0) ||
		   fi_ep_bind(eps[i], &node.av->fid, 0) ||
		   fi_ep_bind(eps[i], &node.cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(eps[i]) ||
		   fi_getname(&eps[i]->fid, name, &(size_t){ NAME_SIZE }));
		node_send(&node, node_insert(&node, name), 5000, i);
	}
	node.peer = node_insert(&node, node.name);
	EQUAL(fi_inject(shared.ep, NULL, 0, node.peer), -FI_ENOSYS);
	OK(fi_inject(eps[0], NULL, 0, node.peer));
	EQUAL(fi_inject(shared.ep, NULL, 0, node.peer), -FI_ENOSYS);
	EQUAL(fi_inject_write(shared.ep, NULL, 0, node.peer, 0, 1), -FI_ENOSYS);
	node_receive(&shared, node.peer, 5000, 0);
	OK(fi_close(&eps[0]->fid));
	CHECK(fi_close(&shared.ep->fid) == -FI_EBUSY && fi_close(&stx->fid) == -FI_EBUSY);
	node_receive(&shared, FI_ADDR_UNSPEC, 5000, 1);
	OK(fi_close(&eps[1]->fid) || fi_close(&shared.ep->fid) || fi_close(&stx->fid));
	node_close(&node);
}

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

TEST(insertions_that_race_get_entries_of_their_own)
{
	enum { RANKS = 4, EACH = 300 };
	fi_addr_t(*addrs)[EACH] = test_shared(RANKS * sizeof(*addrs));
	const int rank = team_fork(RANKS);
	char name[NAME_SIZE];
	char found[NAME_SIZE];
	struct node node;

	node_prepare(&node, SETUP(.caps = FI_SHARED_AV, .av_name = "book"));
	team_meet(NULL);
	for (int i = 0; i < EACH; i++) {
		snprintf(name, sizeof(name), "fi_ns://%d", rank * EACH + i);
		addrs[rank][i] = node_insert(&node, name);
	}
	team_meet(NULL);
	for (int i = 0; i < RANKS * EACH; i++) {
		const fi_addr_t addr = addrs[i / EACH][i % EACH];

		snprintf(name, sizeof(name), "fi_ns://%d", i);
		OK(fi_av_lookup(node.av, addr, found, &(size_t){ NAME_SIZE }));
		CHECK(addr < (fi_addr_t)RANKS * EACH && !strcmp(found, name));
	}
	team_end(&node);
}

TEST(a_named_av_is_shared)
{
	const int rank = team_fork(2);
	struct node node;

	node_open(&node, SETUP(.caps = FI_SHARED_AV, .av_name = "our ../ book"));
	for (int turn = 0; turn < 2; turn++) {
		if (turn == rank)
			EQUAL(node_insert(&node, node.name), 0);
		team_meet(NULL);
		(turn == rank ? node_receive : node_send)(&node, turn == rank ? FI_ADDR_UNSPEC : 0,
							  100, 1);
		team_meet(NULL);
		if (turn == rank)
			OK(fi_av_remove(node.av, &(fi_addr_t){ 0 }, 1, 0));
		team_meet(NULL);
	}
	team_end(&node);
}
