/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the protocols for messages share: their first record, matching, and the life of a receive.
 */
#ifndef SHM_PROTO_MESSAGE_H
#define SHM_PROTO_MESSAGE_H

#include "os/clock.h"
#include "shm/core/comp.h"

/* An unexpected message. */
struct shm_unexp {
	struct util_unexp base;
	struct list member;
	struct shm_peer *peer;
	/* Set while bytes are missing, or its sender waits for the match. */
	struct shm_op *op;
	/* With FI_PEER: the owner's entry, and the receive that will stand for it. */
	struct abi_rx_entry *owners_entry;
	struct util_recv *spare;
	char *bytes;
	size_t footprint;
	struct util_pool *pool;
	/* Its sender went before it was whole. */
	int err;
	char room[];
};

/* An endpoint starts with queues of its own. */
void shm_match_init(struct shm_iface *iface);
void shm_match_destroy(struct shm_iface *iface);

/* Has an owner match instead. */
void shm_match_import(struct shm_iface *iface, struct abi_peer_srx *owner);

/* Has it match as a shared receive context does. */
void shm_match_share(struct shm_iface *iface, struct shm_iface *srx);

/* One of these is NULL. */
struct shm_match {
	struct util_recv *recv;
	struct shm_unexp *unexp;
};

/*
 * Finds a receive, or else queues an unexpected message with room for this many bytes.
 * -FI_EAGAIN: out of memory. -ECANCELED: the sender has cancelled it.
 */
int shm_match(struct shm_peer *peer, const struct util_message *message, size_t bytes,
	      uint16_t ticket, struct shm_match *found);

/* The same under an owner. Without an unexpected message, the entry is that of a receive. */
int shm_ask_owner(struct shm_peer *peer, const struct util_message *message, size_t bytes,
		  struct abi_rx_entry **entry, struct shm_unexp **unexp);

/* The receive that an owner's entry describes: for an unexpected message, or just after asking. */
struct util_recv *shm_recv_of_entry(struct shm_iface *iface, struct shm_unexp *unexp,
				    struct abi_rx_entry *entry);

int shm_unexp_make_room(struct shm_unexp *unexp, size_t bytes);
void shm_unexp_free(struct shm_unexp *unexp);

/* Frees some surplus memory, and says whether more is left. Once a scan it sets that aside. */
bool shm_unexps_trim(struct shm_iface *iface, bool sets_aside);

/* Takes a peer's messages out, as the endpoint closes. */
void shm_unexps_drop(struct shm_peer *peer);

/* The first record of a send. With an op, it asks for an answer. */
static ALWAYS_INLINE struct wire_fields shm_send_fields(const struct shm_request *request,
							enum wire_kind kind, size_t len,
							const struct shm_op *op)
{
	const uint8_t flags = shm_wire_flags(request->flags) |
			      (op && (request->flags & FI_MATCH_COMPLETE) ? WIRE_AT_MATCH : 0);

	return (struct wire_fields){ kind,	   flags,	  (uint16_t)len,
				     request->tag, request->data, op ? op->id : 0 };
}

/* A send whose bytes are all written completes, or with an op waits for its answer. */
static ALWAYS_INLINE void shm_send_written(struct shm_peer *peer, const struct shm_request *request,
					   struct shm_op *op, enum wire_copy_mode mode)
{
	if (op) {
		shm_op_keep(op, request, mode);
		shm_op_wait(op, SHM_AWAITING_ACK);
	} else {
		shm_succeed_tx(peer->iface, request->flags, request->context);
	}
}

static inline uint64_t shm_time_with_mode(uint64_t time, enum wire_copy_mode mode)
{
	return (time & ~WIRE_MODE_IN_TIME) | mode;
}

/* The time for a message's header, or 0. */
static inline uint64_t shm_send_time(struct shm_peer *peer, size_t size)
{
	return size > WIRE_SHORT_MAX && shm_modes_want_time(&peer->modes, size) ?
		       shm_time_with_mode(os_now(),
					  peer->modes.classes[wire_size_class(size)].hinted) :
		       0;
}

static ALWAYS_INLINE struct util_message
shm_message_of(const struct shm_peer *peer, const struct wire_fields *fields, size_t size)
{
	return (struct util_message){
		.tag = fields->tag,
		.source = peer->source,
		.size = size,
		.data = fields->data,
		.flags = FI_RECV | (fields->flags & WIRE_TAGGED ? FI_TAGGED : FI_MSG) |
			 (fields->flags & WIRE_HAS_DATA ? FI_REMOTE_CQ_DATA : 0),
	};
}

/* Counts a message that has arrived whole. It could have started at this time, if that is not 0. */
void shm_receive_note(struct shm_peer *peer, enum wire_kind protocol, enum wire_copy_mode mode,
		      size_t size, uint64_t since);

/* An op for a message that outlasts its first record. It aims at the receive or the buffer. */
struct shm_op *shm_receive_new(struct shm_peer *peer, const struct shm_proto *proto,
			       const struct wire_fields *fields, const struct util_message *message,
			       struct shm_match found);

/* Has its bytes go to its unexpected message. */
void shm_receive_into_buffer(struct shm_op *op);

/* All the bytes that will come have come. */
void shm_receive_finish(struct shm_op *op);

int shm_receive_on_data(struct shm_op *op, const struct wire_fields *fields, const void *body);
void shm_receive_abort(struct shm_op *op, int err);

/* Keeps the sender from cancelling a message. -ECANCELED: it has, and the message is gone. */
int shm_unexp_commit(struct shm_unexp *unexp);

/* Drops the peer's messages that it has cancelled. */
void shm_unexps_drop_cancelled(struct shm_peer *peer);

/* Hands a committed message that is in no queue to a receive, or with NULL discards it. */
void shm_unexp_deliver(struct shm_unexp *unexp, struct util_recv *recv);

#endif
