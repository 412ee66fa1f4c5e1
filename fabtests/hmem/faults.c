/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Device memory that is refused, fails, is freed, or whose owner dies; and CUDA's handles. */
#include "memory.h"

static int try_register(const struct node *node, enum fi_hmem_iface iface, void *start, size_t len,
			uint64_t flags)
{
	const struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ start, len },
					 .iov_count = 1,
					 .access = FI_SEND,
					 .iface = iface };
	struct fid_mr *mr;
	const int err = fi_mr_regattr(node->domain, &attr, flags, &mr);

	return err ? err : fi_close(&mr->fid);
}

TEST(a_device_that_we_cannot_reach_is_refused_by_name)
{
	struct node node;

	test_capture_log();
	memory_choose(STAND_IN);
	node_open(&node, PLAIN);
	EQUAL(try_register(&node, FI_HMEM_CUDA, &node, 1, 0), -FI_ENOSYS);
	node_close(&node);
	node_open(&node, HMEM());
	EQUAL(try_register(&node, FI_HMEM_ROCR, &node, 1, 0), -FI_ENOSYS);
	CHECK(test_logged("FI_HMEM_ROCR"));
	EQUAL(fi_set_ops(&node.domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0,
			 &(struct fi_hmem_override_ops){ 0 }, NULL),
	      -FI_EINVAL);
	node_close(&node);
}

TEST(cuda_is_off_unless_it_is_turned_on)
{
	struct node node;

	test_capture_log();
	memory_choose(STAND_IN);
	unsetenv("FI_SHM_CUDA");
	node_open(&node, HMEM());
	EQUAL(try_register(&node, FI_HMEM_CUDA, &node, 1, 0), -FI_ENOSYS);
	CHECK(test_logged("FI_SHM_CUDA=yes"));
	node_close(&node);
}

TEST(a_copy_that_fails_fails_its_operation_and_no_other)
{
	struct node node;

	memory_choose(OVERRIDES);
	team_start(&node, 2, HMEM());
	const struct memory memory = memory_new(&node, DEVICE, MIB, 1);

	for (size_t size = 64; size <= MIB; size *= 128) {
		for (int failing = 0; failing < 2; failing++) {
			const bool is_short = size == 64;

			memory_copies_until_failure = node.rank == failing ? size == MIB : -1;
			/* A short message that cannot be read is not sent at all. */
			if (!node.rank || failing || !is_short)
				memory_transfer(&node, &memory, size,
						node.rank || !failing ? FI_EIO : 0);
			for (int reads = 0; reads < 2; reads++) {
				team_meet(&node);
				memory_copies_until_failure =
					node.rank == failing ? size == MIB : -1;
				team_meet(&node);
				if (node.rank)
					continue;
				POST(&node, reads ? fi_read(node.ep, memory.start, size,
							    memory.desc, 1, 0, 1, &node) :
						    fi_write(node.ep, memory.start, size,
							     memory.desc, 1, 0, 1, &node));
				node_expect_error(&node, FI_EIO, &node);
			}
			team_meet(&node);
			memory_fill(&memory, 0, size, (uint64_t)node.rank);
			memory_transfer(&node, &memory, size, 0);
			CHECK(memory_holds(&memory, 0, size, 0));
		}
	}
	memory_free(&memory);
	team_end(&node);
}

CUDA_TEST(memory_that_is_too_short_or_freed_gets_an_error)
{
	struct node node;

	node_open_alone(&node, HMEM());
	const struct memory memory = memory_new(&node, DEVICE, 2 * MIB, 0);

	EQUAL(try_register(&node, FI_HMEM_CUDA, memory.start, 4 * MIB, 0), -FI_EINVAL);
	memory_take_away(&memory);
	OK(fi_send(node.ep, memory.start, 8, memory.desc, node.peer, &node));
	node_expect_error(&node, FI_EIO, &node);
	OK(fi_close(&memory.mr->fid));
	node_close(&node);
}

