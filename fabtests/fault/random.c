/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The random tester. Each episode has three to five processes, and draws its own mix of traffic,
 * ways to wait and harm: rare faults need some things to be absent as much as others to be present.
 */
#include "ledger.h"

#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define STALL (8 * SECOND)
/* Longer than the provider waits for room or a descriptor. */
#define SHORTAGE_MS 1900
/* What any correct program may do. */
#define HABITS (INJECTS | CANCELS | FENCES | UNMAPS | EARLY_CLOSES | REMOVALS | SPELLS)

static struct ledger *ledger;

static struct worker *draw_worker(void)
{
	return &ledger->workers[test_random((uint64_t)ledger->worker_count)];
}

static void start_worker(struct worker *worker)
{
	const pid_t child = test_fork();

	if (!child)
		worker_live(ledger, worker->rank);
	worker->pid = child;
	while (worker->running != worker->life)
		os_nap(100 * MICROSECOND);
}

static void expect_alive(const struct worker *worker)
{
	int status;

	if (waitpid(worker->pid, &status, WNOHANG))
		test_fail(__FILE__, __LINE__, "episode %zu (traits %#x): worker %d has ended: %s",
			  ledger->episode, ledger->traits, worker->rank,
			  WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
}

static void restart(struct worker *worker)
{
	worker->life++;
	test_kill(worker->pid);
	ledger_write_off(worker);
	test_sleep(one_in(4) ? (unsigned int)test_random(300) : 0);
	start_worker(worker);
}

static void stop_and_kill(void)
{
	for (int times = 0; times < 6; times++) {
		struct worker *worker = draw_worker();

		test_sleep((unsigned int)test_random(40));
		expect_alive(worker);
		/* A passive target's next life would have to poll, to refuse its old keys. */
		if ((ledger->traits & KILLS) && worker->way != NEVER_POLLS && one_in(2)) {
			restart(worker);
		} else if (ledger->traits & STOPS) {
			test_stop(worker->pid);
			test_sleep((unsigned int)test_random(30));
			OK(kill(worker->pid, SIGCONT));
		}
	}
}

static void do_harm(void)
{
	const unsigned int traits = ledger->traits;
	struct worker *victim = draw_worker();

	victim->without_descriptors = traits & NO_DESCRIPTORS;
	ledger->started = true;
	if (traits & FULL_DIRECTORY) {
		test_sleep((unsigned int)test_random(10));
		test_fill_directory(true);
	}
	test_sleep(traits & SHORTAGES ? SHORTAGE_MS : 0);
	if (traits & FULL_DIRECTORY)
		test_fill_directory(false);
	victim->without_descriptors = false;
	if (traits & (STOPS | KILLS))
		stop_and_kill();
}

static _Noreturn void fail_stalled(void)
{
	for (int rank = 0; rank < ledger->worker_count; rank++)
		if (ledger->workers[rank].heartbeat + STALL / 2 < os_now())
			test_fail(__FILE__, __LINE__, "episode %zu (traits %#x): worker %d hangs",
				  ledger->episode, ledger->traits, rank);
	ledger_fail_unsettled(ledger);
}

static void await_the_end(void)
{
	uint64_t changed_at = os_now();
	size_t left;

	for (size_t before = 0; (left = ledger_count_unsettled(ledger)); before = left) {
		test_sleep(5);
		for (int rank = 0; rank < ledger->worker_count; rank++)
			expect_alive(&ledger->workers[rank]);
		if (left != before)
			changed_at = os_now();
		if (os_now() - changed_at > STALL)
			fail_stalled();
	}
}

static void run_episode(void)
{
	for (int rank = 0; rank < ledger->worker_count; rank++)
		start_worker(&ledger->workers[rank]);
	do_harm();
	await_the_end();
	ledger->over = true;
	for (int rank = 0; rank < ledger->worker_count; rank++)
		test_join(ledger->workers[rank].pid);
	ledger_audit(ledger);
}

/* Their pages are allocated now, since the directory may be full when a window is opened. */
static void create_arenas(void)
{
	char name[32];

	for (int rank = 0; rank < WORKERS_MAX; rank++) {
		snprintf(name, sizeof(name), ARENA_NAME, rank);
		OK(munmap(memset(test_map_file(name, ARENA_SIZE), 0, ARENA_SIZE), ARENA_SIZE));
	}
}

static void remove_files(void)
{
	struct node heir;
	char name[32];

	for (int rank = 0; rank < WORKERS_MAX; rank++) {
		snprintf(name, sizeof(name), ARENA_NAME, rank);
		OK(unlink(test_path(name)));
	}
	/* The next process to start removes what the killed have left. */
	node_prepare(&heir, PLAIN);
	node_close(&heir);
}

/* Each episode has the traits that are always there, and about half of the others. */
static void run_episodes(size_t few, enum traffic traffic, unsigned int always,
			 unsigned int sometimes)
{
	static size_t episode;

	fi_freeinfo(node_info(PLAIN));
	ledger = test_shared(sizeof(*ledger));
	create_arenas();
	for (size_t i = 0; i < test_rounds(few); i++) {
		ledger_plan(ledger, episode++, traffic,
			    always | (sometimes & (unsigned int)test_random(UINT32_MAX)));
		run_episode();
	}
	remove_files();
	OK(munmap(ledger, sizeof(*ledger)));
}

static bool accesses_can_bypass_lanes(void)
{
	const char *mode = getenv("FI_SHM_COPY_MODE");
	char byte = 0;
	const struct iovec iov = { &byte, 1 };

	if (mode && (!strcmp(mode, "cache") || !strcmp(mode, "memory") || !strcmp(mode, "shuttle")))
		return false;
	return !getenv("FI_SHM_DISABLE_CMA") &&
	       process_vm_readv(getpid(), &iov, 1, &iov, 1, 0) == 1;
}

TEST(random_dense_traffic_never_hangs)
{
	run_episodes(4, DENSE, INJECTS, STOPS | CANCELS | FENCES | REMOVALS);
	run_episodes(2, DENSE, KILLS | INJECTS, STOPS | CANCELS | FENCES | REMOVALS);
}

TEST(random_bursts_wake_their_sleepers)
{
	run_episodes(4, BURSTY, INJECTS | CANCELS | FENCES, UNMAPS);
}

TEST(random_kills_leave_no_wrong_byte)
{
	run_episodes(6, BULKY, KILLS, STOPS | ACCESSES | HABITS);
}

TEST(random_traffic_without_descriptors_loses_nothing)
{
	run_episodes(2, TRICKLING, NO_DESCRIPTORS, STOPS | KILLS | ACCESSES | HABITS);
}

TEST(random_traffic_in_a_full_directory_loses_nothing)
{
	test_mount("size=96m");
	run_episodes(2, TRICKLING, FULL_DIRECTORY, STOPS | KILLS | ACCESSES | HABITS);
}

TEST(random_accesses_take_effect_once)
{
	run_episodes(4, DENSE, ACCESSES | HURRY, STOPS | KILLS | HABITS);
	run_episodes(8, BULKY, ACCESSES, STOPS | HURRY | HABITS);
}

TEST(random_accesses_reach_a_target_that_computes)
{
	OK(unsetenv("FI_SHM_PASSIVE_PROGRESS"));
	run_episodes(2, DENSE, ACCESSES | PASSIVE_TARGET | HURRY, KILLS | HABITS);
	run_episodes(4, BULKY, ACCESSES | PASSIVE_TARGET, KILLS | HURRY | HABITS);
}

TEST(random_accesses_need_no_thread)
{
	const unsigned int passive = accesses_can_bypass_lanes() ? PASSIVE_TARGET : 0;

	OK(setenv("FI_SHM_PASSIVE_PROGRESS", "no", 1));
	run_episodes(2, DENSE, ACCESSES | NO_THREAD | HURRY | passive, KILLS | HABITS);
	run_episodes(4, BULKY, ACCESSES | NO_THREAD | SPELLS, passive | KILLS | HURRY | HABITS);
}
