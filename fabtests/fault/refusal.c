/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The kernel refuses a copy that it has begun. The operation still happens, and happens once. */
#include "region.h"

#include <sys/syscall.h>

#define SIZE (8 * MIB)
#define SECRET_SIZE (64 * KIB)

#define KERNEL_TEST(name)                                                  \
	static void name(void);                                            \
	TEST_VARIANT(name, _of_a_shared_copy, PIN_COPY_MODE("kernel"))     \
	TEST_VARIANT(name, _of_a_lone_copy, PIN_COPY_MODE("kernel-alone")) \
	static void name(void)

/* A filter comes when the copy is under way. Secret pages lie in the middle of a buffer. */
enum obstacle { FILTER, SECRET_AT_INITIATOR, SECRET_AT_TARGET };

static void expect_one_report(const struct node *node, enum direction direction)
{
	if (direction == WRITE)
		EQUAL(cq_next(node->cq).data, 5);
	node_receive(node, 0, 0, 1);
	EQUAL(fi_cntr_read(node->cntr), 1);
	OK(fi_cntr_readerr(node->cntr));
}

static void access_despite(enum direction direction, enum obstacle obstacle)
{
	char *buf = test_buffer(SIZE);
	struct fid_mr *mr;
	struct node node;

	/* A filter binds only the thread that sets it. */
	ALLOW_THREAD(obstacle != FILTER);
	/* If there is no secret memory, skip before there is a team. */
	if (obstacle != FILTER)
		test_make_secret(test_buffer(SECRET_SIZE), SECRET_SIZE);
	team_start(&node, 2, SETUP(.caps = FI_RMA_EVENT | FI_FENCE, .counted = BOTH));
	if (obstacle == (node.rank ? SECRET_AT_TARGET : SECRET_AT_INITIATOR))
		test_make_secret(buf + SIZE / 2, SECRET_SIZE);
	if (node.rank == (direction == READ))
		test_fill(buf, SIZE, 1);
	mr = node_register(&node, buf, SIZE, BOTH, KEY);
	team_meet(NULL);
	if (!node.rank) {
		OK(direction == READ ?
			   fi_read(node.ep, buf, SIZE, NULL, TARGET, 0, KEY, buf) :
			   fi_writedata(node.ep, buf, SIZE, NULL, 5, TARGET, 0, KEY, buf));
		fi_cq_read(node.cq, NULL, 0);
	}
	team_meet(NULL);
	if (obstacle == FILTER) {
		fi_cq_read(node.cq, NULL, 0);
		test_forbid(SYS_process_vm_readv);
		test_forbid(SYS_process_vm_writev);
	}
	if (node.rank) {
		expect_one_report(&node, direction);
	} else {
		node_expect_success(&node, buf);
		OK(fi_tsendmsg(node.ep, &(struct fi_msg_tagged){ .addr = TARGET, .tag = 1 },
			       FI_FENCE));
		node_expect_success(&node, NULL);
	}
	CHECK(test_holds(buf, SIZE, 1));
	node_expect_nothing(&node);
	OK(fi_close(&mr->fid));
	team_end(&node);
}

KERNEL_TEST(a_read_outlasts_a_filter_in_the_middle)
{
	access_despite(READ, FILTER);
}

KERNEL_TEST(a_write_outlasts_a_filter_in_the_middle)
{
	access_despite(WRITE, FILTER);
}

KERNEL_TEST(a_read_fills_its_secret_pages_in_the_middle)
{
	access_despite(READ, SECRET_AT_INITIATOR);
}

KERNEL_TEST(a_read_gets_its_targets_secret_pages_in_the_middle)
{
	access_despite(READ, SECRET_AT_TARGET);
}

KERNEL_TEST(a_write_fills_its_targets_secret_pages_in_the_middle)
{
	access_despite(WRITE, SECRET_AT_TARGET);
}

TEST(one_buffer_that_the_kernel_refuses_still_arrives)
{
	char *secret = test_buffer(MIB);
	struct node node;

	test_make_secret(secret, MIB);
	test_fill(secret, MIB, 1);
	if (team_start(&node, 2, PLAIN)) {
		node_receive(&node, 0, MIB, 1);
	} else {
		OK(fi_tsend(node.ep, secret, MIB, NULL, 1, 1, NULL));
		node_await(&node, 1);
	}
	team_end(&node);
}
