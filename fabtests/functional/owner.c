/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The peer API, under a small owner of our own. It has one receive, or one unexpected message. */
#include "region.h"
#include "util/abi.h"

static struct {
	struct abi_rx_entry entry;
	bool posted;
	bool queued;
	unsigned int freed;
	unsigned int completions;
	unsigned int counted;
	size_t len;
	fi_addr_t source;
} owner;

static ssize_t write_cq(struct abi_peer_cq *cq, void *context, uint64_t flags, size_t len,
			void *buf, uint64_t data, uint64_t tag, fi_addr_t source)
{
	CHECK(context == &owner);
	CHECK((flags & FI_RECV));
	owner.completions++;
	owner.len = len;
	owner.source = source;
	return 0;
}

static void count(struct abi_peer_cntr *cntr)
{
	owner.counted++;
}

static int get(struct abi_peer_srx *srx, struct abi_match *match, struct abi_rx_entry **entry)
{
	owner.entry.addr = match->addr;
	*entry = &owner.entry;
	return owner.posted ? 0 : -FI_ENOENT;
}

static int queue(struct abi_rx_entry *entry)
{
	owner.queued = true;
	return 0;
}

static void each_stranger(struct abi_peer_srx *srx, fi_addr_t (*get_addr)(struct abi_rx_entry *))
{
	if (owner.queued)
		owner.entry.addr = get_addr(&owner.entry);
}

static void free_entry(struct abi_rx_entry *entry)
{
	owner.freed++;
}

static void open_under_owner(struct node *node, struct abi_peer_srx *srx, struct fid_ep **context)
{
	static const struct abi_cq_owner_ops cq_ops = { sizeof(cq_ops), write_cq, NULL };
	static const struct abi_cntr_owner_ops cntr_ops = { sizeof(cntr_ops), count, NULL };
	static struct abi_peer_cq cq = { .ops = &cq_ops };
	static struct abi_peer_cntr cntr = { .ops = &cntr_ops };

	node_prepare(node, SETUP(.caps = FI_PEER | FI_AV_USER_ID));
	OK(fi_close(&node->cq->fid));
	OK(fi_close(&node->cntr->fid));
	OK(fi_cq_open(node->domain, &(struct fi_cq_attr){ .flags = FI_PEER }, &node->cq,
		      &(struct abi_peer_context){ 16, &cq }));
	OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ .flags = FI_PEER }, &node->cntr,
			&(struct abi_peer_context){ 16, &cntr }));
	OK(fi_srx_context(node->domain, &(struct fi_rx_attr){ .op_flags = FI_PEER }, context,
			  &(struct abi_peer_context){ 16, srx }));
	OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	OK(fi_ep_bind(node->ep, &node->av->fid, 0));
	OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_ep_bind(node->ep, &node->cntr->fid, FI_RECV));
	OK(fi_ep_bind(node->ep, &(*context)->fid, 0));
	OK(fi_enable(node->ep));
	OK(fi_getname(&node->ep->fid, node->name, &(size_t){ NAME_SIZE }));
}

TEST(an_owner_matches_and_counts_for_us)
{
	static const struct abi_srx_owner_ops ops = {
		sizeof(ops), { get, get }, { queue, queue }, each_stranger, free_entry
	};
	struct abi_peer_srx srx = { .owner_ops = &ops };
	struct iovec iov = { test_buffer(100000), 100000 };
	struct fid_ep *context;
	fi_addr_t id = 4242;
	struct node sender;
	struct node node;

	if (fi_version() < ABI_PEER_SINCE)
		test_skip("the peer API needs libfabric 2.3");
	/* One process plays both parts, so a send must complete without its receiver. */
	PIN_COPY_MODE("cache");
	open_under_owner(&node, &srx, &context);
	node_open(&sender, PLAIN);
	node_send(&sender, node_insert(&sender, node.name), 100000, 1);
	node_progress(&node, 5);
	CHECK(owner.queued);
	CHECK(owner.entry.addr == FI_ADDR_UNSPEC);
	CHECK(owner.entry.msg_size == 100000);
	EQUAL(fi_av_insert(node.av, sender.name, 1, &id, FI_AV_USER_ID, NULL), 1);
	CHECK(id == 0);
	CHECK(owner.entry.addr == 4242);

	owner.entry.iov = &iov;
	owner.entry.count = 1;
	owner.entry.context = &owner;
	OK(srx.peer_ops->start[1](&owner.entry));
	CHECK(owner.len == 100000);
	CHECK(owner.source == 4242);
	CHECK(test_holds(iov.iov_base, 100000, 1));
	owner.posted = true;
	node_send(&sender, 0, 10, 2);
	node_progress(&node, 5);
	CHECK(owner.completions == 2);
	CHECK(owner.counted == 2);
	CHECK(owner.freed == 2);
	CHECK(test_holds(iov.iov_base, 10, 2));

	/* In efa's order. */
	OK(fi_close(&context->fid));
	OK(fi_close(&node.ep->fid));
	node.ep = NULL;
	node_close(&node);
	node_close(&sender);
}

TEST(a_dma_buf_is_reached_by_its_address_if_it_has_one)
{
	char *buf = test_buffer(8 * KIB);
	const struct abi_dmabuf dmabufs[] = { { -1, 4 * KIB, 8, buf },
					      { -1, 4 * KIB, 8, NULL },
					      { -1, 0, 8, (void *)(4 * KIB) } };
	struct node node;

	node_open_alone(&node, PLAIN);
	for (size_t i = 0; i < ARRAY_SIZE(dmabufs); i++) {
		struct fid_mr *mr;

		OK(fi_mr_regattr(node.domain,
				 &(struct fi_mr_attr){ (const void *)&dmabufs[i], 1, BOTH, 0, KEY },
				 ABI_MR_DMABUF, &mr));
		POST(&node, fi_write(node.ep, "written", 8, NULL, node.peer, 0, KEY, NULL));
		EQUAL(cq_next(node.cq).err, i ? FI_ENOKEY : 0);
		OK(fi_close(&mr->fid));
	}
	OK(strcmp(buf + 4 * KIB, "written"));
	EQUAL(fi_mr_reg(node.domain, buf, 8, BOTH, 0, KEY, ABI_MR_DMABUF, &(struct fid_mr *){ 0 },
			NULL),
	      -FI_EBADFLAGS);
	node_close(&node);
}

/* It has no thread, so no access of its peers may ever be served to show it the region's file. */
TEST(an_atomic_in_a_window_needs_no_poll_of_an_owner)
{
	static const struct abi_cq_owner_ops cq_ops = { sizeof(cq_ops), write_cq, NULL };
	static struct abi_peer_cq cq = { .ops = &cq_ops };
	uint64_t *word = test_map_file("window", sizeof(*word));
	struct node initiator;
	struct node node;

	node_prepare(&node, WINDOWS);
	OK(fi_close(&node.cq->fid));
	OK(fi_cq_open(node.domain, &(struct fi_cq_attr){ .flags = FI_PEER }, &node.cq,
		      &(struct abi_peer_context){ 16, &cq }));
	struct fid_mr *mr = node_register(&node, word, sizeof(*word), BOTH, KEY);

	node.ep = node_add_endpoint(&node, WINDOWS, node.name);
	node_open(&initiator, WINDOWS);
	initiator.peer = node_insert(&initiator, node.name);
	EQUAL(node_increment(&initiator, KEY), 0);
	EQUAL(*word, 1);
	OK(fi_close(&mr->fid));
	node_close(&node);
	node_close(&initiator);
	OK(unlink(test_path("window")));
}
