/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Wrong calls get an error. */
#include "region.h"
#include "util/abi.h"

TEST(misuse_gets_an_error)
{
	const struct iovec five[5] = { 0 };
	struct fid_mr *mrs[2];
	struct fid_ep *raw;
	struct node node;

	node_open_alone(&node, SETUP(.name = "taken"));
	OK(fi_endpoint(node.domain, node.info, &raw, NULL));
	EQUAL(fi_inject(raw, NULL, 0, 0), -FI_EOPBADSTATE);
	EQUAL(fi_enable(raw), -FI_ENOAV);
	OK(fi_ep_bind(raw, &node.av->fid, 0));
	EQUAL(fi_enable(raw), -FI_ENOCQ);
	OK(fi_ep_bind(raw, &node.cq->fid, FI_RECV));
	OK(fi_setname(&raw->fid, unconst("other://taken"), 14));
	EQUAL(fi_enable(raw), -FI_EADDRINUSE);
	OK(fi_close(&raw->fid));
	EQUAL(fi_inject(node.ep, test_buffer(4097), 4097, 0), -FI_EMSGSIZE);
	EQUAL(fi_send(node.ep, NULL, 1, NULL, 0, NULL), -FI_EINVAL);
	EQUAL(fi_sendv(node.ep, five, NULL, 5, 0, NULL), -FI_EINVAL);
	EQUAL(fi_sendmsg(node.ep, NULL, 0), -FI_EINVAL);
	EQUAL(fi_recv(node.ep, NULL, 0, NULL, 99, NULL), -FI_EINVAL);
	OK(fi_mr_reg(node.domain, &node, 1, FI_REMOTE_READ, 0, 1, 0, &mrs[0], NULL));
	EQUAL(fi_mr_reg(node.domain, &node, 1, FI_REMOTE_READ, 0, 1, 0, &mrs[1], NULL), -FI_ENOKEY);
	OK(fi_close(&mrs[0]->fid));
	EQUAL(fi_close(&node.cq->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.av->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.domain->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.fabric->fid), -FI_EBUSY);
	node_close(&node);
}

TEST(what_is_foreign_or_a_second_of_its_kind_does_not_bind)
{
	struct node foreign;
	struct fid_ep *ep;
	struct fid_eq *eq;
	struct node node;

	node_prepare(&node, PLAIN);
	node_prepare(&foreign, PLAIN);
	EQUAL(fi_domain2(node.fabric, node.info, &(struct fid_domain *){ 0 }, FI_SEND, NULL),
	      -FI_EBADFLAGS);
	EQUAL(fi_endpoint2(node.domain, node.info, &ep, FI_SEND, NULL), -FI_EBADFLAGS);
	OK(fi_endpoint(node.domain, node.info, &ep, NULL));
	EQUAL(fi_ep_bind(ep, &foreign.av->fid, 0), -FI_EDOMAIN);
	EQUAL(fi_ep_bind(ep, &foreign.cq->fid, FI_RECV), -FI_EDOMAIN);
	EQUAL(fi_ep_bind(ep, &foreign.cntr->fid, FI_RECV), -FI_EDOMAIN);
	OK(fi_ep_bind(ep, &node.cq->fid, FI_RECV));
	EQUAL(fi_ep_bind(ep, &node.cq->fid, FI_RECV), -FI_EINVAL);
	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	OK(fi_domain_bind(node.domain, &eq->fid, 0));
	EQUAL(fi_domain_bind(node.domain, &eq->fid, FI_REG_MR), -FI_EINVAL);
	OK(fi_close(&ep->fid));
	OK(fi_close(&eq->fid));
	node_close(&foreign);
	node_close(&node);
}

static void expect_too_long(const struct node *node, char *buf, size_t len)
{
	const struct iovec iov = { buf, len };
	const fi_addr_t to = node->peer;
	struct fid_ep *ep = node->ep;

	EQUAL(fi_inject(ep, buf, len, to), -FI_EMSGSIZE);
	EQUAL(fi_injectdata(ep, buf, len, 1, to), -FI_EMSGSIZE);
	EQUAL(fi_tinject(ep, buf, len, to, 1), -FI_EMSGSIZE);
	EQUAL(fi_tinjectdata(ep, buf, len, 1, to, 1), -FI_EMSGSIZE);
	EQUAL(fi_sendmsg(ep, &(struct fi_msg){ &iov, NULL, 1, to }, FI_INJECT), -FI_EMSGSIZE);
	EQUAL(fi_tsendmsg(ep, &(struct fi_msg_tagged){ &iov, NULL, 1, to }, FI_INJECT),
	      -FI_EMSGSIZE);
	EQUAL(fi_inject_write(ep, buf, len, to, 0, KEY), -FI_EMSGSIZE);
	EQUAL(fi_inject_writedata(ep, buf, len, 1, to, 0, KEY), -FI_EMSGSIZE);
	EQUAL(fi_inject_atomic(ep, buf, len, to, 0, KEY, FI_UINT8, FI_SUM), -FI_EMSGSIZE);
}

/* The message gets the lane an extent, in which records may be longer. */
TEST(too_long_an_inject_is_refused_on_a_quiet_lane_and_on_a_busy_one)
{
	char *buf = test_buffer(MIB);
	struct fid_mr *mr;
	struct node node;

	PIN_COPY_MODE("cache");
	node_open_alone(&node, PLAIN);
	mr = node_register(&node, buf, MIB, BOTH, KEY);
	for (int busy = 0; busy < 2; busy++) {
		expect_too_long(&node, buf, node.info->tx_attr->inject_size + 1);
		expect_too_long(&node, buf, 3 * node.info->tx_attr->inject_size);
		node_send(&node, node.peer, 128 * KIB, 1);
		node_receive(&node, node.peer, 128 * KIB, 1);
	}
	OK(fi_close(&mr->fid));
	node_close(&node);
}

typedef int xpu_call(void *object, uint64_t flags, void *result);

TEST(the_calls_for_xpus_of_later_headers_are_refused)
{
	char name[NAME_SIZE];
	struct node scalable;
	struct node node;

	node_open_alone(&node, PLAIN);
	node_open_scalable(&scalable, NULL, 2);

	const struct abi_av_ops *av_ops = (void *)node.av->ops;
	xpu_call *const calls[] = {
		((struct abi_domain_ops *)node.domain->ops)->xpu_ctx,
		((struct abi_ep_ops *)node.ep->ops)->export_xpu,
		((struct abi_ep_ops *)scalable.ep->ops)->export_xpu,
		((struct abi_cq_ops *)node.cq->ops)->export_xpu,
		((struct abi_cntr_ops *)node.cntr->ops)->export_xpu,
	};

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		EQUAL(calls[i](NULL, 0, NULL), -FI_ENOSYS);
	EQUAL(av_ops->lookup2(node.av, 0, name, &(size_t){ NAME_SIZE }, 0, &node), -FI_ENOSYS);
	OK(av_ops->lookup2(node.av, 0, name, &(size_t){ NAME_SIZE }, 0, NULL));
	OK(strcmp(name, node.name));
	node_close(&scalable);
	node_close(&node);
}
