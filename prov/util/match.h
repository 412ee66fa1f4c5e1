/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The queues of receives and of messages: an endpoint's own, or a shared receive context's. */
#ifndef UTIL_MATCH_H
#define UTIL_MATCH_H

#include "base/hash.h"
#include "util/abi.h"
#include "util/container.h"

/* A source is the id of an address, so it is the same whether or not that is in an AV yet. */
#define UTIL_ANY_SOURCE 0

/* What a receive asks of a message. */
struct util_pattern {
	uint64_t tag;
	uint64_t ignore;
	uint64_t source;
};

static inline bool util_pattern_accepts(const struct util_pattern *pattern, uint64_t tag,
					uint64_t source)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (pattern->source == source || pattern->source == UTIL_ANY_SOURCE);
}

/*
 * The parts of a message that a pattern looks at. A pattern and a message that it accepts have
 * the same hash under the pattern's shape, wildcards or not, and a program uses few shapes.
 */
struct util_shape {
	uint64_t ignore;
	bool directed;
};

static inline struct util_shape util_shape_of(const struct util_pattern *pattern)
{
	return (struct util_shape){ pattern->ignore, pattern->source != UTIL_ANY_SOURCE };
}

static inline bool util_shape_equals(struct util_shape a, struct util_shape b)
{
	return a.ignore == b.ignore && a.directed == b.directed;
}

static inline uint64_t util_shape_hash(struct util_shape shape, uint64_t tag, uint64_t source)
{
	return hash_mix(tag & ~shape.ignore, shape.directed ? source : 0);
}

#define UTIL_POSTED_SHAPES 64

#define UTIL_IOV_MAX 4

struct util_recv {
	struct util_node node;
	/* While it is posted: among those that are directed at its source, or nowhere. */
	struct list directed;
	struct util_pattern pattern;
	/* FI_MSG or FI_TAGGED, FI_RECV, and the flags of the call. */
	uint64_t flags;
	void *context;
	size_t len;
	uint8_t iov_count;
	/* Its shape's place in the index, or -1. */
	int8_t shape;
	uint64_t age : 48;
	union {
		/* With FI_MULTI_RECV: the pieces being filled, and one more while it is posted. */
		size_t holds;
		/* Otherwise: the multi-receive buffer that it is a piece of, or NULL. */
		struct util_recv *whole;
	};
	struct iovec iov[UTIL_IOV_MAX];
	union {
		/* With FI_PEER: what it stands for. */
		struct abi_rx_entry *owners_entry;
		struct util_node by_context;
	};
};

/* Posted receives. Most messages match the oldest one, so a receive starts in a plain queue, and
 * moves to a hash index only when a message has passed it by. Indexed ones are thus the older. */
struct util_posted {
	struct list queue;
	struct util_table index;
	/* From a cancellation on, this has the indexed ones too, until there are none. */
	struct util_table by_context;
	uint64_t next_age;
	struct {
		struct util_shape shape;
		size_t count;
	} shapes[UTIL_POSTED_SHAPES];
};

/* The caller keeps a list of the receives that are directed at a source; NULL for any source. */
static inline void util_posted_add(struct util_posted *posted, struct util_recv *recv,
				   struct list *directed)
{
	recv->shape = -1;
	list_append(&posted->queue, &recv->node.link);
	if (directed)
		list_append(directed, &recv->directed);
	else
		list_init(&recv->directed);
}

static inline void util_posted_remove(struct util_posted *posted, struct util_recv *recv)
{
	list_cut(&recv->directed);
	if (recv->shape < 0) {
		list_remove(&recv->node.link);
		return;
	}
	posted->shapes[recv->shape].count--;
	util_table_remove(&posted->index, &recv->node);
	if (posted->by_context.count)
		util_table_remove(&posted->by_context, &recv->by_context);
}

struct util_recv *util_posted_search(struct util_posted *posted, uint64_t tag, uint64_t source);

/* The oldest receive that accepts a message. */
static ALWAYS_INLINE struct util_recv *util_posted_find(struct util_posted *posted, uint64_t tag,
							uint64_t source)
{
	if (likely(!posted->index.count)) {
		struct util_recv *oldest;

		if (list_empty(&posted->queue))
			return NULL;
		oldest = list_first(&posted->queue, struct util_recv, node.link);
		if (likely(util_pattern_accepts(&oldest->pattern, tag, source)))
			return oldest;
	}
	return util_posted_search(posted, tag, source);
}

struct util_recv *util_posted_find_context(struct util_posted *posted, const void *context);

/* It may remove the receive that it is given. */
typedef void util_recv_visitor(struct util_recv *recv, void *arg);
void util_posted_visit(struct util_posted *posted, util_recv_visitor *visit, void *arg);

#define UTIL_UNEXPECTED_INDEXES 64

struct util_message {
	uint64_t tag;
	uint64_t source;
	size_t size;
	uint64_t data;
	/* FI_MSG or FI_TAGGED, FI_RECV, and perhaps FI_REMOTE_CQ_DATA. */
	uint64_t flags;
};

struct util_unexp {
	struct list link;
	struct util_message message;
	bool claimed;
	union {
		/* Its place in each index, from the newest index on. */
		struct util_place *places;
		/* Once it is claimed: among those, by the context of the peek that did that. */
		struct util_node claim;
	};
};

/* Messages that no receive has matched yet, in order of arrival. A search walks the queue until
 * walking has cost more than an index would, and then builds one for the receive's shape. */
struct util_unexpected {
	struct list queue;
	size_t count;
	size_t walked;
	/* Each holds every message. They go when the queue is empty, or memory is short. */
	struct util_index *indexes;
	size_t index_count;
	struct util_pool places;
};

void util_unexpected_add(struct util_unexpected *unexpected, struct util_unexp *unexp);
void util_unexpected_remove(struct util_unexpected *unexpected, struct util_unexp *unexp);

/* The oldest message that a pattern accepts. */
struct util_unexp *util_unexpected_find(struct util_unexpected *unexpected,
					const struct util_pattern *pattern);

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
 * little of it is left. The pool of receives must be reserved.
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

/* Takes a message out, claimed or not. */
void util_match_dequeue(struct util_match_queues *queues, struct util_unexp *unexp);

void util_match_claim(struct util_match_queues *queues, struct util_unexp *unexp, void *context);
struct util_unexp *util_match_claimed_by(struct util_match_queues *queues, const void *context);

#endif
