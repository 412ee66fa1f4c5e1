/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Running a job, and cleaning up after it however it ends. */
#include "command.h"

#include "base/text.h"
#include "os/clock.h"
#include "os/process.h"
#include "os/wake.h"
#include "segment/segment.h"
#include "shm/core/env.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* As a shell has them. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* Ranks may take a moment longer to die than their launcher. */
#define STRAGGLER_TIMEOUT (2 * SECOND)
#define STRAGGLER_NAP (10 * MILLISECOND)
#define LATE_SWEEPS 10

static const int forwarded[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
				 SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU };

/* Starts a daemon that cleans up if we are killed. Returns the pipe that tells it we were not. */
static int start_cleaner(const char *dir)
{
	int ends[2];
	pid_t cleaner;

	if (pipe2(ends, O_CLOEXEC))
		return -1;
	ends[0] = os_above_stdio(ends[0]);
	ends[1] = os_above_stdio(ends[1]);
	cleaner = ends[0] < 0 || ends[1] < 0 ? -1 : fork();
	if (cleaner) {
		close(ends[0]);
		return cleaner > 0 && waitpid(cleaner, NULL, 0) == cleaner ? ends[1] : -1;
	}
	if (daemon(1, 1))
		_exit(EXIT_TROUBLE);
	dup2(ends[0], STDIN_FILENO);
	for (int fd = STDOUT_FILENO; fd <= (int)max_u64((uint64_t)ends[0], (uint64_t)ends[1]); fd++)
		close(fd);
	if (read(STDIN_FILENO, &(char){ 0 }, 1) != 1) {
		for (int i = 0; i < LATE_SWEEPS; i++) {
			os_nap(STRAGGLER_NAP << i);
			seg_sweep(dir, SEG_THIS_USER, NULL, NULL);
		}
	}
	_exit(EXIT_FINE);
}

static _Noreturn void become_job(char **words, pid_t parent, const sigset_t *mask)
{
	char launcher[16];

	/* Whoever kills us means the job. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
		_exit(EXIT_CANNOT_RUN);
	snprintf(launcher, sizeof(launcher), "%d", parent);
	setenv("FI_SHM_PTRACER", launcher, 0);
	sigprocmask(SIG_SETMASK, mask, NULL);
	execvp(*words, words);
	_exit(complain(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run \"%s\": %m",
		       text_printable(*words).chars));
}

static int wait_for_job(pid_t job, const sigset_t *signals)
{
	for (;;) {
		siginfo_t info;
		int status;
		pid_t ended;

		/* The terminal's signals go to the job too. */
		if (sigwaitinfo(signals, &info) > 0 && info.si_signo != SIGCHLD &&
		    info.si_code != SI_KERNEL)
			kill(job, info.si_signo);
		while ((ended = waitpid(-1, &status, WNOHANG)) > 0)
			if (ended == job)
				return status;
	}
}

/* They have become our children. */
static void wait_for_stragglers(void)
{
	const uint64_t deadline = os_now() + STRAGGLER_TIMEOUT;

	for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) >= 0 && os_now() < deadline;)
		if (!ended)
			os_nap(STRAGGLER_NAP);
}

static int end_like(int status)
{
	sigset_t fatal;

	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&fatal);
	sigaddset(&fatal, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &fatal, NULL);
	raise(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}

int job_listen(void)
{
	char name[64];
	uint64_t id = 0;

	os_random(&id);
	snprintf(name, sizeof(name), SHM_REPORT_PREFIX "%" PRIx64, id);
	setenv("FI_SHM_REPORT_TO", name + strlen(SHM_REPORT_PREFIX), 1);
	return os_listen_for_calls(name);
}

/* Slurm's tasks run on other nodes, from which we hear nothing. */
static void tell_if_unused(const char *command, int listener)
{
	const char *name = basename(command);

	if (listener >= 0 && strcmp(name, "srun") != 0 && strcmp(name, "sbatch") != 0 &&
	    read(listener, &(char){ 0 }, 1) < 0)
		complain(EXIT_FINE, "no traffic on this node went through the provider; if it "
				    "should have, see fi_shm doctor and FI_LOG_LEVEL=info");
}

int job_run(char **words, const char *dir, int listener)
{
	const pid_t self = getpid();
	sigset_t signals;
	sigset_t before;
	int done_fd;
	int status;
	pid_t job;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(forwarded); i++)
		sigaddset(&signals, forwarded[i]);
	sigprocmask(SIG_BLOCK, &signals, &before);
	signal(SIGCHLD, SIG_DFL);
	done_fd = start_cleaner(dir);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	job = done_fd < 0 ? -1 : fork();
	if (job < 0)
		return complain(EXIT_CANNOT_RUN,
				"cannot start a process (%m): check ulimit -u and -n");
	if (!job)
		become_job(words, self, &before);
	status = wait_for_job(job, &signals);
	if (status)
		wait_for_stragglers();
	seg_sweep(dir, SEG_THIS_USER, NULL, NULL);
	signal(SIGPIPE, SIG_IGN);
	if (!status)
		tell_if_unused(*words, listener);
	(void)!write(done_fd, "", 1);
	return end_like(status);
}
