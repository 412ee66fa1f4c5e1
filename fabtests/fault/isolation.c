/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Small, missing and foreign directories; containers; other users. */
#include "region.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>

TEST(sixty_four_processes_fit_dockers_shm)
{
	const int ranks = TEST_SANITIZED ? 16 : 64;
	char *out = test_buffer(MIB);
	char *in = test_buffer(MIB);
	struct node node;

	test_mount("size=64m");
	const int rank = team_start(&node, ranks, PLAIN);

	test_fill(out, MIB, (uint64_t)rank);
	for (int step = 0; step < 2 * ranks; step++) {
		const size_t size = step < ranks ? 100 : MIB;
		const fi_addr_t from = (fi_addr_t)((rank + 2 * ranks - step) % ranks);

		OK(fi_recv(node.ep, in, size, NULL, from, NULL));
		POST(&node,
		     fi_send(node.ep, out, size, NULL, (fi_addr_t)((rank + step) % ranks), NULL));
		node_await(&node, 2);
		CHECK(test_holds(in, size, from));
	}
	team_end(&node);
}

static int try_to_enable(struct node *node)
{
	struct fid_ep *ep;

	OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	OK(fi_ep_bind(ep, &node->av->fid, 0));
	OK(fi_ep_bind(ep, &node->cq->fid, FI_RECV));
	const int err = fi_enable(ep);

	OK(fi_close(&ep->fid));
	return -err;
}

TEST(a_full_or_read_only_directory_is_an_error_and_no_signal)
{
	struct node node;
	struct node late;

	setenv("FI_SHM_DISABLE_CMA", "1", 1);
	test_mount("size=128k");
	test_capture_log();
	team_start(&node, 2, PLAIN);
	(node.rank ? node_receive : node_send)(&node, node.peer, LARGEST_SIZE, 1);
	if (!node.rank) {
		const int filler = open(test_path("filler"), O_CREAT | O_WRONLY | O_CLOEXEC, 0600);

		node_open(&late, PLAIN);
		while (write(filler, test_dir, sizeof(test_dir)) > 0)
			continue;
		OK(close(filler));
		EQUAL(try_to_enable(&late), FI_ENOSPC);
		OK(fi_send(late.ep, NULL, 0, NULL, node_insert(&late, node.name), NULL));
		EQUAL(cq_next(late.cq).err, FI_ENOSPC);
		CHECK(test_logged("set FI_SHM_DIR"));
		node_close(&late);
	}
	(node.rank ? node_send : node_receive)(&node, node.peer, MIB, 2);
	team_end(&node);

	node_prepare(&node, PLAIN);
	OK(mount("tmpfs", test_dir, "tmpfs", MS_RDONLY, NULL));
	EQUAL(try_to_enable(&node), EROFS);
	node_close(&node);
}

TEST(a_missing_directory_is_named)
{
	struct node node;

	setenv("FI_SHM_DIR", test_path("missing"), 1);
	test_capture_log();
	node_prepare(&node, PLAIN);
	EQUAL(try_to_enable(&node), FI_ENOENT);
	CHECK(test_logged("/missing"));
	CHECK(test_logged("FI_SHM_DIR"));
	node_close(&node);
}

static void write_file(const char *path, const char *text)
{
	const int fd = open(path, O_WRONLY | O_CLOEXEC);

	CHECK(write(fd, text, strlen(text)) > 0);
	OK(close(fd));
}

/* Returns in a child that is pid 1 of a new PID namespace. The caller ends as that does. */
static void enter_pid_namespace(void)
{
	OK(unshare(CLONE_NEWPID));
	const pid_t inner = test_fork();

	if (inner) {
		test_join(inner);
		_exit(0);
	}
}

/* All are pid 1, with their buffers at one address: a copy by pid would read its own. */
TEST(containers_with_equal_pids_talk)
{
	struct node node;
	static const char *const names[] = { "one", "two", "three" };
	char map[32];

	if (geteuid())
		test_skip("it needs root");
	const int rank = team_fork(4);

	if (!rank) {
		for (int meeting = 0; meeting < 3; meeting++)
			team_meet(NULL);
		team_end(NULL);
		return;
	}
	snprintf(map, sizeof(map), "%d 0 1", 1000 * rank);
	OK(unshare(CLONE_NEWUSER | CLONE_NEWNET));
	write_file("/proc/self/uid_map", map);
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/gid_map", map);
	enter_pid_namespace();
	EQUAL(getpid(), 1);
	node_open(&node, SETUP(.name = names[rank - 1], .wait = FI_WAIT_FD));
	node.peer = node_insert(&node, names[rank % 3]);
	for (int turn = 1; turn <= 3; turn++) {
		team_meet(NULL);
		for_each_size (size) {
			if (rank == turn)
				node_send(&node, node.peer, size, size);
			else if (rank == turn % 3 + 1)
				node_receive(&node, FI_ADDR_UNSPEC, size, size);
		}
	}
	team_meet(&node);
	node_close(&node);
	_exit(0);
}

