/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The queues of receives and of messages: an endpoint's own, or a shared receive context's. */
#ifndef UTIL_MATCH_H
#define UTIL_MATCH_H

#include "util/pool.h"
#include "util/posted.h"
#include "util/unexpected.h"

struct util_match_kind {
	struct util_posted posted;
	struct util_unexpected unexpected;
};

struct util_match_queues {
	struct util_pool recvs;
	/* For plain messages, and for tagged ones. */
	struct util_match_kind kinds[2];
	struct util_table claimed;
	size_t min_multi_recv;
};

void util_match_init(struct util_match_queues *queues);

/* Drops the receives. The messages are the provider's, which has taken them out. */
void util_match_destroy(struct util_match_queues *queues);

static inline struct util_match_kind *util_match_kind(struct util_match_queues *queues,
						      uint64_t flags)
{
	return &queues->kinds[!!(flags & FI_TAGGED)];
}

/*
 * The part of a posted multi-receive buffer for a message. The buffer stops being posted when too
 * little of it is left. The pool of receives must be ready.
 */
struct util_recv *util_match_carve(struct util_match_queues *queues, struct util_recv *buffer,
				   size_t size);

/* Frees a receive. Returns FI_MULTI_RECV if that was the last use of a multi-receive buffer. */
static ALWAYS_INLINE uint64_t util_match_release(struct util_match_queues *queues,
						 struct util_recv *recv)
{
	struct util_recv *whole = recv->whole;

	util_pool_give(&queues->recvs, recv);
	if (likely(!whole) || --whole->holds)
		return 0;
	util_pool_give(&queues->recvs, whole);
	return FI_MULTI_RECV;
}

/*
 * Takes a posted receive back and describes it for its completion. False: it is a multi-receive
 * buffer that is being filled, whose last piece will report its release.
 */
bool util_match_withdraw(struct util_match_queues *queues, struct util_recv *recv,
			 struct fi_cq_tagged_entry *entry);

/* Visits plain receives, then tagged ones, as util_posted_visit() does. */
bool util_match_visit(struct util_match_queues *queues, bool (*visit)(struct util_recv *, void *),
		      void *arg);

/* Takes a message out, claimed or not. */
void util_match_dequeue(struct util_match_queues *queues, struct util_unexp *unexp);

void util_match_claim(struct util_match_queues *queues, struct util_unexp *unexp, void *context);
struct util_unexp *util_match_claimed_by(struct util_match_queues *queues, const void *context);

#endif
