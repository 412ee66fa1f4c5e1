/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/match.h"

/* As the built-in provider has it: no message that can be injected is cut. */
#define DEFAULT_MIN_MULTI_RECV 4096

void util_match_init(struct util_match_queues *queues)
{
	util_pool_init(&queues->recvs, sizeof(struct util_recv));
	for (size_t i = 0; i < ARRAY_SIZE(queues->kinds); i++) {
		util_posted_init(&queues->kinds[i].posted);
		util_unexpected_init(&queues->kinds[i].unexpected);
	}
	util_table_init(&queues->claimed);
	queues->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
}

void util_match_destroy(struct util_match_queues *queues)
{
	for (size_t i = 0; i < ARRAY_SIZE(queues->kinds); i++)
		util_posted_destroy(&queues->kinds[i].posted);
	util_table_clear(&queues->claimed);
	util_pool_clear(&queues->recvs);
}

struct util_recv *util_match_carve(struct util_match_queues *queues, struct util_recv *buffer,
				   size_t size)
{
	struct util_recv *piece = util_pool_take(&queues->recvs);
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
	if (buffer->len && buffer->len >= queues->min_multi_recv)
		buffer->holds++;
	else
		util_posted_remove(&util_match_kind(queues, buffer->flags)->posted, buffer);
	return piece;
}

bool util_match_withdraw(struct util_match_queues *queues, struct util_recv *recv,
			 struct fi_cq_tagged_entry *entry)
{
	util_posted_remove(&util_match_kind(queues, recv->flags)->posted, recv);
	if ((recv->flags & FI_MULTI_RECV) && --recv->holds)
		return false;
	*entry = (struct fi_cq_tagged_entry){
		.op_context = recv->context,
		.flags = recv->flags & (FI_MSG | FI_TAGGED | FI_RECV | FI_MULTI_RECV),
		.tag = recv->pattern.tag,
	};
	util_pool_give(&queues->recvs, recv);
	return true;
}

bool util_match_visit(struct util_match_queues *queues, bool (*visit)(struct util_recv *, void *),
		      void *arg)
{
	return util_posted_visit(&queues->kinds[0].posted, visit, arg) ||
	       util_posted_visit(&queues->kinds[1].posted, visit, arg);
}

void util_match_claim(struct util_match_queues *queues, struct util_unexp *unexp, void *context)
{
	util_match_dequeue(queues, unexp);
	unexp->claimed = true;
	util_table_insert(&queues->claimed, &unexp->claim, util_hash_of_pointer(context));
}

void util_match_dequeue(struct util_match_queues *queues, struct util_unexp *unexp)
{
	if (unexp->claimed)
		util_table_remove(&queues->claimed, &unexp->claim);
	else
		util_unexpected_remove(&util_match_kind(queues, unexp->message.flags)->unexpected,
				       unexp);
}

struct util_unexp *util_match_claimed_by(struct util_match_queues *queues, const void *context)
{
	struct util_node *node =
		util_table_find(&queues->claimed, util_hash_of_pointer(context), NULL);

	return node ? container_of(node, struct util_unexp, claim) : NULL;
}
