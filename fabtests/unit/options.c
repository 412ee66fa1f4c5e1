/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's options and default flags, and aliases, which have their own flags. */
#include "node.h"

static int get_option(const struct node *node, int name, size_t *value, size_t len)
{
	return fi_getopt(&node->ep->fid, FI_OPT_ENDPOINT, name, value, &len);
}

TEST(options_are_read_set_and_refused)
{
	struct node node;
	size_t value;

	node_open(&node, PLAIN);
	OK(get_option(&node, FI_OPT_CM_DATA_SIZE, &value, sizeof(value)));
	EQUAL(value, 256);
	OK(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){ 100 },
		     sizeof(size_t)));
	OK(get_option(&node, FI_OPT_MIN_MULTI_RECV, &value, sizeof(value)));
	EQUAL(value, 100);
	EQUAL(get_option(&node, FI_OPT_MIN_MULTI_RECV, &value, 1), -FI_ETOOSMALL);
	EQUAL(get_option(&node, FI_OPT_BUFFERED_MIN, &value, sizeof(value)), -FI_ENOPROTOOPT);
	node_close(&node);
}

static uint64_t flags_of(struct fid_ep *ep, uint64_t direction)
{
	OK(fi_control(&ep->fid, FI_GETOPSFLAG, &direction));
	return direction;
}

TEST(an_alias_shares_its_endpoint_but_not_its_flags)
{
	struct fid_ep *alias = NULL;
	struct node node;
	char bytes[2];

	node_open_alone(&node, SETUP(.cq_flags = FI_SELECTIVE_COMPLETION));
	EQUAL(fi_ep_alias(node.ep, &alias, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
	OK(fi_ep_alias(node.ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	EQUAL(flags_of(alias, FI_TRANSMIT), FI_COMPLETION);
	EQUAL(flags_of(node.ep, FI_TRANSMIT), 0);
	OK(fi_send(node.ep, "a", 1, NULL, node.peer, node.ep));
	OK(fi_send(alias, "b", 1, NULL, node.peer, alias));
	node_expect_success(&node, alias);

	OK(fi_control(&alias->fid, FI_SETOPSFLAG, &(uint64_t){ FI_RECV | FI_COMPLETION }));
	EQUAL(flags_of(node.ep, FI_RECV), 0);
	OK(fi_recv(node.ep, &bytes[0], 1, NULL, node.peer, node.ep));
	OK(fi_recv(alias, &bytes[1], 1, NULL, node.peer, alias));
	node_expect_success(&node, alias);
	OK(memcmp(bytes, "ab", 2));
	node_expect_nothing(&node);

	EQUAL(fi_close(&node.ep->fid), -FI_EBUSY);
	OK(fi_close(&alias->fid));
	node_close(&node);
}
