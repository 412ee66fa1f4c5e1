/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Programs that know only the owner that TEST_OWNER names. cases.sh runs them under each. */
#include "../fault/episode.h"
#include "util/abi.h"

#include <sys/mman.h>

#define VERY_LONG (64 * MIB)

static void start_pair(struct node *node)
{
	CHECK(test_owner());
	team_start(node, 2, PLAIN);
}

TEST(messages_of_each_size_arrive_before_or_after_their_receives)
{
	char *buf = test_buffer(LARGEST_SIZE);
	struct node node;

	start_pair(&node);
	for_each_size (size) {
		if (node.rank)
			OK(fi_trecv(node.ep, buf, size, NULL, node.peer, 1, 0, buf));
		team_meet(&node);
		for (uint64_t tag = 1; !node.rank && tag <= 2; tag++)
			node_send(&node, node.peer, size, tag);
		if (!node.rank)
			continue;
		node_expect_success(&node, buf);
		CHECK(test_holds(buf, size, 1));
		node_progress(&node, 3);
		node_receive(&node, node.peer, size, 2);
	}
	team_end(&node);
}

TEST(a_receive_may_be_too_short_or_in_pieces)
{
	char *buf = test_buffer(300);
	const struct iovec pieces[] = { { buf, 7 }, { buf + 7, 93 } };
	struct node node;

	start_pair(&node);
	if (node.rank) {
		OK(fi_trecvv(node.ep, pieces, NULL, 2, node.peer, 1, 0, buf));
		OK(fi_trecv(node.ep, buf + 100, 60, NULL, node.peer, 2, 0, &node));
	}
	team_meet(NULL);
	for (uint64_t tag = 1; !node.rank && tag <= 2; tag++)
		node_send(&node, node.peer, 100, tag);
	if (node.rank) {
		node_expect_success(&node, buf);
		EQUAL(cq_next(node.cq).olen, 40);
		CHECK(test_holds(buf, 100, 1) && test_holds(buf + 100, 60, 2));
		CHECK(test_all(buf + 160, 140, 0));
	}
	team_end(&node);
}

/* Leaves rank 1 in the middle of a message, with another unexpected, and their sender idle. */
static void start_a_long_receive(struct node *node)
{
	char *buf = test_buffer(VERY_LONG);

	PIN_COPY_MODE("cache");
	start_pair(node);
	if (node->rank)
		OK(fi_trecv(node->ep, buf, VERY_LONG, NULL, node->peer, 1, 0, node));
	else
		node_send(node, node->peer, 8, 2);
	if (!node->rank)
		POST(node, fi_tsend(node->ep, buf, VERY_LONG, NULL, node->peer, 1, node));
	team_meet(NULL);
	if (node->rank)
		node_progress(node, 20);
	team_meet(NULL);
}

TEST(an_endpoint_closes_with_a_receive_under_way)
{
	struct node node;

	start_a_long_receive(&node);
	if (!node.rank)
		node_expect_error(&node, FI_ECONNRESET, &node);
	node_close(&node);
	team_end(NULL);
}

TEST(a_send_to_a_peer_that_dies_fails)
{
	struct node node;

	start_a_long_receive(&node);
	if (node.rank)
		team_wait_to_die(NULL);
	team_kill(1);

	const uint64_t start = os_now();

	node_expect_error(&node, FI_ECONNRESET, &node);
	CHECK(os_now() - start < PROMISE);
	team_end(&node);
}

TEST(a_dma_buf_is_registered_whether_or_not_it_is_mapped)
{
	const int fd = memfd_create("dma-buf", MFD_CLOEXEC);
	void *bases[] = { test_buffer(8 * KIB), NULL };
	struct node node;

	node_open(&node, PLAIN);
	for (size_t i = 0; i < ARRAY_SIZE(bases); i++) {
		const struct abi_dmabuf dmabuf = { fd, 4 * KIB, 4 * KIB, bases[i] };
		/* The core's structure is longer than that of old headers. */
		const struct fi_mr_attr attrs[2] = { { (const void *)&dmabuf, 1,
						       FI_SEND | FI_RECV } };
		struct fid_mr *mr;

		OK(fi_mr_regattr(node.domain, attrs, ABI_MR_DMABUF, &mr));
		OK(fi_close(&mr->fid));
	}
	node_close(&node);
}

/* Both ask so. The flag has the built-in's offers listed too, which would be opened with us. */
TEST(an_owner_that_wants_device_memory_gets_the_builtin_if_we_lack_it)
{
	struct fi_info *hints;
	struct node node;

	setenv("FI_SHM_HMEM", "no", 1);
	hints = fi_allocinfo();
	hints->caps = FI_TAGGED | FI_HMEM;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_HMEM;
	hints->fabric_attr->prov_name = strdup("shm");
	OK(fi_getinfo(FI_VERSION(1, 19), NULL, NULL, UINT64_C(1) << 60, hints, &node.info));
	CHECK(FI_MAJOR(node.info->fabric_attr->prov_version) < 1000);
	OK(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
	OK(fi_domain(node.fabric, node.info, &node.domain, NULL));
}

TEST(random_traffic_with_kills_leaves_no_wrong_byte)
{
	const unsigned int habits = STOPS | UNMAPS | SPELLS | HURRY;
	const unsigned int accesses = test_owner_has_rma() ? ACCESSES : 0;

	episodes_run(2, DENSE, INJECTS | accesses, habits);
	episodes_run(2, DENSE, KILLS | INJECTS, habits | accesses);
	episodes_run(4, BULKY, KILLS, habits | accesses | INJECTS);
}
