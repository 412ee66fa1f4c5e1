/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* CQs and counters. */
#include "node.h"

#include <pthread.h>

TEST(every_cq_format_holds_more_than_its_size)
{
	static const size_t sizes[] = { 8, 8, 24, 40, 48 };
	struct node node;

	for (size_t format = 0; format < ARRAY_SIZE(sizes); format++) {
		static char entries[1001 * 48];

		node_prepare(&node, PLAIN);
		OK(fi_close(&node.cq->fid));
		OK(fi_cq_open(
			node.domain,
			&(struct fi_cq_attr){ .size = 2, .format = (enum fi_cq_format)format },
			&node.cq, NULL));
		node.ep = node_add_endpoint(&node, PLAIN, node.name);
		node.peer = node_insert(&node, node.name);
		for (size_t i = 0; i < 1000; i++)
			POST(&node, fi_send(node.ep, NULL, 0, NULL, node.peer, entries + i));
		memset(entries, 0xee, sizeof(entries));
		EQUAL(fi_cq_read(node.cq, entries, 1001), 1000);
		for (size_t i = 0; i < 1000; i++)
			OK(memcmp(entries + i * sizes[format], &(char *){ entries + i },
				  sizeof(char *)));
		CHECK(test_all(entries + 1000 * sizes[format], 48, 0xee));
		node_close(&node);
	}
}

static void *signal_soon(void *cq)
{
	test_sleep(50);
	OK(fi_cq_signal(cq));
	return NULL;
}

TEST(counters_and_signals)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_cq_tagged_entry entry;
	struct fid_cntr *cntr;
	struct node node;
	pthread_t thread;

	node_open_alone(&node,
			SETUP(.counted = FI_SEND | FI_RECV, .cq_flags = FI_SELECTIVE_COMPLETION));
	OK(fi_cntr_open(node.domain, &attr, &cntr, NULL));
	EQUAL(attr.wait_obj, FI_WAIT_YIELD);
	OK(fi_cntr_set(cntr, 5));
	OK(fi_cntr_add(cntr, 2));
	OK(fi_cntr_seterr(cntr, 3));
	OK(fi_cntr_adderr(cntr, 1));
	EQUAL(fi_cntr_read(cntr), 7);
	EQUAL(fi_cntr_readerr(cntr), 4);
	EQUAL(fi_cntr_wait(cntr, 8, 10), -FI_ETIMEDOUT);
	OK(fi_close(&cntr->fid));
	attr.wait_obj = FI_WAIT_MUTEX_COND;
	EQUAL(fi_cntr_open(node.domain, &attr, &cntr, NULL), -FI_ENOSYS);

	OK(fi_recv(node.ep, &entry, 1, NULL, node.peer, NULL));
	OK(fi_send(node.ep, "x", 1, NULL, node.peer, NULL));
	OK(fi_cntr_wait(node.cntr, 2, 5000));
	OK(pthread_create(&thread, NULL, signal_soon, node.cq));
	EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	OK(pthread_join(thread, NULL));

	OK(fi_recv(node.ep, &entry, 1, NULL, node.peer, NULL));
	OK(fi_inject(node.ep, "xy", 2, node.peer));
	EQUAL(fi_cntr_wait(node.cntr, 4, 5000), -FI_EAVAIL);
	EQUAL(cq_next(node.cq).err, FI_ETRUNC);
	node_close(&node);
}

TEST(a_counter_and_a_transmit_context_can_be_bound_after_enabling)
{
	struct fid_stx *stx;
	struct node node;

	node_open_alone(&node, PLAIN);
	OK(fi_stx_context(node.domain, NULL, &stx, NULL));
	OK(fi_ep_bind(node.ep, &stx->fid, 0));
	OK(fi_ep_bind(node.ep, &node.cntr->fid, FI_SEND | FI_RECV));
	EQUAL(fi_ep_bind(node.ep, &node.cq->fid, FI_RECV), -FI_EOPBADSTATE);
	OK(fi_recv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	OK(fi_inject(node.ep, "", 0, node.peer));
	OK(fi_cntr_wait(node.cntr, 2, PROMISE / MILLISECOND));
	node_await(&node, 1);
	OK(fi_close(&node.ep->fid));
	OK(fi_close(&stx->fid));
	node.ep = NULL;
	node_close(&node);
}

TEST(queues_put_their_errors_into_words)
{
	struct fid_eq *eq;
	struct node node;
	char text[8];

	node_prepare(&node, PLAIN);
	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	OK(strcmp(fi_cq_strerror(node.cq, FI_ETRUNC, NULL, NULL, 0), fi_strerror(FI_ETRUNC)));
	CHECK(fi_eq_strerror(eq, FI_ECONNREFUSED, NULL, text, sizeof(text)) == text);
	EQUAL(strlen(text), sizeof(text) - 1);
	OK(strncmp(text, fi_strerror(FI_ECONNREFUSED), sizeof(text) - 1));
	OK(fi_close(&eq->fid));
	node_close(&node);
}
