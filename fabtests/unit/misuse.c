/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Wrong calls get an error. */
#include "node.h"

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
