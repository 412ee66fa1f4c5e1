/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The lock of a group, and its bias. */
#include "util/lock.h"

#include "node.h"

#include <sched.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define THREADS 3

static struct util_locks locks;
static struct util_lock_group groups[2];
static size_t count;

static void add(struct util_lock_group *group, size_t times)
{
	while (times--) {
		struct util_biased_lock *lock = util_lock(group);

		/* Two steps, so that a second holder loses counts. */
		const size_t before = *(volatile size_t *)&count;

		*(volatile size_t *)&count = before + 1;
		util_unlock(lock);
	}
}

static bool is_biased_to_caller(struct util_lock_group *group)
{
	struct util_biased_lock *lock;

	if (!util_trylock_fast(group, &lock))
		return false;
	util_unlock_fast(lock);
	return true;
}

static void open_groups(void)
{
	static const uint64_t fork_guard = 1;

	util_locks_init(&locks, &fork_guard);
	OK(util_lock_group_init(&groups[0], &locks));
	OK(util_lock_group_init(&groups[1], &locks));
}

static void *add_once(void *group)
{
	CHECK(!is_biased_to_caller(group));
	add(group, 1);
	return NULL;
}

TEST(a_lock_gains_a_bias_loses_it_to_another_thread_and_regains_it)
{
	pthread_t other;

	open_groups();
	for (int round = 0; round < 3; round++) {
		CHECK(!is_biased_to_caller(groups));
		add(groups, 2000);
		CHECK(is_biased_to_caller(groups));
		OK(pthread_create(&other, NULL, add_once, groups));
		OK(pthread_join(other, NULL));
	}
	EQUAL(count, 3 * 2001);
}

static void *add_now_and_then(void *group)
{
	for (int i = 0; i < 200; i++) {
		add(group, 10);
		os_nap(200 * MICROSECOND);
	}
	return NULL;
}

TEST(joined_groups_exclude_each_other_while_the_bias_comes_and_goes)
{
	const size_t own = test_rounds(5000000);
	pthread_t others[THREADS];

	open_groups();
	add(&groups[1], 2000);
	CHECK(is_biased_to_caller(&groups[1]));
	util_lock_group_join(&groups[1], &groups[0]);
	CHECK(groups[0].lock);
	CHECK(groups[0].lock == groups[1].lock);
	add(groups, 2000);
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_create(&others[i], NULL, add_now_and_then, &groups[i % 2]));
	add(groups, own);
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_join(others[i], NULL));
	EQUAL(count, own + (size_t)(THREADS + 2) * 2000);
}

static _Atomic bool started;

static void *add_in_real_time(void *token)
{
	const int err =
		pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){ 1 });

	started = true;
	add(groups, 1);
	return err ? NULL : token;
}

/* The limit kills a process whose real-time thread spins. */
TEST(a_real_time_thread_lets_the_owner_of_the_bias_leave)
{
	struct util_biased_lock *lock;
	void *was_real_time;
	pthread_t other;
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET((size_t)sched_getcpu(), &one);
	OK(sched_setaffinity(0, sizeof(one), &one));
	OK(setrlimit(RLIMIT_RTTIME, &(struct rlimit){ 200000, 200000 }));
	open_groups();
	add(groups, 2000);
	CHECK(util_trylock_fast(groups, &lock));
	OK(pthread_create(&other, NULL, add_in_real_time, groups));
	EVENTUALLY(started);
	util_unlock_fast(lock);
	OK(pthread_join(other, &was_real_time));
	if (!was_real_time)
		test_skip("no privilege for SCHED_FIFO");
}

static struct node node;
static _Atomic int turn;

/* The turns are atomics, which a preloaded sanitizer does not see: only the lock orders these. */
static void *send_in_turns(void *second)
{
	static char bytes[600];

	for (int at = !!second; at < 8; at += 2) {
		while (turn != at)
			sched_yield();
		for (int i = 0; !second && i < 2000; i++)
			fi_cq_read(node.cq, NULL, 0);
		POST(&node, fi_tsend(node.ep, bytes, sizeof(bytes), NULL, node.peer, 1, NULL));
		fi_cq_read(node.cq, NULL, 0);
		POST(&node, fi_trecv(node.ep, test_buffer(sizeof(bytes)), sizeof(bytes), NULL,
				     node.peer, 1, 0, NULL));
		node_await(&node, 2);
		turn++;
	}
	return NULL;
}

/* Runs this program again, with the sanitizer's library loaded into it. */
static int run_under_thread_sanitizer(const char *test)
{
	const pid_t child = test_fork();
	int status;

	if (!child) {
		/* It cannot cope with every layout of memory. */
		personality(ADDR_NO_RANDOMIZE);
		setenv("LD_PRELOAD", "libtsan.so.2", 1);
		CHECK(freopen("/dev/null", "w", stdout));
		execl("/proc/self/exe", "internal", test, NULL);
		_exit(EXIT_FAILURE);
	}
	EQUAL(waitpid(child, &status, 0), child);
	return status;
}

TEST(thread_sanitizer_finds_no_race_between_threads_that_share_an_endpoint)
{
	const char *preloaded = getenv("LD_PRELOAD");
	pthread_t other;

	if (!preloaded || !strstr(preloaded, "libtsan")) {
		if (TEST_SANITIZED || run_under_thread_sanitizer("none"))
			test_skip("ThreadSanitizer cannot be preloaded");
		OK(run_under_thread_sanitizer(__func__));
		return;
	}
	node_open_alone(&node, SETUP(.threading = FI_THREAD_SAFE));
	OK(pthread_create(&other, NULL, send_in_turns, &node));
	send_in_turns(NULL);
	OK(pthread_join(other, NULL));
	node_close(&node);
}
