/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers that die, stop, leave and come back. */
#include "region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

static void outlive_one_of_three(const struct setup *setup)
{
	char *buf = test_buffer(MIB);
	struct node node;

	if (team_start(&node, 3, setup) == 1)
		team_wait_to_die(NULL);
	if (!node.rank) {
		OK(fi_recv(node.ep, buf, 8, NULL, 1, NULL));
		OK(fi_send(node.ep, buf, MIB, NULL, 1, NULL));
		OK(fi_read(node.ep, buf, 8, NULL, 1, 0, 1, NULL));
		OK(fi_sendmsg(node.ep, &(struct fi_msg){ .addr = 1 }, FI_DELIVERY_COMPLETE));
		team_kill(1);
		const uint64_t death = os_now();

		for (int i = 0; i < 4; i++)
			EQUAL(cq_next(node.cq).err, FI_ECONNRESET);
		CHECK(os_now() - death < PROMISE);
		OK(fi_send(node.ep, buf, 8, NULL, 1, NULL));
		EQUAL(cq_next(node.cq).err, FI_ECONNRESET);
		EQUAL(fi_inject(node.ep, buf, 8, 1), -FI_ECONNRESET);
	}
	team_meet(&node);
	(node.rank ? node_receive : node_send)(&node, (fi_addr_t)(2 - node.rank), MIB, 1);
	team_end(&node);
}

TEST(all_that_waits_for_a_killed_peer_fails_and_the_rest_goes_on)
{
	outlive_one_of_three(PLAIN);
}

TEST(all_that_waits_for_a_killed_datagram_peer_fails)
{
	outlive_one_of_three(SETUP(.type = FI_EP_DGRAM));
}

/* Echoes messages of changing sizes until that fails, and checks all that completes as good. */
static void echo(const struct node *node, fi_addr_t peer, pid_t victim, uint64_t kill_at)
{
	char *out = test_buffer(MIB);
	char *in = test_buffer(MIB);
	uint64_t death = 0;
	bool failed = false;

	for (uint64_t i = 0; !failed; i++) {
		const size_t size = test_sizes[i % 13];

		test_fill(out, size, i);
		OK(fi_trecv(node->ep, in, size, NULL, peer, i, 0, in));
		POST(node, fi_tsend(node->ep, out, size, NULL, peer, i, out));
		if (victim && !death && os_now() > kill_at && !kill(victim, SIGKILL))
			death = os_now();
		for (int pending = 2; pending--;) {
			const struct fi_cq_err_entry entry = cq_next(node->cq);

			failed |= entry.err;
			CHECK(entry.err || entry.op_context == out || test_holds(in, size, i));
		}
	}
	CHECK(death);
	CHECK(os_now() - death < PROMISE);
	munmap(out, MIB + 1);
	munmap(in, MIB + 1);
}

TEST(soak_of_kills_at_random)
{
	char *name = test_shared(NAME_SIZE);
	struct node node;

	node_open(&node, PLAIN);
	for (size_t round = 0; round < test_rounds(8); round++) {
		const pid_t victim = test_fork();
		struct node other;
		fi_addr_t peer;

		if (!victim) {
			node_open(&other, PLAIN);
			memcpy(name, other.name, NAME_SIZE);
			raise(SIGSTOP);
			echo(&other, node_insert(&other, node.name), 0, 0);
		}
		EQUAL(waitpid(victim, NULL, WUNTRACED), victim);
		OK(kill(victim, SIGCONT));
		peer = node_insert(&node, name);
		echo(&node, peer, victim, os_now() + test_random(30 * MILLISECOND));
		EQUAL(waitpid(victim, NULL, 0), victim);
		OK(fi_av_remove(node.av, &peer, 1, 0));
	}
	node_close(&node);
}

TEST(a_stopped_peer_holds_up_only_its_own_messages)
{
	size_t *count = test_shared(sizeof(*count));
	struct node node;

	if (team_start(&node, 3, PLAIN) == 1)
		raise(SIGSTOP);
	if (!node.rank) {
		EQUAL(waitpid(team_pid(1), NULL, WUNTRACED), team_pid(1));
		while (!fi_tinject(node.ep, NULL, 0, 1, *count))
			++*count;
		node_progress(&node, 1200);
		EQUAL(fi_tinject(node.ep, NULL, 0, 1, *count), -FI_EAGAIN);
		node_send(&node, 2, MIB, 1);
		OK(kill(team_pid(1), SIGCONT));
	}
	if (node.rank == 2)
		node_receive(&node, 0, MIB, 1);
	for (size_t i = 0; node.rank == 1 && i < *count; i++) {
		OK(fi_trecv(node.ep, NULL, 0, NULL, 0, 0, UINT64_MAX, NULL));
		EQUAL(cq_next(node.cq).tag, i);
	}
	team_end(&node);
}

