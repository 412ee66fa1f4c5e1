/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* ACKs: answering a peer's request, and taking the answer to a send. */
#ifndef SHM_PROTO_REPLY_H
#define SHM_PROTO_REPLY_H

#include "shm/core/op.h"

/* Answers an op of the peer, now or when there is room. An op must be reserved. */
void shm_ack(struct shm_peer *peer, uint64_t remote, int err);

/* The same for an op that is through, and that this frees. */
void shm_ack_and_free(struct shm_op *op, int err);

/* Queues an ACK that carries bytes from malloc(), and takes those over. */
void shm_ack_later(struct shm_peer *peer, uint64_t remote, int err, struct iovec bytes);

int shm_send_on_ack(struct shm_op *op, const struct wire_fields *fields, const void *body);

#endif
