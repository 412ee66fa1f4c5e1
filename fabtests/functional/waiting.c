/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sleeping, descriptors, threads and automatic progress. */
#include "node.h"

#include <poll.h>
#include <pthread.h>

#define THREADS 4
#define PER_THREAD 5000

TEST(an_idle_wait_sleeps)
{
	struct fi_cq_tagged_entry entry;
	struct node node;

	node_open_alone(&node, SETUP(.progress = FI_PROGRESS_AUTO, .counted = FI_RECV));
	node_send(&node, node.peer, 8, 1);
	const uint64_t before = test_cpu_time();

	EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, 500), -FI_EAGAIN);
	EQUAL(fi_cntr_wait(node.cntr, 1, 500), -FI_ETIMEDOUT);
	CHECK(test_cpu_time() - before < SECOND / (TEST_SANITIZED ? 20 : 100));
	node_close(&node);
}

static void wait_by_descriptor(const struct node *node, struct fid *fid)
{
	struct pollfd watch = { .events = POLLIN };

	OK(fi_control(fid, FI_GETWAIT, &watch.fd));
	if (!fi_trywait(node->fabric, &fid, 1))
		EQUAL(poll(&watch, 1, 5000), 1);
}

/* Two lanes that both get a record while their reader falls asleep. */
TEST(a_blocking_read_returns_while_several_send_now_and_then)
{
	const size_t each = test_rounds(3000);
	struct node node;

	if (team_start(&node, 4, SETUP(.wait = FI_WAIT_UNSPEC))) {
		for (size_t i = 0; i < each; i++) {
			POST(&node, fi_inject(node.ep, NULL, 0, 0));
			os_nap(test_random(400 * MICROSECOND) * (uint64_t)node.rank / 2);
		}
	} else {
		for (size_t i = 0; i < 3 * each; i++) {
			OK(fi_recv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
			node_await(&node, 1);
		}
	}
	team_end(&node);
}

/* Pauses of every length race with falling asleep. A lost wake-up costs a round of the watch. */
static void race_with_sleep(enum fi_wait_obj wait)
{
	struct fi_cq_tagged_entry entry;
	struct node node;
	size_t late = 0;

	team_start(&node, 2, SETUP(.wait = wait, .counted = FI_RECV));
	for (uint64_t i = 0; i < 2000; i++) {
		const uint64_t start = os_now();

		if (i % 2 == (uint64_t)node.rank) {
			for (const uint64_t end =
				     start + test_random(i % 16 < 10 ? 1 : 200 * MICROSECOND);
			     os_now() < end;)
				continue;
			POST(&node, fi_inject(node.ep, NULL, 0, node.peer));
			continue;
		}
		OK(fi_recv(node.ep, NULL, 0, NULL, node.peer, NULL));
		while (wait == FI_WAIT_FD && fi_cntr_read(node.cntr) <= i / 2)
			wait_by_descriptor(&node, i % 4 < 2 ? &node.cq->fid : &node.cntr->fid);
		EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, 5000), 1);
		late += os_now() - start > 200 * MILLISECOND;
	}
	CHECK(late <= 1);
	team_end(&node);
}

TEST(no_wake_up_is_lost)
{
	race_with_sleep(FI_WAIT_UNSPEC);
}

TEST(no_wake_up_is_lost_in_a_poll_loop)
{
	race_with_sleep(FI_WAIT_FD);
}

TEST(an_event_queue_fits_a_poll_loop)
{
	struct pollfd watch = { .events = POLLIN };
	struct fid_eq *eq;
	struct node node;
	char text[8];
	uint32_t kind;

	node_prepare(&node, PLAIN);
	OK(fi_eq_open(node.fabric,
		      &(struct fi_eq_attr){ .flags = FI_WRITE, .wait_obj = FI_WAIT_FD }, &eq,
		      NULL));
	OK(fi_control(&eq->fid, FI_GETWAIT, &watch.fd));
	OK(fi_trywait(node.fabric, &(struct fid *){ &eq->fid }, 1));
	OK(poll(&watch, 1, 10));
	EQUAL(fi_eq_write(eq, FI_NOTIFY, "event", 6, 0), 6);
	EQUAL(poll(&watch, 1, 0), 1);
	EQUAL(fi_trywait(node.fabric, &(struct fid *){ &eq->fid }, 1), -FI_EAGAIN);
	EQUAL(fi_eq_read(eq, &kind, text, sizeof(text), 0), 6);
	CHECK(kind == FI_NOTIFY);
	OK(strcmp(text, "event"));
	OK(fi_close(&eq->fid));
	node_close(&node);
}

