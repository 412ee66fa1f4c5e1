/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An operation that outlasts the call or the record that started it: it waits for room, for
 * data or for an answer. All calls are made inside the guard.
 */
#ifndef SHM_CORE_OP_H
#define SHM_CORE_OP_H

#include "os/clock.h"
#include "shm/api/ep.h"

enum shm_role {
	/* Started here, from a request. */
	SHM_SEND,
	SHM_RMA,
	/* Started by the peer. */
	SHM_RECEIVE,
	SHM_RMA_TARGET,
	/* Nothing is left but to answer. */
	SHM_REPLY,
};

enum shm_step {
	SHM_NEW,
	SHM_STREAMING, /* writing DATA records */
	SHM_COPYING, /* the peer's current copy, or queued to be */
	SHM_NOTIFYING, /* the bytes are placed, and the target has to be told */
	SHM_AWAITING_ACK, /* the answer */
	SHM_AWAITING_MATCH, /* an offer that no receive has matched */
	SHM_SENDING_CTS, /* a PULL has to be written */
	SHM_FILLING, /* taking DATA records */
	SHM_BUFFERED, /* buffered whole, and its sender waits for the match */
};

/* Where in our regions a peer's one-sided operation goes. */
struct shm_rma_target {
	/* FI_RMA or FI_ATOMIC, FI_REMOTE_READ or FI_REMOTE_WRITE, and perhaps FI_REMOTE_CQ_DATA. */
	uint64_t flags;
	bool modifies;
	uint64_t data;
	size_t len;
	size_t region_count;
	struct util_mr *regions[WIRE_IOV_MAX];
	/* Where in iov the parts of each region end. */
	uint8_t iov_ends[WIRE_IOV_MAX];
	size_t iov_count;
	struct iovec iov[WIRE_IOV_MAX * WIRE_IOV_MAX];
};

struct shm_inbound {
	struct util_message message;
	/* It has a receive, or is unexpected, or has been discarded and has neither. */
	struct util_recv *recv;
	struct shm_unexp *unexp;
	bool answer_at_match;
	struct iovec bounce;
	struct wire_rts rts;
};

struct shm_op {
	/* In one of its peer's queues, among the endpoint's impatient or spare, or nowhere. */
	struct list link;
	struct list member;
	struct shm_peer *peer;
	uint64_t id;
	/* The peer's operation that this one writes to or answers, or 0. */
	uint64_t remote;
	/* A request's place in the lane. */
	uint64_t position;
	/* A request's ticket; or that of an offer, until we take it. */
	uint16_t ticket;
	enum shm_role role;
	enum shm_step step;
	enum wire_copy_mode mode;
	/* Whether it is counted among its peer's unanswered. */
	bool awaited;
	bool ticked;
	/* A read that its target was slow to serve. */
	bool overdue;
	bool cma_failed;
	bool must_notify;
	/* Positive. */
	int err;

	/* The memory on this side, how much is to move, and how much has. */
	const struct iovec *iov;
	size_t iov_count;
	size_t size;
	size_t done;
	/* What a reply carries, from malloc(). */
	void *bytes;

	union {
		struct shm_request request;
		struct shm_inbound in;
		struct shm_rma_target target;
	};
};

bool shm_ops_grow(struct shm_ep *ep);

static inline bool shm_op_is_request(const struct shm_op *op)
{
	return op->role == SHM_SEND || op->role == SHM_RMA;
}

/* After true, the next shm_op_new() cannot fail. */
static inline bool shm_op_ready(struct shm_ep *ep)
{
	return likely(!list_empty(&ep->spare_ops)) || shm_ops_grow(ep);
}

struct shm_op *shm_op_new(struct shm_peer *peer, enum shm_role role);
void shm_op_free(struct shm_op *op);

/* Frees all operations of an endpoint, none of which is in use. */
void shm_ops_clear(struct shm_ep *ep);

/* The operation that a peer's record names, or NULL if it is over or is not that peer's. */
struct shm_op *shm_op_find(struct shm_peer *peer, uint64_t id);

/* For a request whose record is reserved and about to be published. Returns its ticket. */
uint16_t shm_op_issue(struct shm_op *op);
void shm_op_await(struct shm_op *op);

/* Has the watch take it up, unless it is over within a tick or two. */
void shm_op_start_timeout(struct shm_op *op);

/* Gives up on a request's answer, and queues it to be issued again. */
void shm_op_restart(struct shm_op *op);

/* Completes a request, with a positive code if it failed, and frees its operation. */
void shm_op_finish(struct shm_op *op, int err);

/* Ends an operation of any role whose peer is gone. */
void shm_op_abort(struct shm_op *op, int err);

#endif
