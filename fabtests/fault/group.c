/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The endpoints of several users, with FI_SHM_GROUP. */
#include "node.h"

#include <grp.h>
#include <sys/stat.h>

#define GROUP 4000
#define GROUP_DIR "fi_shm_group.4000"

/* The plugin is loaded first, as the other users may not be able to reach its file. */
static void prepare(void)
{
	if (geteuid())
		test_skip("it needs root");
	setenv("FI_SHM_GROUP", " 4000 ", 1);
	OK(chmod(test_dir, 01777));
	fi_freeinfo(node_info(PLAIN));
	umask(077);
}

static void become(uid_t uid, gid_t group)
{
	OK(setgroups(1, &group));
	OK(setgid(uid));
	OK(setuid(uid));
}

TEST(members_of_a_group_talk_and_clean_up_after_each_other)
{
	const struct setup *setup = SETUP(.wait = FI_WAIT_FD, .mr_mode = FI_MR_ALLOCATED);
	struct node node;
	pid_t team;

	prepare();
	team = test_fork();
	if (team) {
		test_join(team);
		OK(unlink(test_path("private")));
		OK(unlink(test_path("other")));
		OK(rmdir(test_path(GROUP_DIR)));
		return;
	}

	const int rank = team_fork(3);
	char *memory = test_map_file(rank == 1 ? "private" : "other", MIB);
	struct fid_mr *mr;

	if (rank == 1)
		OK(chown(test_path("private"), 4002, 4002));
	become(4001 + (uid_t)rank, GROUP);
	team_connect(&node, setup);
	mr = node_register(&node, memory, MIB, FI_REMOTE_WRITE, 1);
	team_meet(&node);
	for_each_size (size) {
		for (fi_addr_t other = 1; other <= 2 && !rank; other++)
			node_receive(&node, other, size, 1);
		if (rank)
			node_send(&node, 0, size, 1);
	}
	for (int i = 0; i < 2 && !rank; i++) {
		OK(fi_write(node.ep, "written", 8, NULL, 1, 0, 1, NULL));
		node_await(&node, 1);
	}
	team_meet(&node);
	node_progress(&node, 20);
	if (rank == 1)
		OK(strcmp(memory, "written"));
	team_meet(&node);
	if (rank)
		_exit(0);
	for (fi_addr_t other = 1; other <= 2; other++) {
		OK(fi_recv(node.ep, NULL, 0, NULL, other, NULL));
		node_expect_error(&node, FI_ECONNRESET, NULL);
	}
	OK(fi_close(&mr->fid));
	node_progress(&node, 700);
	node_close(&node);
	EQUAL(test_count_files(test_path(GROUP_DIR)), 0);
	_exit(0);
}

TEST(one_who_is_no_member_is_refused)
{
	struct fid_fabric *fabric;
	struct fi_info *info;
	struct node node;
	pid_t outsider;

	test_capture_log();
	prepare();
	node_open(&node, SETUP(.name = "member"));
	outsider = test_fork();
	if (!outsider) {
		become(4001, GROUP + 1);
		info = node_info(PLAIN);
		EQUAL(fi_fabric(info->fabric_attr, &fabric, NULL), -FI_EACCES);
		CHECK(test_logged("not in that group"));
		_exit(0);
	}
	test_join(outsider);
	node_close(&node);
	OK(rmdir(test_path(GROUP_DIR)));
}
