/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/inbox.h"

#define DEFAULT_MIN_MULTI_RECV 64

void util_inbox_init(struct util_inbox *inbox)
{
	util_pool_init(&inbox->recvs, sizeof(struct util_recv));
	for (size_t i = 0; i < ARRAY_SIZE(inbox->queues); i++) {
		util_posted_init(&inbox->queues[i].posted);
		util_unexpected_init(&inbox->queues[i].unexpected);
	}
	list_init(&inbox->claimed);
	inbox->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
}

void util_inbox_destroy(struct util_inbox *inbox)
{
	for (size_t i = 0; i < ARRAY_SIZE(inbox->queues); i++)
		util_table_clear(&inbox->queues[i].posted.index);
	util_pool_clear(&inbox->recvs);
}

struct util_recv *util_inbox_carve(struct util_inbox *inbox, struct util_recv *buffer, size_t size)
{
	struct util_recv *piece = util_pool_take(&inbox->recvs);
	const size_t len = min_u64(size, buffer->len);

	*piece = (struct util_recv){
		.flags = buffer->flags & ~FI_MULTI_RECV,
		.context = buffer->context,
		.len = len,
		.iov_count = 1,
		.iov[0] = { buffer->iov[0].iov_base, len },
		.whole = buffer,
	};
	buffer->iov[0].iov_base = (void *)((uintptr_t)buffer->iov[0].iov_base + len);
	buffer->len -= len;
	if (buffer->len && buffer->len >= inbox->min_multi_recv)
		buffer->holds++;
	else
		util_posted_remove(&util_inbox_queues(inbox, buffer->flags)->posted, buffer);
	return piece;
}

bool util_inbox_withdraw(struct util_inbox *inbox, struct util_recv *recv,
			 struct fi_cq_tagged_entry *entry)
{
	util_posted_remove(&util_inbox_queues(inbox, recv->flags)->posted, recv);
	if ((recv->flags & FI_MULTI_RECV) && --recv->holds)
		return false;
	*entry = (struct fi_cq_tagged_entry){
		.op_context = recv->context,
		.flags = recv->flags & (FI_MSG | FI_TAGGED | FI_RECV | FI_MULTI_RECV),
		.tag = recv->pattern.tag,
	};
	util_pool_give(&inbox->recvs, recv);
	return true;
}

bool util_inbox_visit(struct util_inbox *inbox, bool (*visit)(struct util_recv *, void *),
		      void *arg)
{
	return util_posted_visit(&inbox->queues[0].posted, visit, arg) ||
	       util_posted_visit(&inbox->queues[1].posted, visit, arg);
}

void util_inbox_claim(struct util_inbox *inbox, struct util_arrival *arrival, void *context)
{
	util_inbox_dequeue(inbox, arrival);
	arrival->claimed = true;
	arrival->claimant = context;
	list_append(&inbox->claimed, &arrival->link);
}

void util_inbox_dequeue(struct util_inbox *inbox, struct util_arrival *arrival)
{
	if (arrival->claimed)
		list_remove(&arrival->link);
	else
		util_unexpected_remove(
			&util_inbox_queues(inbox, arrival->message.flags)->unexpected, arrival);
}

struct util_arrival *util_inbox_claimed_by(struct util_inbox *inbox, const void *context)
{
	list_for_each (at, &inbox->claimed)
		if (owner_of(at, struct util_arrival, link)->claimant == context)
			return owner_of(at, struct util_arrival, link);
	return NULL;
}
