/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Blocking calls that meet signals, and crowds of threads that wait for one object. */
#include "node.h"

#include "os/process.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define FEW 4
#define CROWD 40
/* Longer than a blocking read stays on a futex. */
#define LONG_IDLE_MS 30
#define SHARED_SETUP SETUP(.threading = FI_THREAD_SAFE, .counted = FI_RECV)

static struct node node;
static struct fid_eq *eq;

static void do_nothing(int signal)
{
}

static void handle_signal(void)
{
	OK(sigaction(SIGUSR1,
		     &(struct sigaction){ .sa_handler = do_nothing, .sa_flags = SA_RESTART },
		     NULL));
}

static bool is_asleep(pid_t thread)
{
	char path[32];
	char status[128];

	snprintf(path, sizeof(path), "/proc/%d/stat", thread);
	os_read_small_file(path, status, sizeof(status));
	return strstr(status, ") S ");
}

static ssize_t read_cq(int timeout_ms)
{
	struct fi_cq_tagged_entry entry;

	return fi_cq_sread(node.cq, &entry, 1, NULL, timeout_ms);
}

/* The message completes nothing, and the read has no timeout. */
static void signal_behind_a_message(size_t more_endpoints, bool denies_descriptors)
{
	_Atomic unsigned int *reads = test_shared(sizeof(*reads));
	struct fid_ep *others[20];

	handle_signal();
	if (team_start(&node, 2, PLAIN))
		node_send(&node, node.peer, 8, 1);
	else
		node_receive(&node, node.peer, 8, 1);
	team_meet(&node);
	for (size_t i = 0; i < more_endpoints; i++)
		others[i] = node_add_endpoint(&node, PLAIN, (char[NAME_SIZE]){ 0 });
	test_deny_descriptors(denies_descriptors && !node.rank);
	for (unsigned int round = 1; round <= 10; round++) {
		if (!node.rank) {
			*reads = round;
			EQUAL(read_cq(-1), -FI_EAGAIN);
			continue;
		}
		EVENTUALLY(*reads == round && is_asleep(getppid()));
		test_sleep(round % 2 * LONG_IDLE_MS);
		POST(&node, fi_inject(node.ep, NULL, 0, node.peer));
		OK(kill(getppid(), SIGUSR1));
	}
	test_deny_descriptors(false);
	for (size_t i = 0; i < more_endpoints; i++)
		OK(fi_close(&others[i]->fid));
	team_end(&node);
}

TEST(a_signal_right_behind_a_message_ends_a_read)
{
	signal_behind_a_message(0, false);
}

TEST(a_signal_right_behind_a_message_ends_a_read_of_several_endpoints)
{
	signal_behind_a_message(2, false);
}

TEST(a_signal_right_behind_a_message_ends_a_read_of_many_endpoints)
{
	signal_behind_a_message(20, false);
}

TEST(a_signal_right_behind_a_message_ends_a_read_without_descriptors)
{
	signal_behind_a_message(0, true);
}

/* A thread that makes one blocking call. */
struct caller {
	pthread_t thread;
	_Atomic pid_t id;
	ssize_t (*call)(uint64_t argument);
	uint64_t argument;
	ssize_t result;
};

static void *run_caller(void *arg)
{
	struct caller *caller = arg;

	caller->id = (pid_t)syscall(SYS_gettid);
	caller->result = caller->call(caller->argument);
	return NULL;
}

static void start_call(struct caller *caller, ssize_t (*call)(uint64_t), uint64_t argument)
{
	*caller = (struct caller){ .call = call, .argument = argument };
	OK(pthread_create(&caller->thread, NULL, run_caller, caller));
	EVENTUALLY(caller->id && is_asleep(caller->id));
	/* It may have slept for a lock. */
	test_sleep(2);
}

static ssize_t result_of(const struct caller *caller)
{
	OK(pthread_join(caller->thread, NULL));
	return caller->result;
}

/* 0 is for ever. */
static ssize_t await_completion(uint64_t timeout_ms)
{
	return read_cq(timeout_ms ? (int)timeout_ms : -1);
}

static ssize_t await_count(uint64_t threshold)
{
	return fi_cntr_wait(node.cntr, threshold, -1);
}

static ssize_t await_event(uint64_t unused)
{
	return fi_eq_sread(eq, NULL, &unused, 1, -1, 0);
}