TEST(messages_outlive_their_sender)
{
	struct node node;

	node_open(&node, SETUP(.name = "receiver"));
	for (uint64_t closes = 0; closes < 2; closes++) {
		const pid_t child = test_fork();
		static struct node sender;

		if (!child) {
			node_open(&sender, PLAIN);
			node_send(&sender, node_insert(&sender, "receiver"), 100000, closes);
			if (closes)
				node_close(&sender);
			exit(0);
		}
		test_join(child);
	}
	EQUAL(test_count_files(test_dir), FILES_OF_A_NODE);
	for (uint64_t tag = 0; tag < 2; tag++)
		node_receive(&node, FI_ADDR_UNSPEC, 100000, tag);
	node_close(&node);
}

static pid_t start_server(uint64_t tag)
{
	const pid_t child = test_fork();
	struct node node;

	if (child)
		return child;
	node_open(&node, SETUP(.name = "server"));
	OK(fi_trecv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, NULL));
	raise(SIGSTOP);
	EQUAL(cq_next(node.cq).tag, tag);
	raise(SIGSTOP);
	_exit(0);
}

static void let_run(pid_t child, int times)
{
	while (times--) {
		EQUAL(waitpid(child, NULL, WUNTRACED), child);
		CHECK((!times || !kill(child, SIGCONT)));
	}
}

TEST(a_name_may_come_late_and_come_again)
{
	struct node node;
	pid_t server;

	node_open(&node, PLAIN);
	fi_addr_t addr = node_insert(&node, "server");

	OK(fi_tsend(node.ep, NULL, 0, NULL, addr, 1, NULL));
	node_expect_nothing(&node);
	server = start_server(1);
	node_await(&node, 1);
	let_run(server, 2);
	for (uint64_t tag = 2; tag <= 3; tag++) {
		node_send(&node, addr, 0, 666);
		test_kill(server);
		server = start_server(tag);
		let_run(server, 1);
		if (tag == 3 && !fi_av_remove(node.av, &addr, 1, 0))
			addr = node_insert(&node, "server");
		node_send(&node, addr, 0, tag);
		OK(kill(server, SIGCONT));
		let_run(server, 1);
		OK(waitpid(server, NULL, WNOHANG));
	}
	test_kill(server);
	node_close(&node);
}

TEST(the_next_process_removes_what_all_the_dead_left)
{
	struct node node;

	if (team_fork(4)) {
		struct fid_mr *mr;

		node_open(&node, SETUP(.wait = FI_WAIT_FD, .av_name = "av"));
		OK(fi_mr_reg(node.domain, &node, 8, FI_REMOTE_READ, 0, 1, 0, &mr, NULL));
		team_meet(NULL);
		team_wait_to_die(NULL);
	}
	team_meet(NULL);
	for (int rank = 1; rank < 4; rank++)
		team_kill(rank);
	EQUAL(test_count_files(test_dir), 11);
	node_prepare(&node, PLAIN);
	EQUAL(test_count_files(test_dir), 0);
	node_close(&node);
}

TEST(a_deleted_file_breaks_no_pair_and_silences_nobody)
{
	struct node node;

	team_start(&node, 3, PLAIN);
	if (node.rank < 2)
		(node.rank ? node_receive : node_send)(&node, node.peer, MIB, 1);
	team_meet(NULL);
	if (node.rank == 1) {
		char command[128];

		snprintf(command, sizeof(command), "rm %s/fi_shm.ep.*", test_dir);
		OK(system(command)); /* NOLINT(cert-env33-c) */
	}
	team_meet(NULL);
	if (node.rank == 2) {
		team_insert_again(&node);
		OK(fi_send(node.ep, NULL, 0, NULL, 1, NULL));
		EQUAL(cq_next(node.cq).err, FI_EHOSTUNREACH);
	} else {
		node_progress(&node, 600);
		(node.rank ? node_send : node_receive)(&node, node.peer, MIB, 2);
	}
	team_meet(NULL);
	if (node.rank == 1)
		team_wait_to_die(NULL);
	if (!node.rank) {
		OK(fi_recv(node.ep, NULL, 0, NULL, 1, NULL));
		team_kill(1);
		EQUAL(cq_next(node.cq).err, FI_ECONNRESET);
	}
	team_end(&node);
}

