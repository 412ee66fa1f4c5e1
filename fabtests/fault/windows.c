/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Direct windows act on the memory that is mapped now, and take only the pages that they touch. */
#include "region.h"

#include <sys/mman.h>
#include <sys/mount.h>

static void offer_twice(struct node *node)
{
	char *buf = test_map_file("state", MIB);
	const fi_addr_t to = node_insert(node, "receiver");

	node_register(node, buf, MIB, FI_SEND, 1);
	test_fill(buf, MIB, 1);
	for (uint64_t tag = 1; tag <= 2; tag++)
		OK(fi_tsend(node->ep, buf, MIB, NULL, to, tag, NULL));
}

/* The file outlives its sender, and another may have written there since. */
TEST(a_dead_senders_file_is_not_read)
{
	char *buf = test_buffer(MIB);
	struct node node;

	PIN_COPY_MODE("kernel-alone");
	node_open(&node, SETUP(.name = "receiver"));
	const pid_t sender = node_spawn(WINDOWS, offer_twice);

	node_receive(&node, FI_ADDR_UNSPEC, MIB, 1);
	test_kill(sender);
	memset(test_map_file("state", MIB), 'N', MIB);
	OK(fi_trecv(node.ep, buf, MIB, NULL, FI_ADDR_UNSPEC, 2, 0, buf));
	node_expect_error(&node, FI_ECONNRESET, buf);
	OK(unlink(test_path("state")));
	node_close(&node);
}

static void map_other_memory(char *mem)
{
	CHECK(mmap(mem, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
		   0) == mem);
}

/* Rank 0 maps other memory under its region. The others send, write and read before and after. */
static void remap_under_region(const struct setup *setup, bool refreshes)
{
	char *buf = test_buffer(MIB);
	struct fid_mr *mr = NULL;
	char *mem = NULL;
	struct node node;

	if (!team_start(&node, 3, setup)) {
		mem = test_map_file("old", MIB);
		mr = node_register(&node, mem, MIB, BOTH | FI_SEND, 1);
	}
	for (uint64_t turn = 1; turn <= 2; turn++) {
		if (mem)
			test_fill(mem, MIB, turn);
		team_meet(&node);
		for (size_t size = 16; size <= MIB; size *= 16) {
			for (fi_addr_t to = 1; mem && to <= 2; to++) {
				OK(fi_tsend(node.ep, mem, size, NULL, to, turn, NULL));
				node_await(&node, 1);
			}
			if (mem)
				continue;
			node_receive(&node, 0, size, turn);
			OK(fi_read(node.ep, buf, size, NULL, 0, 0, 1, NULL));
			node_await(&node, 1);
			CHECK(test_holds(buf, size, turn));
		}
		team_meet(&node);
		if (!mem)
			continue;
		map_other_memory(mem);
		if (refreshes)
			OK(fi_mr_refresh(mr, &(struct iovec){ mem, MIB }, 1, 0));
	}
	if (mr) {
		OK(fi_close(&mr->fid));
		OK(unlink(test_path("old")));
	}
	team_end(&node);
}

TEST(without_a_promise_a_region_follows_its_mapping)
{
	remap_under_region(PLAIN, false);
}

TEST(a_refresh_gives_a_window_its_new_pages)
{
	remap_under_region(WINDOWS, true);
}

/* The promise covers accesses to the region, and not a send that happens to have its address. */
TEST(a_send_takes_what_is_mapped_now_and_not_the_file_that_was_registered)
{
	struct node node;

	if (team_start(&node, 2, WINDOWS)) {
		for (uint64_t turn = 1; turn <= 2; turn++)
			node_receive(&node, 0, MIB, turn);
		team_end(&node);
	}
	char *mem = test_map_file("old", MIB);
	struct fid_mr *mr = node_register(&node, mem, MIB, BOTH | FI_SEND, 1);

	for (uint64_t turn = 1; turn <= 2; turn++) {
		test_fill(mem, MIB, turn);
		OK(fi_tsend(node.ep, mem, MIB, NULL, 1, turn, NULL));
		node_await(&node, 1);
		map_other_memory(mem);
	}
	OK(fi_close(&mr->fid));
	OK(unlink(test_path("old")));
	team_end(&node);
}

