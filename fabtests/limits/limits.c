/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Each stated limit is reached, and past it the refusal is prompt and names its cause. */
#include "node.h"

#include "wire/port.h"

#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define SENDERS_PER_PROCESS 2048

static void limit_file_size(size_t size)
{
	OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ size, size }));
}

TEST(endpoints_work_under_a_queues_limit_on_file_size)
{
	struct node node;
	uint64_t word = 0;

	limit_file_size(team_fork(2) ? 100 * MIB : WIRE_LEAST_PORT_SIZE);
	team_connect(&node, PLAIN);
	struct fid_mr *mr = node_register(&node, &word, sizeof(word), FI_REMOTE_WRITE, 1);

	for (int turn = 0; turn < 2; turn++)
		for_each_size (size)
			(node.rank == turn ? node_send : node_receive)(&node, node.peer, size,
								       size);
	OK(fi_write(node.ep, &(uint64_t){ 7 }, sizeof(word), NULL, node.peer, 0, 1, NULL));
	node_await(&node, 1);
	team_meet(&node);
	EQUAL(word, 7);
	OK(fi_close(&mr->fid));
	team_end(&node);
}

/* So many that a try at the missing level for each would outlast the time limit. */
TEST(regions_are_cheap_past_the_end_of_a_short_table)
{
	enum { REGIONS = 500000 };
	struct fid_mr **mrs = test_buffer(REGIONS * sizeof(void *));
	struct node node;
	uint64_t word;

	limit_file_size(WIRE_LEAST_PORT_SIZE);
	node_open(&node, PLAIN);
	for (size_t i = 0; i < REGIONS; i++)
		mrs[i] = node_register(&node, &word, sizeof(word), FI_REMOTE_WRITE, i + 1);
	for (size_t i = 0; i < REGIONS; i++)
		OK(fi_close(&mrs[i]->fid));
	node_close(&node);
}