/* The lane fills some 100 times, so waking by the watch alone would take longer than we wait. */
TEST(a_sender_that_waits_for_room_is_woken)
{
	const size_t size = 64 * MIB;
	struct fi_cq_tagged_entry entry;
	struct node node;

	setenv("FI_SHM_DISABLE_CMA", "on", 1);
	if (team_start(&node, 2, PLAIN)) {
		OK(fi_recv(node.ep, test_buffer(size), size, NULL, 0, NULL));
		while (fi_cq_read(node.cq, &entry, 1) == -FI_EAGAIN)
			test_sleep(2);
	} else {
		OK(fi_send(node.ep, test_buffer(size), size, NULL, 1, NULL));
		EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, 10000), 1);
	}
	team_end(&node);
}

TEST(threads_make_progress_only_when_asked_for)
{
	struct node node;
	char *buf = test_buffer(MIB);
	const int rank = team_fork(2);

	fi_freeinfo(node_info(PLAIN));
	const size_t threads = test_count_files("/proc/self/task");

	team_connect(&node, SETUP(.progress = rank ? FI_PROGRESS_AUTO : FI_PROGRESS_UNSPEC));
	CHECK(TEST_SANITIZED || test_count_files("/proc/self/task") == threads + (size_t)rank);
	if (rank)
		OK(fi_trecv(node.ep, buf, MIB, NULL, 0, 1, 0, NULL));
	else
		node_send(&node, 1, MIB, 1);
	team_meet(NULL);
	node_await(&node, (size_t)rank);
	CHECK(!rank || test_holds(buf, MIB, 1));
	team_end(&node);
}

static struct node shared;
static _Atomic uint64_t next_thread;

/* Each thread sends to itself. Any thread may read its completions, and says so in the context. */
static void *converse(void *arg)
{
	const uint64_t tag = next_thread++;
	char *out = test_buffer(20000);
	char *in = test_buffer(20000);
	struct fi_cq_tagged_entry entry;
	_Atomic unsigned int done = 0;

	for (unsigned int i = 0; i < PER_THREAD; i++) {
		const size_t size = i % 64 ? 8 : 20000;

		/* The first thread runs alone for a while, so that the lock comes to favour it. */
		if (tag && i % 1000 == 0)
			test_sleep(20);
		test_fill(out, size, i);
		OK(fi_trecv(shared.ep, in, size, NULL, shared.peer, tag, 0, &done));
		POST(&shared, fi_tsend(shared.ep, out, size, NULL, shared.peer, tag, &done));
		while (done < 2 * i + 2)
			if (fi_cq_read(shared.cq, &entry, 1) == 1)
				++*(_Atomic unsigned int *)entry.op_context;
		CHECK(test_holds(in, size, i));
	}
	return NULL;
}

