/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers that come back under their name, and how soon a death shows. */
#include "node.h"

#define SERVER SETUP(.name = "server")
#define CLIENT SETUP(.name = "client")

static void greet_client(struct node *node)
{
	node_send(node, node_insert(node, "client"), 8, 1);
}

TEST(a_failure_to_reach_the_dead_does_not_cut_off_the_successor)
{
	struct node node;

	if (team_fork(2)) {
		team_meet(NULL);
		node_open(&node, SERVER);
		node.peer = node_insert(&node, "client");
		for (uint64_t tag = 0; tag < 3; tag++) {
			node_send(&node, node.peer, 8, tag);
			team_meet(NULL);
			team_meet(NULL);
		}
		team_end(&node);
	}
	const pid_t old = node_spawn(SERVER, NULL);

	node_open(&node, CLIENT);
	node.peer = node_insert(&node, "server");
	test_kill(old);
	EQUAL(fi_inject(node.ep, NULL, 0, node.peer), -FI_EHOSTUNREACH);
	team_meet(NULL);
	for (uint64_t tag = 0; tag < 3; tag++) {
		team_meet(NULL);
		node_receive(&node, node.peer, 8, tag);
		team_meet(NULL);
	}
	team_end(&node);
}

TEST(a_directed_receive_fails_with_its_peer_however_soon_that_restarts)
{
	struct node node;
	char buf[8];

	node_open(&node, CLIENT);
	node.peer = node_insert(&node, "server");
	for (int round = 0; round < 3; round++) {
		pid_t server = node_spawn(SERVER, NULL);

		OK(fi_trecv(node.ep, buf, 8, NULL, node.peer, 1, 0, buf));
		test_kill(server);
		server = node_spawn(SERVER, round ? greet_client : NULL);
		const uint64_t restart = os_now();

		/* One that is posted now is for the successor. */
		if (round == 2)
			OK(fi_trecv(node.ep, buf, 8, NULL, node.peer, 1, 0, NULL));
		node_expect_error(&node, FI_ECONNRESET, buf);
		CHECK(os_now() - restart < PROMISE);
		if (round == 1)
			node_receive(&node, node.peer, 8, 1);
		node_await(&node, round == 2);
		test_kill(server);
	}
	node_close(&node);
}

TEST(a_directed_receive_outlasts_a_close_and_fails_at_the_successors_death)
{
	struct node node;
	char buf[8];

	node_open(&node, CLIENT);
	node.peer = node_insert(&node, "server");
	if (team_fork(2)) {
		node_open(&node, SERVER);
		team_meet(NULL);
		team_meet(NULL);
		greet_client(&node);
		node_close(&node);
		team_meet(NULL);
		team_wait_to_die(NULL);
	}
	team_meet(NULL);
	OK(fi_trecv(node.ep, buf, 8, NULL, node.peer, 2, 0, buf));
	team_meet(NULL);
	team_meet(NULL);
	team_kill(1);
	node_receive(&node, node.peer, 8, 1);
	OK(fi_trecv(node.ep, buf, 8, NULL, node.peer, 1, 0, &node));
	node_progress(&node, 1600);
	node_expect_nothing(&node);
	EQUAL(fi_inject(node.ep, buf, 8, node.peer), -FI_ECONNRESET);

	const pid_t successor = node_spawn(SERVER, greet_client);

	node_expect_success(&node, &node);
	test_kill(successor);
	node_expect_error(&node, FI_ECONNRESET, buf);
	team_end(&node);
}

/* It leaves before we post the receive, and before we first poll. */
static void outlast_an_early_end(bool greets, unsigned int idle_ms)
{
	struct node node;

	if (team_start(&node, 2, PLAIN)) {
		team_meet(NULL);
		if (greets)
			OK(fi_inject(node.ep, NULL, 0, node.peer));
		exit(EXIT_SUCCESS);
	}
	team_meet(NULL);
	test_join(team_pid(1));
	node_progress(&node, idle_ms);
	POST(&node, fi_trecv(node.ep, NULL, 0, NULL, node.peer, 1, 0, &node));
	node_progress(&node, 600);
	node_expect_nothing(&node);
	node_close(&node);
}

TEST(a_receive_stays_posted_for_a_peer_that_has_exited_unmet)
{
	outlast_an_early_end(false, 0);
}

