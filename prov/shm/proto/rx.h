/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The way in: messages meet receives, or wait for them. Inside the guard. A call that takes a
 * record gives 0, -EAGAIN to be given it again when there is memory, or -EPROTO for garbage.
 */
#ifndef SHM_PROTO_RX_H
#define SHM_PROTO_RX_H

#include "base/iov.h"
#include "shm/core/comp.h"
#include "shm/transport/lane_io.h"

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
	/* Positive: its sender went before it was whole. */
	int err;
	uint8_t pool;
	char room[];
};

void shm_unexps_init(struct shm_ep *ep);
void shm_unexps_drop(struct shm_peer *peer);

/* With room for this many bytes. It is in no queue yet. */
struct shm_unexp *shm_unexp_new(struct shm_peer *peer, const struct util_message *message,
				size_t bytes);
bool shm_unexp_make_room(struct shm_unexp *unexp, size_t bytes);
void shm_unexp_free(struct shm_unexp *unexp);

/* Keeps the sender from cancelling a message. False if it has done so, and the message is gone. */
bool shm_unexp_commit(struct shm_unexp *unexp);
void shm_rndv_drop_cancelled(struct shm_peer *peer);

/* Hands a committed message that is in no queue to a receive, or with NULL discards it. */
void shm_unexp_deliver(struct shm_unexp *unexp, struct util_recv *recv);

/* Takes a checked request: a receive, a peek or a claim (recv.c). -FI_EBUSY: see peer.h. */
ssize_t shm_post_recv(struct shm_ep *ep, const struct shm_request *request);
bool shm_recv_cancel(struct shm_ep *ep, const void *context);

/* Ends a posted receive with a positive code. */
void shm_recv_fail(struct shm_ep *ep, struct util_recv *recv, int err);

/* Has another endpoint of a shared context look after the receives that are directed at peers. */
void shm_recvs_hand_over(struct shm_ep *from, struct shm_ep *to);

int shm_handle_msg(struct shm_peer *peer, const struct wire_fields *fields, const void *body);
int shm_handle_data(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* Copies some of the oldest matched offer. False if nothing moved. */
bool shm_rndv_progress(struct shm_peer *peer);

/* Buffers an offer that has found no receive, so that its sender can go on. */
void shm_rndv_buffer(struct shm_op *op);
void shm_receive_abort(struct shm_op *op, int err);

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

/* Posts a plain receive, if no message is waiting and nothing has to be looked up. */
static ALWAYS_INLINE bool shm_recv_fast(struct shm_ep *ep, const struct shm_transfer *call)
{
	struct util_match_queues *queues = ep->queues;
	struct util_match_kind *kind = util_match_kind(queues, call->flags);
	uint64_t source = UTIL_ANY_SOURCE;
	struct list *directed = NULL;
	struct util_recv *recv;

	if (unlikely(kind->unexpected.count || !shm_iface_is_live(ep) ||
		     (call->flags & (FI_MULTI_RECV | FI_TRIGGER)) || ep->owner))
		return false;
	if (call->addr != FI_ADDR_UNSPEC && (ep->caps & FI_DIRECTED_RECV)) {
		struct shm_peer *peer = shm_peer_if_known(ep, call->addr);

		if (unlikely(!peer || !load_relaxed(peer->alive)))
			return false;
		source = peer->source;
		directed = &peer->directed;
	}
	if (unlikely(!queues->recvs.free))
		return false;
	recv = util_pool_take(&queues->recvs);
	recv->pattern = (struct util_pattern){ call->tag, call->ignore, source };
	recv->flags = call->flags;
	recv->context = call->context;
	recv->len = call->len;
	recv->iov_count = 1;
	recv->whole = NULL;
	recv->iov[0] = (struct iovec){ call->buf, call->len };
	util_posted_add(&kind->posted, recv, directed);
	return true;
}

#endif