static void touch_sparse_region(const struct setup *setup)
{
	char *buf = test_buffer(MIB);
	struct fid_mr *mr = NULL;
	struct node node;

	test_mount("size=8m");
	if (!team_start(&node, 3, setup))
		mr = node_register(&node, test_map_file("sparse", GIB), GIB, BOTH, 1);
	team_meet(&node);
	const struct fi_msg_rma write = { &(struct iovec){ buf, 8 },
					  NULL,
					  1,
					  0,
					  &(struct fi_rma_iov){ (uint64_t)node.rank * 100 * MIB, 8,
								1 },
					  1 };

	if (node.rank) {
		OK(fi_writemsg(node.ep, &write, FI_DELIVERY_COMPLETE));
		node_await(&node, 1);
	}
	team_meet(&node);
	CHECK(test_allocated(test_dir) < 512 * KIB);
	team_meet(&node);
	if (mr)
		test_fill_directory(true);
	team_meet(&node);
	for (size_t size = 8; node.rank && size <= MIB; size *= 128) {
		OK(fi_read(node.ep, buf, size, NULL, 0, 500 * MIB, 1, buf));
		node_expect_error(&node, FI_ENOSPC, buf);
		OK(fi_writemsg(node.ep,
			       &(struct fi_msg_rma){ &(struct iovec){ buf, size }, NULL, 1, 0,
						     &(struct fi_rma_iov){ 600 * MIB, size, 1 }, 1,
						     buf },
			       FI_DELIVERY_COMPLETE));
		node_expect_error(&node, FI_ENOSPC, buf);
		OK(fi_fetch_atomic(node.ep, buf, 1, NULL, buf + 8, NULL, 0, 700 * MIB, 1, FI_UINT64,
				   FI_SUM, buf));
		node_expect_error(&node, FI_ENOSPC, buf);
		OK(fi_writemsg(node.ep, &write, FI_DELIVERY_COMPLETE));
		node_await(&node, 1);
	}
	team_meet(&node);
	if (mr)
		OK(fi_close(&mr->fid));
	team_end(&node);
}

TEST(a_sparse_window_stays_sparse_and_a_lack_of_room_is_an_error)
{
	touch_sparse_region(WINDOWS);
}

TEST(a_sparse_region_that_its_target_serves_does_not_kill_it)
{
	touch_sparse_region(PLAIN);
}

enum { MANY = 5000, EACH = 64 };

static void register_many(struct node *node)
{
	char *mem = test_map_file("many", (size_t)MANY * EACH);

	for (uint64_t key = 0; key < MANY; key++) {
		memcpy(mem + key * EACH, &key, sizeof(key));
		node_register(node, mem + key * EACH, EACH, BOTH, key);
	}
}

/* An atomic, as no kernel copy can stand in for that. The variable stands in for the promise. */
TEST(thousands_of_windows_need_no_progress_at_their_target)
{
	struct node node;

	ALLOW_THREAD(false);
	setenv("FI_SHM_DIRECT_WINDOWS", " Yes", 1);
	const pid_t target = node_spawn(SETUP(.name = "target"), register_many);

	node_open(&node, PLAIN);
	node.peer = node_insert(&node, "target");
	for (uint64_t i = 0; i < 2 * (uint64_t)MANY; i++)
		EQUAL(node_increment(&node, i % MANY), i % MANY + i / MANY);
	test_kill(target);
	OK(unlink(test_path("many")));
	node_close(&node);
}

/* The limit is what a file in the test's own mount namespace says. */
TEST(windows_keep_to_a_share_of_the_mappings_that_a_process_may_have)
{
	struct node node;
	uint64_t word;

	test_mount("size=256m");
	memcpy(test_map_file("limit", 4), "400\n", 4);
	OK(mount(test_path("limit"), "/proc/sys/vm/max_map_count", NULL, MS_BIND, NULL));
	ALLOW_THREAD(false);
	PIN_COPY_MODE("auto");
	setenv("FI_SHM_DIRECT_WINDOWS", "yes", 1);
	const pid_t target = node_spawn(SETUP(.name = "target"), register_many);

	node_open(&node, PLAIN);
	node.peer = node_insert(&node, "target");
	const size_t before = test_count_mappings();

	for (uint64_t key = 0; key < MANY; key++) {
		node_access(&node, READ, &word, sizeof(word), key);
		node_expect_success(&node, &word);
		EQUAL(word, key);
	}
	CHECK(test_count_mappings() >= before + 50 && test_count_mappings() <= before + 150);
	test_kill(target);
	node_close(&node);
}
