/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The random tester's supervisor: it starts the workers, harms them, and awaits their end. */
#include "episode.h"

#include <sys/mman.h>
#include <sys/wait.h>

#define STALL (8 * SECOND)
/* Longer than the provider waits for room or a descriptor. */
#define SHORTAGE_MS 1900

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
	CHECK(++worker->life < LIVES_MAX);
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
	node_open(&heir, PLAIN);
	node_close(&heir);
}

void episodes_run(size_t few, enum traffic traffic, unsigned int always, unsigned int sometimes)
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
