/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Where receives and messages meet: an endpoint's own, or a shared receive context's. */
#ifndef UTIL_INBOX_H
#define UTIL_INBOX_H

#include "util/pool.h"
#include "util/posted.h"
#include "util/unexpected.h"

struct util_queues {
	struct util_posted posted;
	struct util_unexpected unexpected;
};

struct util_inbox {
	struct util_pool recvs;
	/* For plain messages, and for tagged ones. */
	struct util_queues queues[2];
	struct list claimed;
	size_t min_multi_recv;
};

void util_inbox_init(struct util_inbox *inbox);

/* Drops the receives. The messages are the provider's, which has taken them out. */
void util_inbox_destroy(struct util_inbox *inbox);

static inline struct util_queues *util_inbox_queues(struct util_inbox *inbox, uint64_t flags)
{
	return &inbox->queues[!!(flags & FI_TAGGED)];
}

/*
 * The part of a posted multi-receive buffer for a message. The buffer stops being posted when too
 * little of it is left. The pool of receives must be ready.
 */
struct util_recv *util_inbox_carve(struct util_inbox *inbox, struct util_recv *buffer, size_t size);

/* Frees a receive. Returns FI_MULTI_RECV if that was the last use of a multi-receive buffer. */
static ALWAYS_INLINE uint64_t util_inbox_release(struct util_inbox *inbox, struct util_recv *recv)
{
	struct util_recv *whole = recv->whole;

	util_pool_give(&inbox->recvs, recv);
	if (likely(!whole) || --whole->holds)
		return 0;
	util_pool_give(&inbox->recvs, whole);
	return FI_MULTI_RECV;
}

/*
 * Takes a posted receive back and describes it for its completion. False: it is a multi-receive
 * buffer that is being filled, whose last piece will report its release.
 */
bool util_inbox_withdraw(struct util_inbox *inbox, struct util_recv *recv,
			 struct fi_cq_tagged_entry *entry);

/* Visits plain receives, then tagged ones, as util_posted_visit() does. */
bool util_inbox_visit(struct util_inbox *inbox, bool (*visit)(struct util_recv *, void *),
		      void *arg);

/* Takes a message out, claimed or not. */
void util_inbox_dequeue(struct util_inbox *inbox, struct util_arrival *arrival);

void util_inbox_claim(struct util_inbox *inbox, struct util_arrival *arrival, void *context);
struct util_arrival *util_inbox_claimed_by(struct util_inbox *inbox, const void *context);

#endif
