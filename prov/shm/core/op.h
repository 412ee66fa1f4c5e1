/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An operation that outlasts the call or the record that started it: it waits for room, for
 * data or for an answer. It belongs to one protocol, which says what becomes of it.
 */
#ifndef SHM_CORE_OP_H
#define SHM_CORE_OP_H

#include "shm/core/mr.h"
#include "shm/core/peer.h"

enum shm_role {
	/* Started here, from a request. */
	SHM_SEND,
	SHM_ACCESS,
	/* Started by the peer. */
	SHM_RECEIVE,
	SHM_TARGET,
	/* Nothing is left but to answer. */
	SHM_REPLY,
} PACKED;

enum shm_step {
	/* A request that has not been issued, and so has no protocol. */
	SHM_QUEUED,
	/* In these, it is in one of its peer's queues, and progress resumes it. */
	SHM_ANNOUNCING, /* it has one record to write */
	SHM_STREAMING, /* it has DATA records to write */
	SHM_COPYING, /* it is the peer's current copy, or queued to be */
	/* In these, it waits for a record or for a receive. */
	SHM_AWAITING_ACK,
	SHM_AWAITING_MATCH, /* an RTS that no receive has matched */
	SHM_FILLING, /* it takes DATA records */
	SHM_BUFFERED, /* a message that is here whole, and whose sender waits for the match */
} PACKED;

/* Gives 0, -FI_EAGAIN to get the record again when there is memory, or -EPROTO for garbage. */
typedef int shm_record_handler(struct shm_peer *peer, const struct wire_fields *fields,
			       const void *body);

/* A row of the table of protocols. What one has no use for is NULL. */
struct shm_proto {
	/* The kind of its first record. */
	enum wire_kind kind;
	/* Whether it sees that record even if it is cancelled, and takes the ticket itself. */
	bool takes_ticket;
	/* Starts a request, and may complete it. After -FI_EAGAIN, nothing has changed. */
	int (*issue)(struct shm_peer *peer, const struct shm_request *request,
		     enum wire_copy_mode mode);
	/* Goes on with an op at the head of a queue. -FI_EAGAIN: it is still there. */
	int (*resume)(struct shm_op *op);
	shm_record_handler *on_first_record;
	/* Takes a CTS, DATA or ACK that names one of its ops. Gives 0, or -EPROTO. */
	int (*on_record)(struct shm_op *op, const struct wire_fields *fields, const void *body);
	void (*time_out)(struct shm_op *op);
	/* Lets go of what an op that the peer had started holds, as it is about to be freed. */
	void (*abort)(struct shm_op *op, int err);
	/* Forgets what it keeps of a peer between operations. */
	void (*reset)(struct shm_peer *peer);
};

/* The bytes that an op moves. Those from done to end have yet to. */
struct shm_payload {
	const struct iovec *iov;
	size_t iov_count;
	size_t done;
	size_t end;
	enum wire_copy_mode mode;
	int err;
};

struct shm_inbound {
	struct util_message message;
	/* It has a receive, or is unexpected, or has been discarded and has neither. */
	struct util_recv *recv;
	struct shm_unexp *unexp;
	bool answer_at_match;
	/* That of an RTS, until we take it. */
	uint16_t ticket;
	struct iovec bounce;
	struct shm_shuttle *shuttle;
	struct wire_rts rts;
};

/* A peer's access, as its target serves it. */
struct shm_served {
	union wire_access access;
	bool has_data;
	uint64_t data;
	size_t len;
	struct shm_target target;
};

/* Each field is written by the file or folder named beside it alone, which `make lint` checks. */
struct shm_op {
	/* In one of its peer's queues, among the endpoint's timed or spare, or nowhere. */
	struct list link; /* core/op */
	struct list member; /* core/op */
	struct shm_peer *peer; /* core/op */
	uint64_t id; /* core/op */
	struct util_node by_context; /* core/op */
	const struct shm_proto *proto; /* core/op */
	/* Where in the lane the records of a request end. */
	uint64_t position; /* core/op */
	uint16_t ticket; /* core/op */
	enum shm_role role; /* core/op */
	enum shm_step step; /* core/op */
	/* Whether it is counted among its peer's unanswered, and in its backlog. */
	bool awaited; /* core/op */
	bool queued; /* core/op */
	bool ticked; /* core/op */

	/* The peer's operation that this one writes to or answers, or 0. */
	uint64_t remote; /* proto */
	struct shm_payload payload; /* (proto|core/op) */
	union {
		struct shm_request request; /* core/op */
		struct shm_inbound in; /* proto */
		struct shm_served served; /* proto/stream */
		/* What an ACK carries, from malloc(). */
		struct iovec reply; /* proto/reply */
	};
};

static inline bool shm_op_is_request(const struct shm_op *op)
{
	return op->role == SHM_SEND || op->role == SHM_ACCESS;
}

int shm_ops_grow(struct shm_iface *iface);

/* After 0, the next shm_op_new() cannot fail. -FI_EAGAIN: out of memory. */
static inline int shm_op_reserve(struct shm_iface *iface)
{
	return likely(!list_empty(&iface->ops.spare)) ? 0 : shm_ops_grow(iface);
}

struct shm_op *shm_op_new(struct shm_peer *peer, const struct shm_proto *proto, enum shm_role role);
void shm_op_free(struct shm_op *op);

/* Copies a request into its op, and aims the payload at its buffer or its results. */
void shm_op_keep(struct shm_op *op, const struct shm_request *request, enum wire_copy_mode mode);

void shm_ops_init(struct shm_iface *iface);
void shm_peer_ops_init(struct shm_peer *peer);

/* Frees all operations of an endpoint, none of which is in use. */
void shm_ops_clear(struct shm_iface *iface);

/* The operation that a peer's record names, or NULL if it is over or is not that peer's. */
struct shm_op *shm_op_find(struct shm_peer *peer, uint64_t id);

/* The next request of a context after the one given, or the first after NULL. */
struct shm_op *shm_op_find_context(struct shm_iface *iface, const void *context,
				   struct shm_op *after);

/* Returns a ticket for a request whose first record is reserved and about to be published. */
uint16_t shm_op_draw_ticket(struct shm_op *op);

/* Gives 0 if the request has had no effect and will have none, and else -FI_EALREADY. */
int shm_op_withdraw(struct shm_op *op);

/* The rest are the moves between steps. This one is for a request that cannot be issued yet. */
void shm_op_queue(struct shm_op *op);

/* Has progress resume it. A request holds up those behind it until then. */
void shm_op_defer(struct shm_op *op, enum shm_step step);

/* Takes it out of its queue, to wait for the peer or the program. */
void shm_op_wait(struct shm_op *op, enum shm_step step);

/* The same for the one that DATA without an op is for. */
void shm_op_start_filling(struct shm_op *op);

/* Makes it the access that nothing may overtake. */
void shm_op_set_barrier(struct shm_op *op);

/* Has the timer take it up, unless it moves on within a tick or two. */
void shm_op_start_timeout(struct shm_op *op);

/* At each tick, for one that has a timeout. At the second, its protocol hears of it. */
void shm_op_tick(struct shm_op *op);

#endif