CUDA_TEST(memory_that_cuda_does_not_know_must_be_the_hosts)
{
	struct node node;

	test_capture_log();
	node_open(&node, HMEM());
	const struct memory memory = memory_new(&node, DEVICE, MIB, 0);

	OK(try_register(&node, FI_HMEM_CUDA, memory.start, MIB, FI_HMEM_DEVICE_ONLY));
	memory_free(&memory);
	EQUAL(try_register(&node, FI_HMEM_CUDA, memory.start, MIB, FI_HMEM_DEVICE_ONLY),
	      -FI_EINVAL);
	CHECK(test_logged("knows no device memory"));
	EQUAL(try_register(&node, FI_HMEM_CUDA, memory.start, MIB, 0), -FI_EINVAL);
	EQUAL(try_register(&node, FI_HMEM_CUDA, &node, sizeof(node), FI_HMEM_DEVICE_ONLY),
	      -FI_EINVAL);
	OK(try_register(&node, FI_HMEM_CUDA, &node, sizeof(node), 0));
	node_close(&node);
}

static void expect_handles(size_t opens, size_t copies)
{
	if (memory_kind != STAND_IN)
		return;
	EQUAL(STAND_IN_COUNT(opens), opens);
	EQUAL(STAND_IN_COUNT(device_copies), copies);
}

CUDA_TEST(a_handle_is_opened_once_and_again_when_its_address_is_reused)
{
	struct node node;

	team_start(&node, 2, HMEM());
	for (size_t turn = 1; turn <= 3; turn++) {
		const struct memory memory = memory_new(&node, DEVICE, 8 * MIB, 0);

		for (uint64_t i = 0; i < 4; i++) {
			memory_fill(&memory, 0, 4 * MIB, node.rank ? 0 : 10 * turn + i);
			memory_transfer(&node, &memory, 4 * MIB, 0);
			CHECK(memory_holds(&memory, 0, 4 * MIB, 10 * turn + i));
		}
		expect_handles(node.rank ? turn : 0, node.rank ? 4 * turn : 0);
		memory_free(&memory);
	}
	/* The peer's memory is not kept from being freed. */
	for (int tries = 0; memory_kind == STAND_IN && STAND_IN_COUNT(mappings); tries++) {
		CHECK(tries < 50);
		node_progress(&node, 100);
	}
	team_end(&node);
	CHECK(memory_kind != STAND_IN || !STAND_IN_COUNT(streams));
}

/* Rank 1 has a second endpoint, in the same domain or in one of its own. */
static void reuse_an_address_that_two_endpoints_have_mapped(bool apart)
{
	char *name = test_shared(NAME_SIZE);
	struct node node;
	struct node second;

	team_start(&node, 2, HMEM());
	second = node;
	if (node.rank && apart)
		node_prepare(&second, HMEM());
	if (node.rank) {
		second.rank = 1;
		second.ep = node_add_endpoint(&second, PLAIN, name);
	}
	team_meet(&node);
	const fi_addr_t to = node.rank ? 0 : node_insert(&node, name);
	struct memory memory = memory_new(&node, DEVICE, MIB, 0);
	const struct memory other = memory_new(&second, DEVICE, MIB, 0);

	memory_transfer(&node, &memory, MIB, 0);
	POST(&second,
	     node.rank ? fi_recv(second.ep, other.start, MIB, other.desc, FI_ADDR_UNSPEC, NULL) :
			 fi_send(node.ep, memory.start, MIB, memory.desc, to, NULL));
	node_await(&second, 1);
	expect_handles(node.rank ? 1U + apart : 0, node.rank ? 2 : 0);
	memory_free(&memory);
	memory = memory_new(&node, DEVICE, MIB, 0);
	memory_fill(&memory, 0, MIB, (uint64_t)node.rank);
	memory_transfer(&node, &memory, MIB, 0);
	CHECK(memory_holds(&memory, 0, MIB, 0));
	expect_handles(node.rank ? 2U + apart : 0, node.rank ? 3 : 0);
	memory_free(&memory);
	memory_free(&other);
	if (node.rank && apart)
		node_close(&second);
	else if (node.rank)
		OK(fi_close(&second.ep->fid));
	team_end(&node);
}

CUDA_TEST(endpoints_share_a_mapping_and_its_end)
{
	reuse_an_address_that_two_endpoints_have_mapped(false);
}