TEST(threads_share_an_endpoint_while_others_come_and_go)
{
	pthread_t threads[THREADS];
	char name[NAME_SIZE];

	node_open_alone(&shared, SETUP(.threading = FI_THREAD_SAFE));
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, converse, NULL));
	for (int i = 0; i < 50; i++) {
		struct fid_ep *ep = node_add_endpoint(&shared, PLAIN, name);
		fi_addr_t addr = node_insert(&shared, name);
		struct fid_mr *mr;

		OK(fi_mr_reg(shared.domain, name, 8, FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
		POST(&shared, fi_inject(shared.ep, name, 8, addr));
		test_sleep(1);
		OK(fi_close(&mr->fid));
		OK(fi_av_remove(shared.av, &addr, 1, 0));
		OK(fi_close(&ep->fid));
	}
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	node_close(&shared);
}

static _Atomic size_t completions;

static void *count_completions(void *arg)
{
	for (; completions < 10; completions++)
		node_await(&shared, 1);
	return NULL;
}

/* A send that is queued behind a fence keeps the peer on the list of those with work. */
TEST(a_receive_that_another_thread_posts_wakes_the_sleeper)
{
	char *buf = test_buffer(MIB);
	pthread_t sleeper;
	size_t late = 0;

	if (team_start(&shared, 3, SETUP(.threading = FI_THREAD_SAFE, .caps = FI_FENCE))) {
		for (int i = 0; i < 5; i++)
			OK(fi_tsend(shared.ep, buf, MIB, NULL, 0, 1, NULL));
		node_await(&shared, 5);
		team_end(&shared);
	}
	for (fi_addr_t to = 1; to <= 2; to++) {
		OK(fi_tsend(shared.ep, buf, MIB, NULL, to, 1, NULL));
		OK(fi_tsendmsg(shared.ep, &(struct fi_msg_tagged){ .addr = to }, FI_FENCE));
	}
	OK(pthread_create(&sleeper, NULL, count_completions, NULL));
	for (size_t i = 0; i < 10; i++) {
		test_sleep(20);
		const uint64_t start = os_now();

		OK(fi_trecv(shared.ep, buf, MIB, NULL, 1 + i % 2, 1, 0, NULL));
		while (completions == i)
			os_nap(100 * MICROSECOND);
		late += os_now() - start > 100 * MILLISECOND;
	}
	OK(pthread_join(sleeper, NULL));
	CHECK(late <= 1);
	team_end(&shared);
}

static void handle_signal(int signal)
{
}

static void signal_after(unsigned int ms)
{
	const pid_t waiter = getpid();

	if (test_fork())
		return;
	test_sleep(ms);
	_exit(kill(waiter, SIGUSR1));
}

TEST(a_handled_signal_ends_a_blocking_read_but_not_a_counters_wait)
{
	struct fi_cq_tagged_entry entry;
	struct fid_eq *eq;
	struct node node;

	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handle_signal }, NULL));
	node_open(&node, SETUP(.counted = FI_RECV));
	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &eq, NULL));
	signal_after(50);
	EQUAL(fi_eq_sread(eq, NULL, &entry, sizeof(entry), -1, 0), -FI_EAGAIN);
	signal_after(50);
	EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	const uint64_t start = os_now();

	signal_after(50);
	EQUAL(fi_cntr_wait(node.cntr, 1, 200), -FI_ETIMEDOUT);
	CHECK(os_now() - start >= 200 * MILLISECOND);
	OK(fi_close(&eq->fid));
	node_close(&node);
}

/* Messages that complete nothing keep the reader from ever sleeping. */
TEST(a_handled_signal_ends_a_blocking_read_that_is_kept_awake)
{
	_Atomic bool *ended = test_shared(sizeof(*ended));
	struct fi_cq_tagged_entry entry;
	struct node node;

	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handle_signal }, NULL));
	if (team_start(&node, 3, PLAIN)) {
		while (!*ended)
			fi_inject(node.ep, NULL, 0, 0);
	} else {
		/* A signal that comes during the first few polls counts as having come before. */
		signal_after(TEST_SANITIZED ? 500 : 50);
		EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
		*ended = true;
	}
	team_end(&node);
}

static void *poll_for_ever(void *arg)
{
	struct fi_cq_tagged_entry entry;

	while (fi_cq_sread(shared.cq, &entry, 1, NULL, arg ? -1 : 0) != -FI_EAVAIL)
		continue;
	return NULL;
}

TEST(threads_may_still_poll_at_exit)
{
	pthread_t thread;

	node_open_alone(&shared, SETUP(.threading = FI_THREAD_SAFE));
	OK(pthread_create(&thread, NULL, poll_for_ever, NULL));
	OK(pthread_detach(thread));
	OK(pthread_create(&thread, NULL, poll_for_ever, &shared));
	OK(pthread_detach(thread));
	POST(&shared, fi_inject(shared.ep, NULL, 0, shared.peer));
	test_sleep(20);
}
