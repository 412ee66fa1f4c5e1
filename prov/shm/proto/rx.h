/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The receive side of eager, SAR and rendezvous messages. A call that takes a
 * record gives 0, -EAGAIN to be given it again when there is memory, or -EPROTO for garbage.
 */
#ifndef SHM_PROTO_RX_H
#define SHM_PROTO_RX_H

#include "shm/proto/unexpected.h"

/* Keeps the sender from cancelling a message. False if it has done so, and the message is gone. */
bool shm_unexp_commit(struct shm_unexp *unexp);
void shm_rndv_drop_cancelled(struct shm_peer *peer);

/* Hands a committed message that is in no queue to a receive, or with NULL discards it. */
void shm_unexp_deliver(struct shm_unexp *unexp, struct util_recv *recv);

int shm_handle_msg(struct shm_peer *peer, const struct wire_fields *fields, const void *body);
int shm_handle_data(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* Copies some of the oldest matched RTS. False if nothing moved. */
bool shm_rndv_progress(struct shm_peer *peer);

/* Buffers an RTS that has found no receive, so that its sender can go on. */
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

#endif