CUDA_TEST(another_domains_old_mapping_is_not_in_the_way)
{
	reuse_an_address_that_two_endpoints_have_mapped(true);
}

TEST(an_endpoint_that_closes_leaves_the_mapping_that_another_copies_with)
{
	char *name = test_shared(NAME_SIZE);
	struct node node;

	memory_choose(STAND_IN);
	_Atomic bool *stalls = stand_in_variable("stand_in_stalls");

	team_start(&node, 2, HMEM());
	struct fid_ep *second = node.rank ? node_add_endpoint(&node, PLAIN, name) : NULL;
	const struct memory memory = memory_new(&node, DEVICE, MIB, 0);

	memory_fill(&memory, 0, MIB, (uint64_t)node.rank);
	team_meet(&node);
	const fi_addr_t to = node.rank ? FI_ADDR_UNSPEC : node_insert(&node, name);

	POST(&node, node.rank ? fi_recv(second, memory.start, MIB, memory.desc, to, NULL) :
				fi_send(node.ep, memory.start, MIB, memory.desc, to, NULL));
	node_await(&node, 1);
	if (node.rank) {
		*stalls = true;
		OK(fi_recv(node.ep, memory.start, MIB, memory.desc, 0, NULL));
		EVENTUALLY((fi_cq_read(node.cq, NULL, 0), STAND_IN_COUNT(device_copies) == 2));
		OK(fi_close(&second->fid));
		EQUAL(STAND_IN_COUNT(mappings), 1);
		*stalls = false;
	} else {
		POST(&node, fi_send(node.ep, memory.start, MIB, memory.desc, 1, NULL));
	}
	node_await(&node, 1);
	CHECK(memory_holds(&memory, 0, MIB, 0));
	memory_free(&memory);
	team_end(&node);
}

TEST(a_mapping_that_failed_is_tried_again_later_though_its_buffer_stays_in_use)
{
	_Atomic bool *is_mapped = test_shared(sizeof(*is_mapped));
	struct node node;

	memory_choose(STAND_IN);
	_Atomic bool *refuses = stand_in_variable("stand_in_refuses_handles");

	team_start(&node, 2, HMEM());
	const struct memory memory = memory_new(&node, DEVICE, MIB, 0);

	memory_fill(&memory, 0, MIB, (uint64_t)node.rank);
	*refuses = true;
	for (int i = 0; i < 3; i++)
		memory_transfer(&node, &memory, MIB, 0);
	CHECK(memory_holds(&memory, 0, MIB, 0));
	EQUAL(STAND_IN_COUNT(refusals), node.rank);
	*refuses = false;
	for (int tries = 0; !*is_mapped; tries++) {
		CHECK(tries < 100);
		node_progress(&node, 100);
		memory_transfer(&node, &memory, MIB, 0);
		if (STAND_IN_COUNT(device_copies))
			*is_mapped = true;
		team_meet(&node);
	}
	memory_free(&memory);
	team_end(&node);
}

CUDA_TEST(a_message_of_8_kib_takes_its_handle_in_a_lane_with_an_extent)
{
	struct node node;

	team_start(&node, 2, HMEM());
	const struct memory memory = memory_new(&node, DEVICE, 8 * KIB, 0);

	(node.rank ? node_receive : node_send)(&node, node.peer, 32 * KIB, 1);
	memory_fill(&memory, 0, 8 * KIB, (uint64_t)node.rank);
	memory_transfer(&node, &memory, 8 * KIB, 0);
	CHECK(memory_holds(&memory, 0, 8 * KIB, 0));
	expect_handles((size_t)node.rank, (size_t)node.rank);
	memory_free(&memory);
	team_end(&node);
}

