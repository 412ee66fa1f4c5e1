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
