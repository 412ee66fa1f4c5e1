/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "team.h"

#include "os/clock.h"
#include "os/process.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SECONDS_PER_TRIAL 60

struct shared {
	struct team_run run;
	struct meeting meeting;
};

/* The threads of one core would time each other, so only the first of them counts. */
static cpu_set_t usable_cores(void)
{
	cpu_set_t cores = { 0 };

	sched_getaffinity(0, sizeof(cores), &cores);
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		char path[80];
		char siblings[16];

		if (!CPU_ISSET(cpu, &cores))
			continue;
		snprintf(path, sizeof(path),
			 "/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
		os_read_small_file(path, siblings, sizeof(siblings));

		const size_t first = *siblings ? strtoul(siblings, NULL, 10) : cpu;

		if (first < cpu && CPU_ISSET(first, &cores))
			CPU_CLR(cpu, &cores);
	}
	return cores;
}

size_t team_cores(void)
{
	const cpu_set_t cores = usable_cores();

	return (size_t)CPU_COUNT(&cores);
}

static void pin(cpu_set_t cores, size_t nth)
{
	for (size_t cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cores) && seen++ != nth)
			CPU_CLR(cpu, &cores);
	sched_setaffinity(0, sizeof(cores), &cores);
}

static _Noreturn void play(struct team_run *run, struct rank *rank, const cpu_set_t *cores)
{
	size_t len = 8;

	prctl(PR_SET_PDEATHSIG, SIGTERM);
	alarm(SECONDS_PER_TRIAL);
	if (!rank->meeting->crowded)
		pin(*cores, rank->me);
	if (run->on_device)
		setenv("FI_SHM_CUDA", "yes", 1);
	if (run->builtin)
		setenv("FI_SHM_USE_BUILTIN", "1", 1);
	for (size_t i = 0; i < run->count; i++)
		len = max_u64(len, trial_buffer_len(&run->trials[i], run->ranks));
	rank_prepare(rank, round_up(len, 4 * KIB));
	rank_meet(rank);

	const uint64_t start = os_now();

	rank_open(rank);
	trial_step(&(struct trial){ PAIRS, 8 }, rank);
	if (!rank->me)
		run->setup_ns = (double)(os_now() - start);
	for (size_t i = 0; i < run->count; i++) {
		alarm(SECONDS_PER_TRIAL);

		const double ns = trial_time(&run->trials[i], rank);

		if (!rank->me)
			run->ns[i] = ns;
	}
	rank_meet(rank);
	rank_close(rank);
	exit(EXIT_SUCCESS);
}

/* One that fails would leave the rest waiting. Some libraries' handlers for SIGTERM deadlock. */
static bool all_succeed(const pid_t *children, size_t count)
{
	bool fine = true;
	int status;

	for (size_t i = 0; i < count; i++)
		fine &= children[i] > 0;
	while (fine && wait(&status) > 0)
		fine = !status;
	for (size_t i = 0; i < count && !fine; i++)
		if (children[i] > 0 && !waitpid(children[i], NULL, WNOHANG) &&
		    !kill(children[i], SIGKILL))
			waitpid(children[i], NULL, 0);
	return fine;
}

/* The built-in provider leaves the file of a process that is killed. */
static void remove_builtins_file(pid_t child)
{
	char name[32];

	snprintf(name, sizeof(name), "/%d:%u:0", child, getuid());
	shm_unlink(name);
}

bool team_measure(struct team_run *run)
{
	struct shared *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	const cpu_set_t cores = usable_cores();
	pid_t children[RANKS_MAX];
	char launcher[16];

	strcpy(run->failure, "a process could not start, crashed or timed out");
	if (shared == MAP_FAILED)
		return false;
	shared->run = *run;
	shared->meeting.ranks = run->ranks;
	shared->meeting.crowded = run->ranks > (size_t)CPU_COUNT(&cores);
	shared->meeting.builtin = run->builtin;
	shared->meeting.on_device = run->on_device;
	snprintf(launcher, sizeof(launcher), "%d", getpid());
	setenv("FI_SHM_PTRACER", launcher, 0);
	fflush(NULL);
	for (size_t me = 0; me < run->ranks; me++) {
		children[me] = fork();
		if (!children[me])
			play(&shared->run, &(struct rank){ me, &shared->meeting }, &cores);
	}

	const bool fine = all_succeed(children, run->ranks);

	for (size_t i = 0; i < run->ranks && run->builtin && !fine; i++)
		remove_builtins_file(children[i]);
	*run = shared->run;
	if (*shared->meeting.failure)
		memcpy(run->failure, shared->meeting.failure, sizeof(run->failure));
	munmap(shared, sizeof(*shared));
	return fine;
}