static void expose_file(struct node *node)
{
	node_register(node, test_map_file("window", MIB), MIB, BOTH, KEY);
}

/* The initiator cannot see its target's mappings. Only a window reaches a stopped target. */
static void reach_window_from_a_container(bool has_thread)
{
	char *buf = test_buffer(MIB);
	struct node node;
	_Atomic enum { STARTED, MET, STOPPED } *stage = test_shared(sizeof(*stage));

	ALLOW_THREAD(has_thread);
	if (geteuid())
		test_skip("it needs root");
	const pid_t target =
		node_spawn(SETUP(.name = "target", .mr_mode = FI_MR_ALLOCATED), expose_file);
	const pid_t container = test_fork();

	if (!container) {
		enter_pid_namespace();
		node_open(&node, PLAIN);
		node.peer = node_insert(&node, "target");
		if (has_thread)
			EQUAL(node_increment(&node, KEY), 0);
		*stage = MET;
		EVENTUALLY(*stage == STOPPED);
		EQUAL(node_increment(&node, KEY), has_thread);
		test_fill(buf, MIB, 1);
		node_access(&node, WRITE, buf, MIB, KEY);
		node_expect_success(&node, buf);
		node_close(&node);
		_exit(0);
	}
	EVENTUALLY(*stage == MET);
	test_stop(target);
	*stage = STOPPED;
	test_join(container);
	CHECK(test_holds(test_map_file("window", MIB), MIB, 1));
	test_kill(target);
	OK(unlink(test_path("window")));
	/* The next process to start removes the target's files. */
	node_open(&node, PLAIN);
	node_close(&node);
}

TEST(a_container_reaches_a_window_that_was_found_at_registration)
{
	reach_window_from_a_container(false);
}

TEST(a_container_reaches_a_window_that_its_targets_thread_finds)
{
	reach_window_from_a_container(true);
}

TEST(another_directory_and_another_host_are_told_apart)
{
	struct node here;
	struct node there;

	test_mount("");
	test_capture_log();
	node_open(&here, PLAIN);
	test_mount("");
	node_open(&there, PLAIN);
	OK(fi_av_insert(there.av, here.name, 1, NULL, 0, NULL));
	CHECK(test_logged("on this host sees a different"));
	CHECK(test_logged("FI_SHM_DIR"));
	node_close(&there);

	OK(unshare(CLONE_NEWUTS));
	OK(sethostname("far-away", 8));
	node_open(&there, PLAIN);
	OK(sethostname("home", 4));
	OK(umount2(test_dir, MNT_DETACH));
	OK(fi_av_insert(here.av, there.name, 1, NULL, 0, NULL));
	CHECK(test_logged("another host"));
	CHECK(test_logged("lnx"));
	node_close(&there);
	node_close(&here);
}

TEST(two_users_keep_to_themselves)
{
	char *theirs = test_shared(NAME_SIZE);
	struct node named;
	struct node node;

	if (geteuid())
		test_skip("it needs root");
	OK(chmod(test_dir, 01777));
	fi_freeinfo(node_info(PLAIN));
	const int rank = team_fork(2);

	if (rank) {
		OK(setuid(12345));
		OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	}
	node_open_alone(&named, SETUP(.name = "the same name"));
	node_open(&node, PLAIN);
	if (rank)
		memcpy(theirs, node.name, NAME_SIZE);
	team_meet(NULL);
	node_send(&named, named.peer, 100, (uint64_t)rank);
	node_receive(&named, named.peer, 100, (uint64_t)rank);
	team_meet(NULL);
	if (rank)
		team_wait_to_die(NULL);
	OK(fi_send(node.ep, NULL, 0, NULL, node_insert(&node, theirs), NULL));
	EQUAL(cq_next(node.cq).err, FI_EACCES);
	team_kill(1);
	node_progress(&node, 600);
	node_close(&node);
	node_close(&named);
	EQUAL(test_count_files(test_dir), 1 + FILES_OF_A_NODE);

	const pid_t heir = test_fork();

	if (!heir) {
		OK(setuid(12345));
		node_prepare(&node, PLAIN);
		_exit(0);
	}
	test_join(heir);
}

TEST(a_peer_that_cannot_be_dumped_gets_its_large_messages)
{
	struct node node;

	/* Root may attach to anybody. */
	fi_freeinfo(node_info(PLAIN));
	if (!geteuid()) {
		OK(chown(test_dir, 12345, 0));
		OK(setuid(12345));
	}
	OK(prctl(PR_SET_DUMPABLE, !team_fork(2)));
	team_connect(&node, PLAIN);
	for (int turn = 0; turn < 2; turn++)
		for_each_size (size)
			(node.rank == turn ? node_send : node_receive)(&node, node.peer, size,
								       size);
	team_end(&node);
}
