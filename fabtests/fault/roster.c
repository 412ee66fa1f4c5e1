/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A death shows, and a life does, whatever has become of files, descriptors and pids. */
#include "region.h"

#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <sys/wait.h>

enum hardship { NO_DESCRIPTORS = 1, DELETED = 2, OTHER_PIDS = 4, UNREAPED = 8 };

static void delete_files(const char *pattern)
{
	glob_t files;

	OK(glob(test_path(pattern), 0, NULL, &files));
	for (size_t i = 0; i < files.gl_pathc; i++)
		OK(unlink(files.gl_pathv[i]));
	globfree(&files);
}

static void greet_watcher(struct node *node)
{
	node_send(node, node_insert(node, "watcher"), 8, 1);
}

/* A namespace whose first process has died takes no other, and a leak checker starts one. */
static void keep_children_beside_us(void)
{
	const int own = open("/proc/self/ns/pid", O_RDONLY);

	OK(setns(own, CLONE_NEWPID));
	close(own);
}

static void watch_a_life_and_a_death(unsigned int hardships)
{
	struct node node;

	node_open(&node, SETUP(.name = "watcher"));
	if ((hardships & OTHER_PIDS) && unshare(CLONE_NEWPID)) {
		node_close(&node);
		test_skip("it needs root");
	}
	const pid_t victim = node_spawn(SETUP(.name = "victim"), greet_watcher);

	if (hardships & OTHER_PIDS)
		keep_children_beside_us();
	if (hardships & DELETED)
		delete_files("*");
	test_deny_descriptors(hardships & NO_DESCRIPTORS);
	node.peer = node_insert(&node, "victim");
	node_receive(&node, node.peer, 8, 1);
	OK(fi_recv(node.ep, NULL, 0, NULL, node.peer, &node));
	node_progress(&node, 600);
	node_expect_nothing(&node);
	OK(kill(victim, SIGKILL));
	if (!(hardships & UNREAPED))
		waitpid(victim, NULL, 0);
	node_expect_error(&node, FI_ECONNRESET, &node);
	test_deny_descriptors(false);
	node_close(&node);
}

TEST(an_unreaped_death_shows_without_descriptors)
{
	watch_a_life_and_a_death(NO_DESCRIPTORS | UNREAPED);
}

TEST(a_death_in_a_container_shows_without_descriptors_or_files)
{
	watch_a_life_and_a_death(NO_DESCRIPTORS | DELETED | OTHER_PIDS);
}

/* As at a logout under systemd's RemoveIPC. */
TEST(new_pairs_talk_after_the_directory_is_emptied)
{
	struct region region;
	struct node node;

	region_start(&node, 4, SETUP(.wait = FI_WAIT_FD), &region, PRIVATE_MEMORY);
	if (!node.rank)
		delete_files("*");
	team_meet(NULL);
	for (fi_addr_t from = 0; from < 4; from++) {
		for (fi_addr_t to = 0; to < 4; to++) {
			if (from != to && (fi_addr_t)node.rank == from)
				node_send(&node, to, MIB, 1);
			else if (from != to && (fi_addr_t)node.rank == to)
				node_receive(&node, from, MIB, 1);
		}
	}
	if (node.rank != TARGET)
		node_increment(&node, KEY);
	team_meet(&node);
	if (node.rank == 3)
		team_wait_to_die(NULL);
	if (!node.rank) {
		OK(fi_recv(node.ep, NULL, 0, NULL, 3, &node));
		team_kill(3);
		node_expect_error(&node, FI_ECONNRESET, &node);
	}
	CHECK(node.rank != TARGET || region_word(&region) == 3);
	region_finish(&node, &region);
}

TEST(processes_of_two_rosters_watch_each_other)
{
	struct node node;

	node_open(&node, SETUP(.name = "watcher"));
	delete_files("fi_shm.up.*");
	const pid_t victim = node_spawn(SETUP(.name = "victim"), greet_watcher);

	node.peer = node_insert(&node, "victim");
	node_receive(&node, node.peer, 8, 1);
	delete_files("*");
	OK(fi_recv(node.ep, NULL, 0, NULL, node.peer, &node));
	node_progress(&node, 600);
	node_expect_nothing(&node);
	test_kill(victim);
	node_expect_error(&node, FI_ECONNRESET, &node);
	node_close(&node);
}

static void expect_a_life_and_then_a_death(struct node *node, pid_t victim)
{
	OK(fi_recv(node->ep, NULL, 0, NULL, node->peer, node));
	node_progress(node, 600);
	node_expect_nothing(node);
	test_kill(victim);
	node_expect_error(node, FI_ECONNRESET, node);
	node_close(node);
}

TEST(a_newcomer_watches_a_process_of_a_deleted_roster)
{
	const pid_t victim = node_spawn(SETUP(.name = "victim"), NULL);
	struct node node;

	delete_files("fi_shm.up.*");
	node_open(&node, PLAIN);
	node.peer = node_insert(&node, "victim");
	delete_files("*");
	expect_a_life_and_then_a_death(&node, victim);
}

TEST(an_idle_address_outlasts_a_second_logout)
{
	struct node node;

	node_open(&node, PLAIN);
	delete_files("*");
	const pid_t victim = node_spawn(SETUP(.name = "victim"), NULL);

	node.peer = node_insert(&node, "victim");
	delete_files("*");
	node_progress(&node, 600);
	expect_a_life_and_then_a_death(&node, victim);
}

static void insert_victim_and_lose_the_roster(struct node *node)
{
	node_insert(node, "victim");
	for (int fd = STDERR_FILENO + 1; fd < 64; fd++) {
		char link[32];
		char path[TEST_DIR_SIZE + 64] = "";

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		if (readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, "fi_shm.up."))
			OK(close(fd));
	}
	delete_files("*");
	node_progress(node, 600);
}

TEST(a_process_that_cannot_tell_has_nobody_else_take_a_peer_for_dead)
{
	const pid_t victim = node_spawn(SETUP(.name = "victim"), NULL);
	struct node node;

	node_open(&node, PLAIN);
	node.peer = node_insert(&node, "victim");
	test_kill(node_spawn(PLAIN, insert_victim_and_lose_the_roster));
	expect_a_life_and_then_a_death(&node, victim);
}

TEST(a_program_that_takes_over_our_descriptor_kills_nobody_and_keeps_it)
{
	const int first = dup(STDIN_FILENO);
	struct node node;

	OK(close(first));
	team_start(&node, 2, PLAIN);
	for (int fd = first; fd < first + 4; fd++)
		EQUAL(dup2(STDERR_FILENO, fd), fd);
	OK(fi_recv(node.ep, NULL, 0, NULL, node.peer, &node));
	node_progress(&node, 600);
	node_expect_nothing(&node);
	team_end(&node);
	for (int fd = first; fd < first + 4; fd++)
		CHECK(fcntl(fd, F_GETFD) >= 0);
}

TEST(an_address_keeps_no_memory_of_a_dead_peer)
{
	const pid_t victim = node_spawn(SETUP(.name = "victim"), NULL);
	struct node node;

	node_open(&node, PLAIN);
	const size_t mappings = test_count_mappings();

	node_insert(&node, "victim");
	test_kill(victim);
	EVENTUALLY(fi_cq_read(node.cq, NULL, 0) && test_count_mappings() == mappings);
	node_close(&node);
}
