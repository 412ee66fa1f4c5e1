/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A completion queue. It grows rather than overrun. Writers hold its lock. */
#ifndef UTIL_CQ_H
#define UTIL_CQ_H

#include "util/abi.h"
#include "util/wait.h"

struct util_completion {
	struct fi_cq_tagged_entry entry;
	union {
		fi_addr_t source;
		/* The sender's address, which the CQ frees. */
		char *unknown_src;
	};
	uint64_t err : 12;
	uint64_t has_unknown_src : 1;
	uint64_t olen : 51;
};
static_assert(sizeof(struct util_completion) == CACHE_LINE, "an entry is a line");

struct util_cq {
	struct fid_cq fid;
	struct util_wait wait;
	/* While a read polls an empty ring, successes go straight into the reader's array. */
	struct fi_cq_tagged_entry *direct;
	size_t direct_room;
	struct util_completion *ring;
	uint32_t head;
	uint32_t tail;
	/* A power of two, or 0 if completions go to an owner. */
	uint32_t capacity;
	uint32_t entry_size;
	unsigned int reads;

	struct abi_peer_cq *owner;
	struct util_domain *domain;
	_Atomic size_t users;
	bool by_threshold;
	bool overrun;
	/* How many of the entries are errors. */
	size_t errors;
	/* Those that util_cq_cancel_failed() may change, by their context. */
	struct util_table failures;
	/* Calls of fi_cq_signal(), and how many of them a reader has answered. */
	_Atomic uint64_t signals;
	uint64_t signals_answered;
	char *err_data;
};
UTIL_HAS_WAIT(struct util_cq);

int util_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		 void *context);

void util_cq_write(struct util_cq *cq, const struct util_completion *completion);

COLD void util_cq_note_refusal(ssize_t err);

/* The same for a success, in a CQ that has an owner. */
static ALWAYS_INLINE void util_cq_tell_owner(const struct util_cq *cq,
					     const struct fi_cq_tagged_entry *entry,
					     fi_addr_t source)
{
	const ssize_t err =
		cq->owner->ops->write(cq->owner, entry->op_context, entry->flags, entry->len,
				      entry->buf, entry->data, entry->tag, source);

	if (unlikely(err))
		util_cq_note_refusal(err);
}

/* Makes an unread FI_ECONNRESET or FI_EHOSTUNREACH of this context FI_ECANCELED. */
bool util_cq_cancel_failed(struct util_cq *cq, const void *context);

/*
 * The place for a success, or NULL to use util_cq_write(). The caller fills it
 * field by field: a copy would read the fields back in wider loads, which wait for all our stores.
 */
static ALWAYS_INLINE struct fi_cq_tagged_entry *util_cq_place(struct util_cq *cq, fi_addr_t source)
{
	struct util_completion *completion;

	if (cq->direct_room) {
		cq->direct_room--;
		return cq->direct++;
	}
	if (unlikely(cq->tail - cq->head == cq->capacity || load_relaxed(&cq->wait.watched)))
		return NULL;
	completion = &cq->ring[cq->tail++ & (cq->capacity - 1)];
	completion->source = source;
	completion->err = 0;
	completion->has_unknown_src = 0;
	completion->olen = 0;
	return &completion->entry;
}

#endif