/* Each sender waits for an answer, so the receiver needs a lane back to all of them. */
static void fill_lanes(size_t lanes, const char *cause)
{
	const int processes = (int)((lanes + SENDERS_PER_PROCESS - 1) / SENDERS_PER_PROCESS);
	const struct fi_msg empty = { 0 };
	struct node node;

	test_capture_log();
	const int rank = team_start(&node, 1 + processes, PLAIN);

	for (size_t i = 0; rank && i < lanes / (size_t)processes; i++)
		OK(fi_sendmsg(node_add_endpoint(&node, PLAIN, (char[NAME_SIZE]){ 0 }), &empty,
			      FI_DELIVERY_COMPLETE));
	team_meet(NULL);
	if (rank)
		node_await(&node, lanes / (size_t)processes);
	team_meet(rank ? NULL : &node);
	if (rank) {
		EQUAL(fi_inject(node.ep, NULL, 0, 0), -FI_ENOSPC);
		CHECK(test_logged(cause));
		team_meet(NULL);
		exit(0);
	}
	CHECK(mmap(NULL, 1, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
	team_meet(NULL);
	for (int other = 1; other <= processes; other++)
		test_join(team_pid(other));
	node_close(&node);
}

TEST(an_endpoint_has_as_many_senders_as_stated)
{
	if (TEST_SANITIZED)
		test_skip("the sanitizer needs the mappings");
	fill_lanes(WIRE_LANE_COUNT, "16384 senders");
}

TEST(a_limit_on_file_size_limits_the_senders)
{
	limit_file_size(WIRE_LEAST_PORT_SIZE);
	fill_lanes(WIRE_LANES_PER_BANK, "ulimit -f");
}

TEST(endpoints_end_before_the_programs_mappings_do)
{
	size_t opened = 0;
	struct node node;
	int err = 0;

	test_capture_log();
	node_prepare(&node, PLAIN);
	if (TEST_SANITIZED || node.info->domain_attr->ep_cnt > 65536 / 8)
		test_skip("it would take long to use up vm.max_map_count");
	for (; !err; opened++) {
		struct fid_ep *ep;

		OK(fi_endpoint(node.domain, node.info, &ep, NULL));
		OK(fi_ep_bind(ep, &node.av->fid, 0));
		OK(fi_ep_bind(ep, &node.cq->fid, FI_RECV));
		err = fi_enable(ep);
	}
	EQUAL(err, -FI_ENOMEM);
	CHECK(opened > node.info->domain_attr->ep_cnt);
	CHECK(test_logged("vm.max_map_count"));
	CHECK(!test_logged("FI_SHM_DIR"));
	for (int i = 0; i < 1000; i++)
		CHECK(mmap(NULL, 1, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

TEST(ten_thousand_clients_leave_no_trace)
{
	const size_t clients = TEST_SANITIZED ? 200 : 10000;
	char name[NAME_SIZE];
	struct node node;

	node_open(&node, PLAIN);
	/* A read that stays idle leaves descriptors and a FIFO, once. */
	EQUAL(fi_cq_sread(node.cq, name, 1, NULL, 300), -FI_EAGAIN);
	const size_t descriptors = test_count_files("/proc/self/fd");
	const size_t mappings = test_count_mappings();
	const size_t heap = test_heap_in_use();

	for (size_t i = 0; i < clients; i++) {
		const pid_t child = test_fork();
		struct node client;

		if (!child) {
			node_open(&client, PLAIN);
			OK(fi_inject(client.ep, client.name, NAME_SIZE,
				     node_insert(&client, node.name)));
			node_receive(&client, 0, 8, 1);
			if (i % 2)
				raise(SIGKILL);
			node_close(&client);
			_exit(0);
		}
		OK(fi_recv(node.ep, name, NAME_SIZE, NULL, FI_ADDR_UNSPEC, NULL));
		node_await(&node, 1);
		fi_addr_t addr = node_insert(&node, name);

		node_send(&node, addr, 8, 1);
		EQUAL(waitpid(child, NULL, 0), child);
		OK(fi_av_remove(node.av, &addr, 1, 0));
	}
	node_progress(&node, 2500);
	EQUAL(test_count_files("/proc/self/fd"), descriptors);
	EQUAL(test_count_files(test_dir), FILES_OF_A_NODE + 1);
	EQUAL(test_count_mappings(), mappings);
	CHECK(test_allocated(test_dir) <= 64 * KIB);
	CHECK(TEST_SANITIZED || test_heap_in_use() < heap + HEAP_SLACK);
	node_close(&node);
}

/* The plugin is shown a low vm.max_map_count. Each endpoint sends enough to deserve an extent. */
TEST(busy_pairs_leave_the_program_its_mappings)
{
	enum { MOST_MAPPINGS = 1600, SIZE = 100000 };
	char *buf = test_buffer(SIZE);
	struct node node;
	FILE *limit;

	PIN_COPY_MODE("cache");
	test_mount("");
	CHECK((limit = fopen(test_path("limit"), "we")));
	CHECK(fprintf(limit, "%d\n", MOST_MAPPINGS) > 0 && !fclose(limit));
	OK(mount(test_path("limit"), "/proc/sys/vm/max_map_count", NULL, MS_BIND, NULL));
	OK(unlink(test_path("limit")));
	node_prepare(&node, PLAIN);
	EQUAL(node.info->domain_attr->ep_cnt, MOST_MAPPINGS / 9);
	for (size_t i = 0; i < node.info->domain_attr->ep_cnt; i++) {
		char name[NAME_SIZE];
		struct fid_ep *ep = node_add_endpoint(&node, PLAIN, name);

		OK(fi_recv(ep, buf, SIZE, NULL, FI_ADDR_UNSPEC, NULL));
		OK(fi_send(ep, buf, SIZE, NULL, node_insert(&node, name), NULL));
		node_await(&node, 2);
	}
	CHECK(test_count_mappings() <= MOST_MAPPINGS - MOST_MAPPINGS / 16);
}