/* The target's thread has the lock most of the time. */
TEST(a_child_is_refused_though_the_thread_was_serving_at_the_fork)
{
	_Atomic bool *over = test_shared(sizeof(*over));
	char *buf = test_buffer(REGION_SIZE);
	struct region region;
	struct node node;

	PIN_COPY_MODE("cache");
	ALLOW_THREAD(true);
	region_start(&node, 2, PLAIN, &region, PRIVATE_MEMORY);
	while (!node.rank && !*over) {
		node_access(&node, WRITE, buf, REGION_SIZE, KEY);
		node_await(&node, 1);
	}
	for (int i = 0; node.rank && i < 40; i++) {
		const pid_t child = test_fork();

		if (!child)
			_exit(fi_inject(node.ep, NULL, 0, 0) != -FI_EOPBADSTATE);
		test_join(child);
	}
	*over = true;
	team_meet(NULL);
	region_finish(&node, &region);
}

TEST(children_neither_harm_nor_hide_their_parent)
{
	struct sigaction action;
	struct node node;
	const int rank = team_fork(3);

	fi_freeinfo(node_info(PLAIN));
	for (int signal = 1; signal < SIGSYS; signal++)
		sigaction(signal, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	const size_t descriptors = test_count_files("/proc/self/fd");

	team_connect(&node, PLAIN);
	if (rank)
		OK(fi_recv(node.ep, test_buffer(MIB), MIB, NULL, 0, NULL));
	for (fi_addr_t other = 1; !rank && other <= 2; other++)
		POST(&node, fi_send(node.ep, test_buffer(MIB), MIB, NULL, other, NULL));
	/* It polls, since a blocking read that stays idle would take descriptors. */
	for (int left = rank ? 1 : 2; left; left--)
		EVENTUALLY(fi_cq_read(node.cq, &(struct fi_cq_tagged_entry){ 0 }, 1) == 1);
	/* That of the roster. */
	EQUAL(test_count_files("/proc/self/fd"), descriptors + 1);
	for (int signal = 1; signal < SIGSYS; signal++) {
		OK(sigaction(signal, NULL, &action));
		CHECK(action.sa_handler == SIG_DFL);
	}
	const pid_t child = test_fork();

	if (!child) {
		EQUAL(fi_inject(node.ep, NULL, 0, node.peer), -FI_EOPBADSTATE);
		EQUAL(fi_cq_sread(node.cq, NULL, 0, NULL, 0), -FI_EOPBADSTATE);
		OK(fi_close(&node.ep->fid));
		OK(fi_close(&node.cq->fid));
		exit(0);
	}
	test_join(child);
	for (fi_addr_t other = 1; other <= (rank ? 1 : 2); other++)
		(rank ? node_send : node_receive)(&node, rank ? 0 : other, MIB, 2);
	if (rank == 1 && !fork())
		team_wait_to_die(NULL);
	OK(fi_recv(node.ep, NULL, 0, NULL, 1, NULL));
	team_meet(NULL);
	if (rank == 1)
		team_wait_to_die(NULL);
	if (!rank)
		team_kill(1);
	node_expect_error(&node, FI_ECONNRESET, NULL);
	team_end(&node);
}

TEST(half_a_message_of_the_dead_fails_a_receive_that_comes_later)
{
	char *buf = test_buffer(MIB);
	struct node node;

	PIN_COPY_MODE("cache");
	setenv("FI_SHM_EXTENT_BUDGET", "0", 1);
	if (team_start(&node, 2, PLAIN)) {
		OK(fi_tsend(node.ep, buf, 200000, NULL, node.peer, 1, NULL));
		team_meet(NULL);
		team_wait_to_die(NULL);
	}
	team_meet(NULL);
	team_kill(1);
	OK(fi_trecv(node.ep, buf, 1, NULL, node.peer, 2, 0, &node));
	node_expect_error(&node, FI_ECONNRESET, &node);
	OK(fi_trecv(node.ep, buf, MIB, NULL, FI_ADDR_UNSPEC, 1, 0, buf));
	node_expect_error(&node, FI_ECONNRESET, buf);
	team_end(&node);
}
