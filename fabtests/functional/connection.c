/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Connections that are refused, rejected, accepted and shut down. */
#include "connection.h"

static void expect_refusal(struct side *side, const char *name, const char *reason)
{
	side_add_endpoint(side, side->node.info);
	OK(fi_connect(side->node.ep, name, "first", 6));
	const struct fi_eq_err_entry error = side_expect_error(side, FI_ECONNREFUSED);

	if (reason)
		OK(strcmp(error.err_data, reason));
	OK(fi_close(&side->node.ep->fid));
}

static void be_client(struct side *side)
{
	struct fid_pep *unused;

	OK(fi_passive_ep(side->node.fabric, side->node.info, &unused, NULL));
	OK(fi_close(&unused->fid));
	expect_refusal(side, "fi_ns://nobody", NULL);
	expect_refusal(side, SERVICE, "go away");
	side_add_endpoint(side, side->node.info);
	EQUAL(fi_inject(side->node.ep, NULL, 0, 0), -FI_EOPBADSTATE);
	OK(fi_connect(side->node.ep, SERVICE, "second", 7));
	OK(strcmp(side_expect(side, FI_CONNECTED).data, "welcome"));
	for_each_size (size)
		node_send(&side->node, FI_ADDR_UNSPEC, size, 0);
}

static void be_server(struct side *side)
{
	const struct event request = side_expect(side, FI_CONNREQ);

	OK(strcmp(request.data, "first"));
	OK(fi_reject(side->pep, request.info->handle, "go away", 8));
	fi_freeinfo(request.info);
	OK(strcmp(side_take_request(side).data, "second"));
	OK(fi_close(&side->pep->fid));
	side->pep = NULL;
	OK(fi_accept(side->node.ep, "welcome", 8));
	side_expect(side, FI_CONNECTED);
	for_each_size (size)
		node_receive(&side->node, FI_ADDR_UNSPEC, size, 0);
}

static void converse(bool client_is_killed)
{
	const int rank = team_fork(2);
	struct side side;
	struct node *node = &side.node;

	side_prepare(&side, FI_WAIT_FD, !rank);
	team_meet(NULL);
	(rank ? be_client : be_server)(&side);
	team_meet(node);
	if (rank && client_is_killed)
		team_wait_to_die(NULL);
	if (client_is_killed) {
		OK(fi_recv(node->ep, NULL, 0, NULL, 0, NULL));
		team_kill(1);
	} else if (rank) {
		OK(fi_shutdown(node->ep, 0));
	}
	CHECK(side_expect(&side, FI_SHUTDOWN).fid == &node->ep->fid);
	EQUAL(fi_inject(node->ep, NULL, 0, 0), -FI_ENOTCONN);
	if (client_is_killed)
		node_expect_error(node, FI_ECANCELED, NULL);
	side_close(&side);
	team_end(node);
}

TEST(connections_are_refused_rejected_accepted_and_shut_down)
{
	converse(false);
}

TEST(a_connection_shuts_down_when_its_peer_dies)
{
	converse(true);
}
