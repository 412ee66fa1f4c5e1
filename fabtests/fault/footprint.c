/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shared memory, address space and stack follow what is used. */
#include "region.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define LANE (8 * KIB)
#define EXTENT (512 * KIB)

static size_t address_space(void)
{
	FILE *statm = fopen("/proc/self/statm", "re");
	char text[64];

	CHECK(statm);
	CHECK(fgets(text, sizeof(text), statm));
	fclose(statm);
	return strtoul(text, NULL, 10) * (size_t)getpagesize();
}

TEST(an_all_to_all_takes_only_its_lanes)
{
	enum { RANKS = 16 };
	static const size_t sizes[] = { 8, 2 * KIB, 4 * KIB, 8 * KIB, 64 * KIB };
	char *buf = test_buffer((RANKS + 1) * sizes[4]);
	struct node node;

	team_start(&node, RANKS, PLAIN);
	for (size_t round = 0; round < 10 * ARRAY_SIZE(sizes); round++) {
		const size_t size = sizes[round / 10];

		for (fi_addr_t other = 0; other < RANKS; other++) {
			OK(fi_trecv(node.ep, buf + (other + 1) * size, size, NULL, other, round, 0,
				    NULL));
			POST(&node, fi_tsend(node.ep, buf, size, NULL, other, round, NULL));
		}
		node_await(&node, 2 * (size_t)RANKS);
	}
	team_meet(&node);
	/* A lane whose reader was kept from running for a whole scan may have borrowed. */
	CHECK(test_allocated(test_dir) <=
	      (RANKS + 1) * (RANKS * LANE) + (TEST_SANITIZED ? 32 : 4) * EXTENT);
	team_end(&node);
}

/* What the endpoints hold after rank 0's senders have outrun it. */
static size_t lent_to_floods(struct node *node)
{
	char *buf = test_buffer(4 * KIB);
	size_t allocated;

	for (int i = 0; i < 20 && node->rank; i++)
		fi_inject(node->ep, buf, 4 * KIB, 0);
	team_meet(NULL);
	allocated = test_allocated(test_dir);
	team_meet(NULL);
	return allocated / EXTENT;
}

TEST(borrowing_keeps_to_the_budget)
{
	struct node node;

	setenv("FI_SHM_EXTENT_BUDGET", " 1.5 mib", 1);
	team_start(&node, 7, PLAIN);
	EQUAL(lent_to_floods(&node), 3);
	team_end(&node);
}

TEST(the_budget_heeds_the_cgroups_limit)
{
	static const char limit[] = "134217728\n";
	struct node node;

	test_mount("size=1g");
	if (mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, NULL) ||
	    mkdir("/sys/fs/cgroup/memory", 0700))
		test_skip("there is no /sys/fs/cgroup");
	for (int unified = 0; unified < 2; unified++) {
		const int fd = creat(unified ? "/sys/fs/cgroup/memory.max" :
					       "/sys/fs/cgroup/memory/memory.limit_in_bytes",
				     0600);

		EQUAL(write(fd, limit, strlen(limit)), strlen(limit));
		OK(close(fd));
	}
	team_start(&node, 7, PLAIN);
	EQUAL(lent_to_floods(&node), 2);
	team_end(&node);
}

TEST(a_busy_pair_among_many_still_borrows)
{
	struct node node;

	team_start(&node, 12, PLAIN);
	for (int i = 0; i < 10 && node.rank < 2; i++)
		(node.rank ? node_send : node_receive)(&node, !node.rank, 32 * KIB, 1);
	if (node.rank < 2)
		CHECK(test_allocated(test_dir) >= EXTENT);
	team_end(&node);
}