TEST(a_receive_stays_posted_for_a_peer_that_exited_unmet_long_ago)
{
	outlast_an_early_end(false, 600);
}

TEST(a_receive_stays_posted_for_a_peer_that_sent_and_exited_between_two_polls)
{
	outlast_an_early_end(true, 0);
}

TEST(the_last_words_of_the_dead_reach_their_directed_receive)
{
	struct node node;
	char buf[8];

	node_open(&node, CLIENT);
	OK(fi_trecv(node.ep, buf, 8, NULL, node_insert(&node, "server"), 1, 0, NULL));
	test_kill(node_spawn(SERVER, greet_client));
	const pid_t successor = node_spawn(SERVER, NULL);

	node_await(&node, 1);
	CHECK(test_holds(buf, 8, 1));
	test_kill(successor);
	node_close(&node);
}

static void flood_client(struct node *node)
{
	const fi_addr_t client = node_insert(node, "client");

	while (!fi_tinject(node->ep, NULL, 0, client, 9))
		continue;
}

static void add_idle_endpoints(struct node *node)
{
	const fi_addr_t client = node_insert(node, "client");
	char name[NAME_SIZE];

	for (int i = 0; i < (TEST_SANITIZED ? 300 : 2000); i++)
		OK(fi_tinject(node_add_endpoint(node, PLAIN, name), NULL, 0, client, 9));
}

/* Polls in pairs, with a second between, beside many idle peers and one that has sent a flood. */
TEST(a_death_shows_however_seldom_the_program_polls)
{
	struct fi_cq_tagged_entry entry;
	struct node node;

	node_open(&node, CLIENT);
	const pid_t idle = node_spawn(PLAIN, add_idle_endpoints);

	node_progress(&node, 400);
	const pid_t victim = node_spawn(SERVER, NULL);
	const pid_t flooder = node_spawn(PLAIN, flood_client);

	OK(fi_recv(node.ep, NULL, 0, NULL, node_insert(&node, "server"), NULL));
	for (int i = 0; i < 2; i++)
		EQUAL(fi_cq_read(node.cq, &entry, 1), -FI_EAGAIN);
	test_kill(victim);
	test_sleep(1000);
	EQUAL(fi_cq_read(node.cq, &entry, 1), -FI_EAVAIL);
	node_expect_error(&node, FI_ECONNRESET, NULL);
	test_kill(idle);
	test_kill(flooder);
	node_close(&node);
}

TEST(every_survivor_learns_of_a_death_though_one_is_stopped)
{
	struct node node;

	if (team_start(&node, 5, PLAIN) != 4)
		OK(fi_recv(node.ep, NULL, 0, NULL, 4, NULL));
	team_meet(NULL);
	if (node.rank == 4)
		team_wait_to_die(NULL);
	if (!node.rank) {
		test_stop(team_pid(1));
		team_kill(4);
	}
	const uint64_t start = os_now();

	node_expect_error(&node, FI_ECONNRESET, NULL);
	CHECK(node.rank == 1 || os_now() - start < PROMISE);
	if (!node.rank)
		OK(kill(team_pid(1), SIGCONT));
	team_end(&node);
}

TEST(a_scalable_endpoint_outlives_its_first_receive_context)
{
	struct node node;
	char buf[8];

	if (team_fork(2)) {
		node_open_scalable(&node, "server", 2);
		const struct node rx = node_context(&node, 0, false);
		const struct node tx = node_context(&node, 1, true);

		team_meet(NULL);
		team_meet(NULL);
		OK(fi_close(&rx.ep->fid));
		team_meet(NULL);
		node_send(&tx, node_insert(&node, "client"), 8, 1);
		team_wait_to_die(NULL);
	}
	node_open(&node, CLIENT);
	team_meet(NULL);
	node.peer = node_insert(&node, "server");
	OK(fi_trecv(node.ep, buf, 8, NULL, node.peer, 1, 0, NULL));
	OK(fi_trecv(node.ep, buf, 8, NULL, node.peer, 2, 0, buf));
	team_meet(NULL);
	node_progress(&node, 1600);
	node_expect_nothing(&node);
	team_meet(NULL);
	node_await(&node, 1);
	team_kill(1);
	const uint64_t death = os_now();

	node_expect_error(&node, FI_ECONNRESET, buf);
	CHECK(os_now() - death < PROMISE);
	team_end(&node);
}
