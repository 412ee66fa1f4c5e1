/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An operation that outlasts the call or the record that started it: it waits for room, for
 * data or for an answer.
 */
#ifndef SHM_CORE_OP_H
#define SHM_CORE_OP_H

#include "shm/core/peer.h"

enum shm_step {
	SHM_NEW,
	SHM_STREAMING, /* writing DATA records */
	SHM_COPYING, /* the peer's current copy, or queued to be */
	SHM_NOTIFYING, /* the bytes are placed, and the target has to be told */
	SHM_AWAITING_ACK, /* the answer */
	SHM_AWAITING_MATCH, /* an RTS that no receive has matched */
	SHM_SENDING_CTS, /* a CTS has to be written */
	SHM_FILLING, /* taking DATA records */
	SHM_BUFFERED, /* buffered whole, and its sender waits for the match */
} PACKED;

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
	struct wire_device_handle handle;
};

struct shm_op {
	/* In one of its peer's queues, among the endpoint's timed or spare, or nowhere. */
	struct list link;
	struct list member;
	struct shm_peer *peer;
	uint64_t id;
	struct util_node by_context;
	/* The peer's operation that this one writes to or answers, or 0. */
	uint64_t remote;
	/* A request's place in the lane. */
	uint64_t position;
	/* A request's ticket; or that of an RTS, until we take it. */
	uint16_t ticket;
	enum shm_role role;
	enum shm_step step;
	enum wire_copy_mode mode;
	/* Whether it is counted among its peer's unanswered. */
	bool awaited;
	/* Whether it is counted in its peer's backlog. */
	bool queued;
	bool ticked;
	/* An access that its target was slow to serve. */
	bool overdue;
	/* An access whose route is being timed. Nothing follows it until it is over. */
	bool routed;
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

bool shm_ops_grow(struct shm_iface *iface);

static inline bool shm_op_is_request(const struct shm_op *op)
{
	return op->role == SHM_SEND || op->role == SHM_RMA;
}

/* After true, the next shm_op_new() cannot fail. */
static inline bool shm_op_ready(struct shm_iface *iface)
{
	return likely(!list_empty(&iface->ops.spare)) || shm_ops_grow(iface);
}

struct shm_op *shm_op_new(struct shm_peer *peer, enum shm_role role);
void shm_op_free(struct shm_op *op);

void shm_ops_init(struct shm_iface *iface);
void shm_peer_ops_init(struct shm_peer *peer);

/* Frees all operations of an endpoint, none of which is in use. */
void shm_ops_clear(struct shm_iface *iface);

/* The operation that a peer's record names, or NULL if it is over or is not that peer's. */
struct shm_op *shm_op_find(struct shm_peer *peer, uint64_t id);

/* The next request of a context after the one given, or the first after NULL. */
struct shm_op *shm_op_find_context(struct shm_iface *iface, const void *context,
				   struct shm_op *after);

/* For a request whose record is reserved and about to be published. Returns its ticket. */
uint16_t shm_op_issue(struct shm_op *op);
/* True if the peer will never act on a request that has been issued. */
bool shm_op_recall(struct shm_op *op);
void shm_op_await(struct shm_op *op);

/* Has the timer take it up, unless it is over within a tick or two. */
void shm_op_start_timeout(struct shm_op *op);

/* At each tick, for one that has a timeout. True, and it has none any more, at the second. */
bool shm_op_expires(struct shm_op *op);

/* Has progress take it up in its turn: among the requests, the replies, or the matched RTSs. */
void shm_op_queue_request(struct shm_op *op);
void shm_op_queue_reply(struct shm_op *op, enum shm_step step);
void shm_op_queue_copy(struct shm_op *op);
void shm_op_dequeue(struct shm_op *op);

/* Makes it the one that DATA without an op is for, or the access that nothing may overtake. */
void shm_op_start_filling(struct shm_op *op);
void shm_op_stop_filling(struct shm_op *op);
void shm_op_set_barrier(struct shm_op *op);

/* Gives up on a request's answer, and queues it ahead of the others to be issued again. */
void shm_op_restart(struct shm_op *op);

#endif
