/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Becoming a job, and cleaning up after it however it ends. */
#include "command.h"

#include "os/clock.h"
#include "segment/segment.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* As a shell has them. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* It came with Linux 5.3. Before, the cleaner notices the job's end by asking. */
#define PIDFD_OPEN_SYSCALL 434
#define ASKING_PERIOD_MS 1000
/* Ranks may take some seconds longer to die than their launcher. */
#define FIRST_NAP (10 * MILLISECOND)
#define LATE_SWEEPS 9

/* Whoever waits for the end of a pipe must not wait for the cleaner. */
static void close_descriptors(void)
{
	DIR *open_ones = opendir("/proc/self/fd");

	for (const struct dirent *entry; open_ones && (entry = readdir(open_ones));) {
		const int fd = (int)strtol(entry->d_name, NULL, 10);

		if (*entry->d_name != '.' && fd != dirfd(open_ones))
			close(fd);
	}
	if (open_ones)
		closedir(open_ones);
}

static void note_if_ours(const struct seg_entry *entry, void *any)
{
	*(bool *)any |= entry->owner == geteuid() && entry->life != SEG_KEPT;
}

static bool may_leave_more(const char *dir)
{
	bool any = false;

	seg_list(dir, note_if_ours, &any);
	return any;
}

static _Noreturn void clean_up_after(pid_t job, const char *dir)
{
	struct pollfd end = { .events = POLLIN };
	sigset_t all;

	/* A scheduler signals all processes of a job, and this one has to outlast the rest. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	close_descriptors();
	end.fd = (int)syscall(PIDFD_OPEN_SYSCALL, job, 0);
	while (!kill(job, 0) && !poll(&end, 1, ASKING_PERIOD_MS))
		continue;
	seg_sweep(dir, SEG_THIS_USER, NULL, NULL);
	for (int i = 0; i < LATE_SWEEPS && may_leave_more(dir); i++) {
		os_nap(FIRST_NAP << i);
		seg_sweep(dir, SEG_THIS_USER, NULL, NULL);
	}
	_exit(EXIT_FINE);
}

int job_become(char **words, const char *dir)
{
	const pid_t self = getpid();
	const pid_t child = fork();
	char launcher[16];

	/* The cleaner is not the job's child, nor in its group. No process outlasts an init. */
	if (!child && self != 1 && !daemon(1, 1))
		clean_up_after(self, dir);
	if (!child)
		_exit(EXIT_TROUBLE);
	if (child < 0)
		return complain(EXIT_CANNOT_RUN, "cannot start a process (%m): check ulimit -u");
	waitpid(child, NULL, 0);
	snprintf(launcher, sizeof(launcher), "%d", self);
	setenv("FI_SHM_PTRACER", launcher, 0);
	execvp(*words, words);
	return complain(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run \"%s\": %m",
			text_printable(*words).chars);
}