CUDA_TEST(without_p2p_no_handle_is_opened)
{
	int p2p = FI_HMEM_P2P_REQUIRED;
	struct node node;

	const int rank = team_fork(2);

	node_prepare(&node, HMEM());
	node.rank = rank;
	OK(fi_endpoint(node.domain, node.info, &node.ep, NULL));
	EQUAL(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &p2p, sizeof(p2p)),
	      -FI_EOPNOTSUPP);
	p2p = rank ? FI_HMEM_P2P_PREFERRED : FI_HMEM_P2P_DISABLED;
	OK(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &p2p, sizeof(p2p)));
	OK(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &p2p,
		     &(size_t){ sizeof(p2p) }));
	EQUAL(p2p, rank ? FI_HMEM_P2P_PREFERRED : FI_HMEM_P2P_DISABLED);
	OK(fi_setname(&node.ep->fid, unconst(rank ? "1" : "0"), 2));
	OK(fi_ep_bind(node.ep, &node.av->fid, 0));
	OK(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(node.ep));
	node_insert(&node, "0");
	node_insert(&node, "1");
	const struct memory memory = memory_new(&node, DEVICE, MIB, 0);

	memory_fill(&memory, 0, MIB, (uint64_t)rank);
	memory_transfer(&node, &memory, MIB, 0);
	CHECK(memory_holds(&memory, 0, MIB, 0));
	expect_handles(0, 0);
	memory_free(&memory);
	team_end(&node);
}

/* With the stand-in, the device is in the middle of the copy for certain. */
DEVICE_TEST(a_peer_dies_in_the_middle_of_copies)
{
	const size_t size = 32 * MIB;
	_Atomic bool *stalls = memory_kind == STAND_IN ? stand_in_variable("stand_in_stalls") :
							 test_shared(sizeof(*stalls));
	struct node node;

	team_start(&node, 3, HMEM());
	const struct memory memory = memory_new(&node, DEVICE, size, 1);

	memory_fill(&memory, 0, size, (uint64_t)node.rank);
	team_meet(&node);
	for (int i = 0; node.rank == 1 && i < 500; i++)
		POST(&node, fi_send(node.ep, memory.start, size, memory.desc, 0, NULL));
	team_meet(&node);
	if (node.rank == 1)
		team_wait_to_die(&node);
	if (!node.rank) {
		OK(fi_recv(node.ep, memory.start, size, memory.desc, 1, NULL));
		node_await(&node, 1);
		*stalls = true;
		for (int i = 0; i < 499; i++)
			OK(fi_recv(node.ep, memory.start, size, memory.desc, 1, NULL));
		OK(fi_write(node.ep, memory.start, size, memory.desc, 1, 0, 1, NULL));
		for (int i = 0; i < 3; i++)
			fi_cq_read(node.cq, NULL, 0);
		team_kill(1);
		node_progress(&node, memory_kind == STAND_IN ? 500 : 0);
		*stalls = false;
		size_t failures = 0;

		for (int i = 0; i < 500; i++) {
			const int err = cq_next(node.cq).err;

			CHECK(err == FI_ECONNRESET || (!err && memory_kind != STAND_IN));
			failures += !!err;
		}
		CHECK(failures);
		OK(fi_read(node.ep, memory.start, size, memory.desc, 2, 0, 1, NULL));
		node_await(&node, 1);
		CHECK(memory_holds(&memory, 0, size, 2));
	}
	team_meet(&node);
	memory_free(&memory);
	team_end(&node);
}

TEST(a_region_and_an_endpoint_stay_open_while_a_device_copies)
{
	struct node node;

	memory_choose(STAND_IN);
	_Atomic bool *stalls = stand_in_variable("stand_in_stalls");

	*stalls = !team_start(&node, 2, HMEM());
	const struct memory memory = memory_new(&node, DEVICE, MIB, 1);

	memory_fill(&memory, 0, MIB, (uint64_t)node.rank);
	team_meet(&node);
	if (!node.rank) {
		OK(fi_write(node.ep, memory.start, MIB, memory.desc, 1, 0, 1, NULL));
		node_expect_nothing(&node);
	}
	team_meet(NULL);
	EQUAL(fi_close(node.rank ? &memory.mr->fid : &node.ep->fid), -FI_EBUSY);
	team_meet(NULL);
	*stalls = false;
	if (!node.rank) {
		OK(fi_close(&node.ep->fid));
		node.ep = NULL;
	}
	team_meet(NULL);
	memory_free(&memory);
	team_end(&node);
}
