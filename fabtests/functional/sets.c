/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Poll sets and wait sets. Their calls are deprecated in later headers, so these use the tables. */
#include "node.h"

#include <poll.h>

#define SENDERS 3

static void open_in_set(struct node *node, struct fid_wait **set, enum fi_wait_obj kind,
			const char *name)
{
	const struct setup *setup = SETUP(.name = name, .counted = FI_RECV);

	node_prepare(node, setup);
	OK(node->fabric->ops->wait_open(node->fabric, &(struct fi_wait_attr){ kind }, set));
	OK(fi_close(&node->cq->fid));
	OK(fi_close(&node->cntr->fid));
	EQUAL(fi_cq_open(node->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_SET }, &node->cq,
			 NULL),
	      -FI_EINVAL);
	OK(fi_cq_open(node->domain,
		      &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED,
					    .wait_obj = FI_WAIT_SET,
					    .wait_set = *set },
		      &node->cq, NULL));
	OK(fi_cntr_open(node->domain,
			&(struct fi_cntr_attr){ .wait_obj = FI_WAIT_SET, .wait_set = *set },
			&node->cntr, NULL));
	node->ep = node_add_endpoint(node, setup, node->name);
}

static pid_t send_later(unsigned int ms)
{
	const pid_t child = test_fork();
	struct node node;

	if (child)
		return child;
	node_open(&node, PLAIN);
	test_sleep(ms);
	node_send(&node, node_insert(&node, "fi_ns://set"), 8, 1);
	node_close(&node);
	exit(EXIT_SUCCESS);
}

static void sleep_on(const struct node *node, struct fid_wait *set, enum fi_wait_obj kind)
{
	struct pollfd descriptor = { .events = POLLIN };
	struct fid *fid = &set->fid;

	if (kind != FI_WAIT_FD) {
		OK(set->ops->wait(set, 10000));
		return;
	}
	OK(fi_control(fid, FI_GETWAIT, &descriptor.fd));
	if (!fi_trywait(node->fabric, &fid, 1))
		EQUAL(poll(&descriptor, 1, 10000), 1);
}

static void run_wait_set(enum fi_wait_obj kind)
{
	struct fi_cq_tagged_entry entry;
	pid_t senders[SENDERS];
	struct fid_wait *set;
	struct node node;
	char buf[8];

	for (unsigned int i = 0; i < SENDERS; i++)
		senders[i] = send_later(100 + 30 * i);
	open_in_set(&node, &set, kind, "fi_ns://set");
	EQUAL(set->ops->wait(set, 5), -FI_ETIMEDOUT);
	for (unsigned int i = 0, wakes = 0; i < SENDERS; i++) {
		OK(fi_trecv(node.ep, buf, sizeof(buf), NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		for (; fi_cq_read(node.cq, &entry, 1) == -FI_EAGAIN; wakes++)
			sleep_on(&node, set, kind);
		CHECK(wakes < 200 && test_holds(buf, sizeof(buf), 1));
	}
	for (unsigned int i = 0; i < SENDERS; i++)
		test_join(senders[i]);
	OK(fi_cntr_add(node.cntr, 1));
	OK(set->ops->wait(set, 0));
	EQUAL(set->ops->wait(set, 0), -FI_ETIMEDOUT);
	EQUAL(fi_close(&set->fid), -FI_EBUSY);
	OK(fi_close(&node.ep->fid));
	OK(fi_close(&node.cq->fid));
	OK(fi_close(&node.cntr->fid));
	OK(fi_close(&set->fid));
	OK(fi_close(&node.av->fid));
	OK(fi_close(&node.domain->fid));
	OK(fi_close(&node.fabric->fid));
	fi_freeinfo(node.info);
}

TEST(a_wait_set_sleeps_for_its_members)
{
	run_wait_set(FI_WAIT_UNSPEC);
}

TEST(a_wait_set_has_one_descriptor_for_its_members)
{
	run_wait_set(FI_WAIT_FD);
}

TEST(a_poll_set_drives_its_members_and_names_those_with_news)
{
	struct fid_poll *set;
	struct node node;
	void *found[2];
	char buf[8];

	node_open_alone(&node, SETUP(.counted = FI_RECV));
	node.cq->fid.context = &node.cq;
	node.cntr->fid.context = &node.cntr;
	OK(node.domain->ops->poll_open(node.domain, &(struct fi_poll_attr){ 0 }, &set));
	EQUAL(set->ops->poll_add(set, &node.av->fid, 0), -FI_EINVAL);
	OK(set->ops->poll_add(set, &node.cq->fid, 0));
	OK(set->ops->poll_add(set, &node.cntr->fid, 0));
	OK(fi_cntr_add(node.cntr, 5));
	EQUAL(set->ops->poll(set, found, 2), 0);
	OK(fi_recv(node.ep, buf, sizeof(buf), NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_inject(node.ep, "1234567", 8, node.peer));
	EQUAL(set->ops->poll(set, found, 1), 1);
	EQUAL(set->ops->poll(set, found + 1, 1), 1);
	CHECK(found[0] == &node.cq && found[1] == &node.cntr);
	EQUAL(set->ops->poll(set, found, 2), 1);
	OK(set->ops->poll_del(set, &node.cq->fid, 0));
	EQUAL(set->ops->poll(set, found, 2), 0);
	OK(fi_close(&set->fid));
	node_close(&node);
}
