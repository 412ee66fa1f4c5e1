/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Deaths, as connections, contexts, triggers and named AVs meet them. */
#include "node.h"

#include <rdma/fi_trigger.h>
#include <sys/wait.h>

#define SERVICE "fi_ns://service"

struct side {
	struct node node;
	struct fid_eq *eq;
	struct fid_pep *pep;
};

struct event {
	struct fid *fid;
	struct fi_info *info;
};

/* Returns in both processes, once the client's request is out. The first rank is the survivor. */
static int request_connection(struct side *side, int server)
{
	const int rank = team_fork(2);

	*side = (struct side){ 0 };
	node_prepare(&side->node, SETUP(.type = FI_EP_MSG));
	OK(fi_eq_open(side->node.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC },
		      &side->eq, NULL));
	if (rank == server)
		OK(fi_passive_ep(side->node.fabric, side->node.info, &side->pep, NULL) ||
		   fi_setname(&side->pep->fid, unconst(SERVICE), sizeof(SERVICE)) ||
		   fi_pep_bind(side->pep, &side->eq->fid, 0) || fi_listen(side->pep));
	team_meet(NULL);
	if (rank != server) {
		node_open_connected(&side->node, side->eq, side->node.info);
		OK(fi_connect(side->node.ep, SERVICE, NULL, 0));
	}
	team_meet(NULL);
	return rank;
}

/* The kind of the next event, or the negative of its error. */
static int next_event(const struct side *side, struct event *event)
{
	struct fi_eq_err_entry error = { 0 };
	uint32_t kind;

	if (fi_eq_sread(side->eq, &kind, event, sizeof(*event), PROMISE / MILLISECOND, 0) > 0)
		return (int)kind;
	EQUAL(fi_eq_readerr(side->eq, &error, 0), sizeof(error));
	return -error.err;
}

static void take_request(struct side *side)
{
	struct event request = { 0 };

	EQUAL(next_event(side, &request), FI_CONNREQ);
	node_open_connected(&side->node, side->eq, request.info);
	fi_freeinfo(request.info);
}

static void close_side(struct side *side)
{
	OK(fi_close(&side->node.ep->fid) || (side->pep && fi_close(&side->pep->fid)) ||
	   fi_close(&side->eq->fid));
	side->node.ep = NULL;
	team_end(&side->node);
}

static void lose_server(bool has_taken_request)
{
	struct side side;

	if (request_connection(&side, 1) && has_taken_request)
		take_request(&side);
	team_meet(NULL);
	if (side.pep)
		team_wait_to_die(NULL);
	team_kill(1);
	EQUAL(next_event(&side, &(struct event){ 0 }), -FI_ECONNREFUSED);
	close_side(&side);
}

TEST(a_listener_that_dies_refuses_its_clients)
{
	lose_server(false);
}

TEST(a_server_that_dies_before_it_accepts_refuses_too)
{
	lose_server(true);
}

TEST(a_client_that_dies_before_the_accept_aborts_the_connection)
{
	struct side side;

	if (request_connection(&side, 0))
		team_wait_to_die(NULL);
	team_kill(1);
	take_request(&side);
	OK(fi_accept(side.node.ep, NULL, 0));
	EQUAL(next_event(&side, &(struct event){ 0 }), -FI_ECONNABORTED);
	close_side(&side);
}

TEST(a_connection_outlasts_a_stop_and_fails_its_sends_at_a_death)
{
	struct side side;
	const int rank = request_connection(&side, 0);

	if (!rank) {
		take_request(&side);
		OK(fi_accept(side.node.ep, NULL, 0));
	}
	EQUAL(next_event(&side, &(struct event){ 0 }), FI_CONNECTED);
	team_meet(NULL);
	if (rank)
		team_wait_to_die(NULL);
	OK(kill(team_pid(1), SIGSTOP));
	OK(fi_send(side.node.ep, test_buffer(MIB), MIB, NULL, 0, NULL));
	EQUAL(fi_eq_sread(side.eq, NULL, &(struct event){ 0 }, sizeof(struct event), 800, 0),
	      -FI_EAGAIN);
	team_kill(1);
	EQUAL(next_event(&side, &(struct event){ 0 }), FI_SHUTDOWN);
	EQUAL(cq_next(side.node.cq).err, FI_ECONNRESET);
	close_side(&side);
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
	OK(fi_close(&tx.ep->fid) || fi_close(&tx.cq->fid));
	team_end(&node);
}

TEST(a_shared_receive_context_loses_only_the_receives_directed_at_the_dead)
{
	struct fid_ep *srx;
	struct fid_ep *ep;
	struct node node;

	if (team_start(&node, 2, PLAIN))
		team_wait_to_die(NULL);
	OK(fi_srx_context(node.domain, node.info->rx_attr, &srx, NULL) ||
	   fi_endpoint(node.domain, node.info, &ep, NULL));
	OK(fi_ep_bind(ep, &srx->fid, 0) || fi_ep_bind(ep, &node.av->fid, 0) ||
	   fi_ep_bind(ep, &node.cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(ep));
	OK(fi_recv(srx, NULL, 0, NULL, FI_ADDR_UNSPEC, srx) ||
	   fi_recv(srx, NULL, 0, NULL, 1, NULL));
	team_kill(1);
	const uint64_t death = os_now();
	const struct fi_cq_err_entry failed = cq_next(node.cq);

	CHECK(failed.err && !failed.op_context && os_now() - death < PROMISE);
	OK(fi_getname(&ep->fid, node.name, &(size_t){ NAME_SIZE }));
	OK(fi_inject(node.ep, NULL, 0, node_insert(&node, node.name)));
	CHECK(cq_next(node.cq).op_context == srx);
	OK(fi_close(&ep->fid) || fi_close(&srx->fid));
	team_end(&node);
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

	CHECK(failed.err && failed.op_context == &context);
	team_end(&node);
}

static void use_av(const struct node *node, uint64_t tag)
{
	fi_addr_t again = node_insert(node, node->name);

	node_send(node, again, 100, tag);
	node_receive(node, node->peer, 100, tag);
	OK(fi_av_remove(node->av, &again, 1, 0));
}

TEST(a_named_av_goes_on_when_its_writers_are_stopped_and_killed)
{
	const struct setup setup = { .caps = FI_SHARED_AV, .av_name = "book" };
	_Atomic size_t *changes = test_shared(sizeof(*changes));
	struct node node;

	node_open_alone(&node, &setup);
	for (size_t round = 0; round < test_rounds(100); round++) {
		const size_t enough = *changes + 1 + test_random(100);
		const pid_t writer = test_fork();
		struct node other;

		if (!writer) {
			node_prepare(&other, &setup);
			for (;; ++*changes)
				OK(fi_av_remove(other.av,
						&(fi_addr_t){ node_insert(&other, SERVICE) }, 1,
						0));
		}
		while (*changes < enough)
			os_nap(100 * MICROSECOND);
		use_av(&node, round);
		OK(kill(writer, SIGSTOP));
		EQUAL(waitpid(writer, NULL, WUNTRACED), writer);
		use_av(&node, round);
		test_kill(writer);
		use_av(&node, round);
	}
	node_close(&node);
}
