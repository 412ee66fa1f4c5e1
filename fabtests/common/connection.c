/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "connection.h"

void side_prepare(struct side *side, enum fi_wait_obj wait, bool serves)
{
	*side = (struct side){ 0 };
	node_prepare(&side->node, SETUP(.type = FI_EP_MSG, .wait = wait));
	OK(fi_eq_open(side->node.fabric, &(struct fi_eq_attr){ .wait_obj = wait }, &side->eq,
		      NULL));
	if (!serves)
		return;
	OK(fi_passive_ep(side->node.fabric, side->node.info, &side->pep, NULL));
	OK(fi_setname(&side->pep->fid, unconst(SERVICE), sizeof(SERVICE)));
	OK(fi_pep_bind(side->pep, &side->eq->fid, 0));
	OK(fi_control(&side->pep->fid, FI_BACKLOG, &(int){ 16 }));
	OK(fi_listen(side->pep));
}

void side_add_endpoint(struct side *side, struct fi_info *info)
{
	struct node *node = &side->node;

	OK(fi_endpoint(node->domain, info, &node->ep, NULL));
	OK(fi_ep_bind(node->ep, &side->eq->fid, 0));
	OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
}

void side_close(struct side *side)
{
	if (side->node.ep)
		OK(fi_close(&side->node.ep->fid));
	if (side->pep)
		OK(fi_close(&side->pep->fid));
	OK(fi_close(&side->eq->fid));
	side->node.ep = NULL;
}

struct event side_expect(const struct side *side, uint32_t kind)
{
	struct event event = { 0 };
	uint32_t got;
	const ssize_t len =
		fi_eq_sread(side->eq, &got, &event, sizeof(event), PROMISE / MILLISECOND, 0);

	OK(len < 0 ? len : 0);
	EQUAL(got, kind);
	return event;
}

struct fi_eq_err_entry side_expect_error(const struct side *side, int err)
{
	struct fi_eq_err_entry error = { 0 };

	EQUAL(fi_eq_sread(side->eq, NULL, NULL, 0, PROMISE / MILLISECOND, 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(side->eq, &error, 0), sizeof(error));
	EQUAL(error.err, err);
	return error;
}

struct event side_take_request(struct side *side)
{
	const struct event request = side_expect(side, FI_CONNREQ);

	side_add_endpoint(side, request.info);
	fi_freeinfo(request.info);
	return request;
}