TEST(peers_take_little_address_space_and_are_let_go_of)
{
	enum { PEERS = 256 };
	char(*names)[NAME_SIZE] = test_shared(PEERS * sizeof(*names));
	struct fid_ep *eps[PEERS];
	fi_addr_t addrs[PEERS];
	struct node node;
	size_t before;

	if (!TEST_SANITIZED)
		OK(setrlimit(RLIMIT_AS, &(struct rlimit){ 2 * GIB, 2 * GIB }));
	team_start(&node, 2, PLAIN);
	for (size_t i = 0; i < PEERS && node.rank; i++)
		eps[i] = node_add_endpoint(&node, PLAIN, names[i]);
	team_meet(&node);

	const size_t mappings = test_count_mappings();

	before = address_space();
	for (size_t i = 0; i < PEERS && !node.rank; i++) {
		addrs[i] = node_insert(&node, names[i]);
		OK(fi_sendmsg(node.ep, &(struct fi_msg){ .addr = addrs[i] }, FI_COMPLETION));
		node_await(&node, 1);
	}
	CHECK(TEST_SANITIZED || address_space() - before < PEERS * MIB / 4);
	team_meet(&node);
	for (size_t i = 0; i < PEERS && node.rank; i++) {
		OK(fi_recv(eps[i], NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		node_await(&node, 1);
	}
	team_meet(&node);
	if (!node.rank) {
		OK(fi_av_remove(node.av, addrs, PEERS, 0));
		EQUAL(test_count_mappings(), mappings);
	}
	team_meet(&node);
	for (size_t i = 0; i < PEERS && node.rank; i++)
		OK(fi_close(&eps[i]->fid));
	team_end(&node);
}

TEST(a_peer_that_was_only_accessed_directly_is_let_go_of)
{
	struct region region;
	struct node node;
	uint64_t word;

	ALLOW_THREAD(false);
	PIN_COPY_MODE("auto");
	region_start(&node, 2, WINDOWS, &region, SEGMENT);
	/* The insertion has taken two for the peer's port. */
	const size_t mappings = test_count_mappings() - 2;

	if (!node.rank) {
		node_access(&node, READ, &word, sizeof(word), KEY);
		node_expect_success(&node, &word);
	}
	team_meet(NULL);
	node_progress(&node, 1);
	team_meet(NULL);
	if (!node.rank) {
		OK(fi_av_remove(node.av, &node.peer, 1, 0));
		EQUAL(test_count_mappings(), mappings);
	}
	region_finish(&node, &region);
}

TEST(removing_a_peer_loses_and_reorders_nothing)
{
	struct node node;

	team_start(&node, 3, PLAIN);
	for (uint64_t i = 0; i < 300; i++) {
		fi_addr_t other = node.rank ? 0 : 1 + i % 2;
		char name[NAME_SIZE];
		uint64_t got;

		if (node.rank && (uint64_t)node.rank != 1 + i % 2)
			continue;
		POST(&node, fi_inject(node.ep, &i, sizeof(i), other));
		OK(fi_av_lookup(node.av, other, name, &(size_t){ sizeof(name) }));
		if (test_random(3)) {
			OK(fi_av_remove(node.av, &other, 1, 0));
			if (!test_random(40))
				node_progress(&node, 300);
			EQUAL(node_insert(&node, name), other);
		}
		OK(fi_recv(node.ep, &got, sizeof(got), NULL, other, NULL));
		node_await(&node, 1);
		EQUAL(got, i);
	}
	team_end(&node);
}

TEST(locking_all_memory_fills_no_holes)
{
	struct node node;

	if (TEST_SANITIZED || geteuid())
		test_skip("it needs root, and no sanitizer");
	team_start(&node, 3, PLAIN);
	for (int round = 0; round < 2; round++) {
		node_send(&node, (fi_addr_t)(node.rank + 1 + round) % 3, 8, 1);
		node_receive(&node, FI_ADDR_UNSPEC, 8, 1);
		if (mlockall(MCL_CURRENT | MCL_FUTURE))
			CHECK(errno == ENOMEM || errno == EPERM);
	}
	team_meet(&node);
	CHECK(test_allocated(test_dir) < MIB);
	team_end(&node);
}

#define STACK_SIZE (256 * KIB)
#define PAINT 0xa5

struct task {
	struct node *node;
	unsigned char *stack;
	size_t used;
	char *buf;
	fi_addr_t victim;
	pid_t victim_pid;
};

static void finish(const struct node *node, int count)
{
	static struct fi_cq_err_entry entry;

	for (ssize_t got; count; count -= got != -FI_EAGAIN) {
		got = fi_cq_sread(node->cq, &entry, 1, NULL, 100);
		if (got == -FI_EAVAIL)
			fi_cq_readerr(node->cq, &entry, 0);
	}
}

/* First contact, each protocol, a window and a death. It checks little, as that takes stack. */
static void *exercise(void *arg)
{
	struct task *task = arg;
	const struct node *node = task->node;
	const unsigned char *top = __builtin_frame_address(0);
	size_t unused = 0;

	for_each_size (size) {
		OK(fi_send(node->ep, task->buf, size, NULL, node->peer, NULL));
		OK(fi_recv(node->ep, task->buf + LARGEST_SIZE, size, NULL, node->peer, NULL));
		OK(fi_write(node->ep, task->buf, size, NULL, node->peer, 0, 1, NULL));
		OK(fi_read(node->ep, task->buf, size, NULL, node->peer, 0, 2, NULL));
		finish(node, 4);
	}
	for (uint64_t key = 1; key <= 2; key++)
		OK(fi_fetch_atomic(node->ep, task->buf, 512, NULL, task->buf + MIB, NULL,
				   node->peer, 0, key, FI_UINT64, FI_SUM, NULL));
	OK(fi_send(node->ep, task->buf, MIB, NULL, task->victim, NULL));
	OK(kill(task->victim_pid, SIGKILL));
	finish(node, 3);
	OK(fi_send(node->ep, task->buf, 8, NULL, task->victim, NULL));
	finish(node, 1);
	node_progress(node, 50);
	while (task->stack[unused] == PAINT)
		unused++;
	task->used = (size_t)(top - task->stack) - unused;
	return NULL;
}

TEST(data_paths_take_under_6_kib_of_stack)
{
	struct node node;
	struct task task = { &node, test_buffer(STACK_SIZE), .buf = test_buffer(12 * MIB) };
	struct fid_mr *mrs[2];
	pthread_attr_t attr;
	pthread_t thread;

	if (TEST_SANITIZED)
		test_skip("sanitizers pad the stack");
	task.victim_pid = node_spawn(SETUP(.name = "victim"), NULL);
	node_open_alone(&node, WINDOWS);
	task.victim = node_insert(&node, "victim");
	mrs[0] = node_register(&node, test_map_file("window", LARGEST_SIZE), LARGEST_SIZE,
			       FI_REMOTE_READ | FI_REMOTE_WRITE, 1);
	mrs[1] = node_register(&node, task.buf + 8 * MIB, LARGEST_SIZE,
			       FI_REMOTE_READ | FI_REMOTE_WRITE, 2);
	memset(task.stack, PAINT, STACK_SIZE);
	OK(pthread_attr_init(&attr));
	OK(pthread_attr_setstack(&attr, task.stack, STACK_SIZE));
	OK(pthread_create(&thread, &attr, exercise, &task));
	OK(pthread_join(thread, NULL));
	if (task.used >= 6 * KIB)
		test_fail(__FILE__, __LINE__, "they take %zu bytes", task.used);
	OK(fi_close(&mrs[0]->fid));
	OK(fi_close(&mrs[1]->fid));
	OK(unlink(test_path("window")));
	node_close(&node);
}
