/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Deaths at each step of a connection. */
#include "connection.h"

/* Returns in both processes, once the client's request is out. The first rank is the survivor. */
static int request_connection(struct side *side, int server)
{
	const int rank = team_fork(2);

	side_prepare(side, FI_WAIT_UNSPEC, rank == server);
	team_meet(NULL);
	if (rank != server) {
		side_add_endpoint(side, side->node.info);
		OK(fi_connect(side->node.ep, SERVICE, NULL, 0));
	}
	team_meet(NULL);
	return rank;
}

static void close_side(struct side *side)
{
	side_close(side);
	team_end(&side->node);
}

static void lose_server(bool has_taken_request)
{
	struct side side;

	if (request_connection(&side, 1) && has_taken_request)
		side_take_request(&side);
	team_meet(NULL);
	if (side.pep)
		team_wait_to_die(NULL);
	team_kill(1);
	side_expect_error(&side, FI_ECONNREFUSED);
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
	side_take_request(&side);
	OK(fi_accept(side.node.ep, NULL, 0));
	side_expect_error(&side, FI_ECONNABORTED);
	close_side(&side);
}

static void connect_as_client(struct side *side, const char *data)
{
	side_prepare(side, FI_WAIT_UNSPEC, false);
	side_add_endpoint(side, side->node.info);
	OK(fi_setname(&side->node.ep->fid, unconst("client"), sizeof("client")));
	OK(fi_connect(side->node.ep, SERVICE, data, strlen(data) + 1));
}

enum old_answer { ACCEPT_TAKEN_BEFORE, ACCEPT, REJECT };

/* Rank 1 asks and is killed. Rank 2 asks under its name, before the server has answered either. */
static void answer_predecessor(enum old_answer answer)
{
	const int rank = team_fork(3);
	struct event request = { 0 };
	struct side side;

	if (!rank)
		side_prepare(&side, FI_WAIT_UNSPEC, true);
	team_meet(NULL);
	if (rank == 1) {
		connect_as_client(&side, "old");
		team_wait_to_die(NULL);
	}
	if (!rank) {
		request = side_expect(&side, FI_CONNREQ);
		if (answer == ACCEPT_TAKEN_BEFORE)
			side_add_endpoint(&side, request.info);
		team_kill(1);
	}
	team_meet(NULL);
	if (rank) {
		connect_as_client(&side, "new");
		OK(strcmp(side_expect(&side, FI_CONNECTED).data, "for new"));
		team_meet(NULL);
		close_side(&side);
	}
	const struct event successor = side_expect(&side, FI_CONNREQ);

	CHECK(request.info);
	if (answer == ACCEPT)
		side_add_endpoint(&side, request.info);
	if (answer == REJECT) {
		OK(fi_reject(side.pep, request.info->handle, NULL, 0));
	} else {
		OK(fi_accept(side.node.ep, "for old", sizeof("for old")));
		side_expect_error(&side, FI_ECONNABORTED);
		OK(fi_close(&side.node.ep->fid));
	}
	side_add_endpoint(&side, successor.info);
	OK(fi_accept(side.node.ep, "for new", sizeof("for new")));
	side_expect(&side, FI_CONNECTED);
	fi_freeinfo(request.info);
	fi_freeinfo(successor.info);
	team_meet(NULL);
	close_side(&side);
}

TEST(an_accept_does_not_reach_the_clients_successor)
{
	answer_predecessor(ACCEPT);
}

TEST(an_accept_does_not_reach_a_successor_that_came_after_the_endpoint)
{
	answer_predecessor(ACCEPT_TAKEN_BEFORE);
}

TEST(a_rejection_does_not_reach_the_clients_successor)
{
	answer_predecessor(REJECT);
}

TEST(a_shutdown_has_written_its_completions_when_it_returns)
{
	struct fi_cq_err_entry entry = { 0 };
	struct side side;
	const int rank = request_connection(&side, 0);

	if (!rank) {
		side_take_request(&side);
		OK(fi_accept(side.node.ep, NULL, 0));
	}
	side_expect(&side, FI_CONNECTED);
	if (rank) {
		OK(fi_send(side.node.ep, test_buffer(MIB), MIB, NULL, 0, NULL));
		OK(fi_recv(side.node.ep, NULL, 0, NULL, 0, &side));
		OK(fi_shutdown(side.node.ep, 0));
		for (int i = 0; i < 2; i++) {
			EQUAL(fi_cq_readerr(side.node.cq, &entry, 0), 1);
			EQUAL(entry.err, entry.op_context ? FI_ECANCELED : FI_ECONNRESET);
		}
	}
	team_meet(NULL);
	close_side(&side);
}

TEST(a_connection_outlasts_a_stop_and_fails_its_sends_at_a_death)
{
	struct side side;
	const int rank = request_connection(&side, 0);

	if (!rank) {
		side_take_request(&side);
		OK(fi_accept(side.node.ep, NULL, 0));
	}
	side_expect(&side, FI_CONNECTED);
	team_meet(NULL);
	if (rank)
		team_wait_to_die(NULL);
	OK(kill(team_pid(1), SIGSTOP));
	OK(fi_send(side.node.ep, test_buffer(MIB), MIB, NULL, 0, NULL));
	EQUAL(fi_eq_sread(side.eq, NULL, &(struct event){ 0 }, sizeof(struct event), 800, 0),
	      -FI_EAGAIN);
	team_kill(1);
	side_expect(&side, FI_SHUTDOWN);
	EQUAL(cq_next(side.node.cq).err, FI_ECONNRESET);
	close_side(&side);
}

static void reject_for_lack_of_descriptors(bool before_the_request)
{
	struct side side;
	struct fid_ep *ep;

	if (request_connection(&side, 0)) {
		side_expect_error(&side, FI_ECONNREFUSED);
	} else {
		if (before_the_request)
			test_deny_descriptors(true);

		const struct event request = side_expect(&side, FI_CONNREQ);

		if (!before_the_request)
			test_deny_descriptors(true);
		EQUAL(fi_endpoint(side.node.domain, request.info, &ep, NULL), -FI_EMFILE);
		OK(fi_reject(side.pep, request.info->handle, NULL, 0));
		fi_freeinfo(request.info);
	}
	team_meet(NULL);
	if (!side.node.ep)
		test_deny_descriptors(false);
	close_side(&side);
}

TEST(a_request_that_gets_no_endpoint_can_be_rejected)
{
	reject_for_lack_of_descriptors(false);
}

TEST(a_rejection_needs_no_descriptor)
{
	reject_for_lack_of_descriptors(true);
}