static void post_message(void)
{
	OK(fi_recv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	POST(&node, fi_inject(node.ep, NULL, 0, node.peer));
}

static void post_event(void)
{
	EQUAL(fi_eq_write(eq, FI_NOTIFY, "", 1, 0), 1);
}

static void open_objects(void)
{
	node_open_alone(&node, SHARED_SETUP);
	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .flags = FI_WRITE }, &eq, NULL));
}

static void close_objects(void)
{
	OK(fi_close(&eq->fid));
	node_close(&node);
}

/* The last thread's signal comes just as the first hands it the lead. */
TEST(a_signal_ends_the_read_of_its_own_thread_only)
{
	struct caller callers[3];

	handle_signal();
	open_objects();
	for (unsigned int round = 0; round < 10; round++) {
		for (size_t i = 0; i < 3; i++)
			start_call(&callers[i], await_event, 0);
		test_sleep(round % 2 * LONG_IDLE_MS);
		OK(pthread_kill(callers[0].thread, SIGUSR1));
		OK(pthread_kill(callers[2].thread, SIGUSR1));
		EQUAL(result_of(&callers[0]), -FI_EAGAIN);
		EQUAL(result_of(&callers[2]), -FI_EAGAIN);
		post_event();
		EQUAL(result_of(&callers[1]), 1);
	}
	close_objects();
}

TEST(others_go_on_when_the_first_reader_times_out_or_is_cancelled)
{
	struct caller callers[3];

	if (TEST_SANITIZED)
		test_skip("sanitizers lose track of a cancelled thread's stack");
	open_objects();
	start_call(&callers[0], await_completion, 300);
	start_call(&callers[1], await_completion, 0);
	start_call(&callers[2], await_completion, 0);
	EQUAL(read_cq(LONG_IDLE_MS), -FI_EAGAIN);
	EQUAL(result_of(&callers[0]), -FI_EAGAIN);
	OK(pthread_cancel(callers[2].thread));
	OK(pthread_join(callers[2].thread, NULL));
	post_message();
	EQUAL(result_of(&callers[1]), 1);
	close_objects();
}

TEST(a_burst_or_a_cq_signal_reaches_every_reader)
{
	struct caller callers[CROWD];

	open_objects();
	for (int signals = 0; signals <= 1; signals++) {
		for (size_t i = 0; i < CROWD; i++)
			start_call(&callers[i], await_completion, 0);
		if (signals)
			OK(fi_cq_signal(node.cq));
		for (size_t i = 0; !signals && i < CROWD; i++)
			post_message();
		for (size_t i = 0; i < CROWD; i++)
			EQUAL(result_of(&callers[i]), signals ? -FI_EAGAIN : 1);
	}
	close_objects();
}

TEST(a_counter_ends_each_wait_at_its_threshold_and_all_at_an_error)
{
	static const uint64_t thresholds[] = { 4, 2, 9, 1, 3, 2, 8, 1, 9 };
	struct caller callers[ARRAY_SIZE(thresholds)];

	open_objects();
	for (size_t i = 0; i < ARRAY_SIZE(callers); i++)
		start_call(&callers[i], await_count, thresholds[i]);
	for (uint64_t count = 1; count <= 4; count++) {
		post_message();
		for (size_t i = 0; i < ARRAY_SIZE(callers); i++)
			if (thresholds[i] == count)
				OK(result_of(&callers[i]));
	}
	OK(fi_cntr_adderr(node.cntr, 1));
	/* This one has heard of the error, and may take the lead from those that have not. */
	EQUAL(fi_cntr_wait(node.cntr, 5, 1), -FI_ETIMEDOUT);
	for (size_t i = 0; i < ARRAY_SIZE(callers); i++)
		if (thresholds[i] > 4)
			EQUAL(result_of(&callers[i]), -FI_EAVAIL);
	close_objects();
}

static ssize_t await_batch(uint64_t size)
{
	struct fi_cq_entry entries[8];
	const size_t threshold = size;

	return fi_cq_sread(node.cq, entries, threshold, &threshold, -1);
}

