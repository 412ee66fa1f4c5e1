/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The plugin lives in other people's processes, with their signals, threads and descriptors. */
#include "node.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>

enum naming { NAMED_NOBODY, NAMED_EXPECTED, NAMED_ANOTHER };

static volatile sig_atomic_t naming;

static void note_naming(int signal, siginfo_t *info, void *context)
{
	naming = info->si_errno;
}

/* A filter sees the call's argument, whether or not the kernel has Yama. */
static void trap_naming(pid_t expected)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 6),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_SET_PTRACER, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)expected, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP | NAMED_EXPECTED),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP | NAMED_ANOTHER),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	OK(sigaction(SIGSYS,
		     &(struct sigaction){ .sa_sigaction = note_naming, .sa_flags = SA_SIGINFO },
		     NULL));
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		 &(struct sock_fprog){ ARRAY_SIZE(filter), filter }));
}

/* A child with these settings names this process to Yama: -1 is any, and 0 makes no call. */
static void expect_ptracer(pid_t expected, const char *setting, const char *variable)
{
	static const char *const ranks[] = { "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
					     "PMI_ID",	  "PALS_RANKID",	  "SLURM_PROCID" };
	const pid_t child = test_fork();
	struct node node;

	if (child) {
		test_join(child);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(ranks); i++)
		unsetenv(ranks[i]);
	setenv("FI_SHM_PTRACER", setting, 1);
	if (variable)
		setenv(variable, "yes", 1);
	trap_naming(expected);
	node_open(&node, PLAIN);
	EQUAL(naming, expected ? NAMED_EXPECTED : NAMED_NOBODY);
	node_close(&node);
	/* LeakSanitizer would name a tracer of its own. */
	_exit(EXIT_SUCCESS);
}

TEST(yama_admits_only_the_launchers_descendants_unless_told_otherwise)
{
	pid_t stranger;
	char pid[16];

	/* This skips where there are no filters. */
	test_forbid(SYS_acct);
	stranger = test_fork();
	if (!stranger)
		_exit(pause());
	expect_ptracer(0, "", NULL);
	expect_ptracer(0, "anyone?", NULL);
	expect_ptracer(getpid(), "", "PMIX_RANK");
	expect_ptracer(getpid(), "auto", "PMI_RANK");
	expect_ptracer(0, "None", "PMI_RANK");
	expect_ptracer(-1, " Any ", NULL);
	expect_ptracer(0, "any", "FI_SHM_DISABLE_CMA");
	snprintf(pid, sizeof(pid), "%d", getppid());
	expect_ptracer(getppid(), pid, "PMI_RANK");
	snprintf(pid, sizeof(pid), "%d", stranger);
	expect_ptracer(0, pid, NULL);
	expect_ptracer(getpid(), pid, "SLURM_PROCID");
	test_kill(stranger);
}

static void expect_no_standard_streams(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		EQUAL(fcntl(fd, F_GETFD), -1);
}

TEST(no_descriptor_takes_the_place_of_a_standard_stream)
{
	struct fid_ep *others[20];
	struct fi_cq_tagged_entry entry;
	char name[NAME_SIZE];
	struct node node;

	/* Failures are then reported through a copy. */
	test_capture_log();
	fi_freeinfo(node_info(PLAIN));
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	node_open_alone(&node, SETUP(.wait = FI_WAIT_FD));
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		others[i] = node_add_endpoint(&node, PLAIN, name);
	EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, 20), -FI_EAGAIN);
	expect_no_standard_streams();
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		OK(fi_close(&others[i]->fid));
	node_close(&node);
}

static void *read_for_ever(void *cq)
{
	struct fi_cq_tagged_entry entry;

	while (fi_cq_sread(cq, &entry, 1, NULL, -1) == -FI_EAGAIN)
		continue;
	return NULL;
}

static void *poll_for_ever(void *cq)
{
	struct fi_cq_tagged_entry entry;

	while (fi_cq_read(cq, &entry, 1) == -FI_EAGAIN)
		continue;
	return NULL;
}

/* No endpoint has a timer that would wake it. */
static void *count_for_ever(void *cntr)
{
	fi_cntr_wait(cntr, 1, -1);
	return NULL;
}

static void cancel_after(unsigned int ms, void *(*run)(void *), void *arg)
{
	pthread_t thread;
	void *result;

	OK(pthread_create(&thread, NULL, run, arg));
	test_sleep(ms);
	OK(pthread_cancel(thread));
	OK(pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED);
}

static void *work_while_cancelled(void *arg)
{
	struct node *node = arg;
	char name[NAME_SIZE];
	struct fid_ep *ep;

	OK(pthread_cancel(pthread_self()));
	ep = node_add_endpoint(node, PLAIN, name);
	OK(fi_tinject(ep, NULL, 0, node->peer, 1));
	OK(fi_close(&node_register(node, test_buffer(KIB), KIB, FI_REMOTE_WRITE, 1)->fid));
	OK(fi_close(&ep->fid));
	node_close(node);
	return node;
}

TEST(a_call_that_does_not_wait_is_no_cancellation_point)
{
	pthread_t thread;
	struct node node;
	void *result;

	node_open_alone(&node, SETUP(.wait = FI_WAIT_FD));
	OK(pthread_create(&thread, NULL, work_while_cancelled, &node));
	OK(pthread_join(thread, &result));
	CHECK(result == &node);
}

TEST(a_thread_that_is_cancelled_as_it_waits_leaves_everything_usable)
{
	struct node node;

	if (TEST_SANITIZED)
		test_skip("sanitizers lose track of a cancelled thread's stack");
	if (team_start(&node, 2, SETUP(.threading = FI_THREAD_SAFE))) {
		node_receive(&node, node.peer, 8, 1);
		node_send(&node, node.peer, 8, 2);
		node_receive(&node, node.peer, 8, 3);
	} else {
		node_send(&node, node.peer, 8, 1);
		for (unsigned int ms = 0; ms < 40; ms = 3 * ms + 1) {
			cancel_after(ms, read_for_ever, node.cq);
			cancel_after(ms, poll_for_ever, node.cq);
			cancel_after(ms, count_for_ever, node.cntr);
		}
		node_receive(&node, node.peer, 8, 2);
		node_send(&node, node.peer, 8, 3);
	}
	team_end(&node);
}

static void leave(int signal)
{
	exit(EXIT_SUCCESS); /* NOLINT(bugprone-signal-handler,cert-sig30-c): programs do. */
}

/* The kernel sends the signal as the endpoint's file is removed, in the middle of the close. */
TEST(a_signal_handler_may_exit_in_the_middle_of_a_close)
{
	const int fd = inotify_init1(IN_CLOEXEC);
	char name[NAME_SIZE];
	struct node node;

	if (fd < 0 || TEST_SANITIZED)
		test_skip("it needs inotify, and a handler that no sanitizer puts off");
	node_open(&node, PLAIN);
	node_add_endpoint(&node, PLAIN, name);
	OK(sigaction(SIGIO, &(struct sigaction){ .sa_handler = leave }, NULL));
	OK(fcntl(fd, F_SETOWN, getpid()));
	OK(fcntl(fd, F_SETFL, O_ASYNC));
	CHECK(inotify_add_watch(fd, test_dir, IN_DELETE | IN_ONESHOT) >= 0);
	fi_close(&node.ep->fid);
	test_fail(__FILE__, __LINE__, "no signal came");
}