TEST(a_reader_of_few_entries_does_not_wait_behind_a_reader_of_many)
{
	struct caller many;
	struct caller few;

	node_prepare(&node, SHARED_SETUP);
	OK(fi_close(&node.cq->fid));
	OK(fi_cq_open(node.domain, &(struct fi_cq_attr){ .wait_cond = FI_CQ_COND_THRESHOLD },
		      &node.cq, NULL));
	node.ep = node_add_endpoint(&node, SHARED_SETUP, node.name);
	node.peer = node_insert(&node, node.name);
	start_call(&many, await_batch, 8);
	start_call(&few, await_batch, 2);
	for (int i = 0; i < 2; i++)
		post_message();
	EQUAL(result_of(&few), 2);
	for (int i = 0; i < 8; i++)
		post_message();
	EQUAL(result_of(&many), 8);
	node_close(&node);
}

static long sleeps_so_far(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

TEST(idle_readers_stay_asleep_and_give_their_descriptors_back)
{
	const size_t descriptors = test_count_files("/proc/self/fd");
	struct caller callers[CROWD];

	open_objects();
	for (size_t i = 0; i < CROWD; i++)
		start_call(&callers[i], await_completion, 0);
	test_sleep(LONG_IDLE_MS);

	const long before = sleeps_so_far();

	os_nap(500 * MILLISECOND);
	CHECK(sleeps_so_far() - before < CROWD);
	OK(fi_cq_signal(node.cq));
	for (size_t i = 0; i < CROWD; i++)
		EQUAL(result_of(&callers[i]), -FI_EAGAIN);
	close_objects();
	EQUAL(test_count_files("/proc/self/fd"), descriptors);
}

static volatile sig_atomic_t yields;

static void count_yield(int signal)
{
	yields++;
}

TEST(a_reader_that_is_mostly_idle_sleeps_at_once)
{
	open_objects();
	signal(SIGSYS, count_yield);
	for (int i = 0; i < 2; i++)
		EQUAL(read_cq(2), -FI_EAGAIN);
	test_die_on(SYS_sched_yield, ANY_ARGUMENT);
	for (int i = 0; i < 20; i++)
		EQUAL(read_cq(2), -FI_EAGAIN);
	EQUAL(yields, 0);
	sched_yield();
	EQUAL(yields, 1);
	close_objects();
}

static struct {
	ssize_t (*await)(uint64_t ticket);
	_Atomic uint64_t tickets;
	_Atomic bool stop;
	sem_t served;
} pool;

static ssize_t serve(uint64_t unused)
{
	while (!pool.stop) {
		CHECK(pool.await(++pool.tickets) >= 0);
		OK(sem_post(&pool.served));
	}
	return 0;
}

/* Each request finds all threads asleep. */
static long sleeps_for_requests(size_t threads, void (*post)(void))
{
	struct caller callers[CROWD];

	pool.stop = false;
	OK(sem_init(&pool.served, 0, 0));
	for (size_t i = 0; i < threads; i++)
		start_call(&callers[i], serve, 0);
	test_sleep(LONG_IDLE_MS);

	const long before = sleeps_so_far();

	for (int i = 0; i < 300; i++) {
		post();
		OK(sem_wait(&pool.served));
		test_sleep(1);
	}

	const long sleeps = sleeps_so_far() - before;

	pool.stop = true;
	for (size_t i = 0; i < threads; i++)
		post();
	for (size_t i = 0; i < threads; i++)
		OK(result_of(&callers[i]));
	OK(sem_destroy(&pool.served));
	return sleeps;
}

static void compare_pools(ssize_t (*await)(uint64_t ticket), void (*post)(void))
{
	open_objects();
	pool.await = await;

	const long few = sleeps_for_requests(FEW, post);
	const long crowd = sleeps_for_requests(CROWD, post);

	if (crowd > 2 * few)
		test_fail(__FILE__, __LINE__, "%d threads slept %ld times, and %d slept %ld times",
			  CROWD, crowd, FEW, few);
	close_objects();
}

static ssize_t await_any_completion(uint64_t ticket)
{
	return read_cq(-1);
}

TEST(a_completion_wakes_no_more_of_ten_times_the_threads)
{
	compare_pools(await_any_completion, post_message);
}

TEST(an_event_wakes_no_more_of_ten_times_the_threads)
{
	compare_pools(await_event, post_event);
}

TEST(a_count_wakes_no_more_of_ten_times_the_threads)
{
	compare_pools(await_count, post_message);
}
