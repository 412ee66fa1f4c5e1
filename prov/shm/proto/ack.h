/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Answering a peer's request. */
#ifndef SHM_PROTO_ACK_H
#define SHM_PROTO_ACK_H

#include "shm/core/op.h"

/* Answers a request of the peer, now or when there is room. An operation must be ready. */
void shm_ack(struct shm_peer *peer, uint64_t remote, int err);

/* The same for an operation that is through, and that this frees. */
void shm_ack_and_free(struct shm_op *op, int err);

/* Writes an ACK with what a short read or an atomic found. False if there is no room. */
bool shm_ack_write(struct shm_peer *peer, uint64_t remote, int err, const void *bytes, size_t len);

#endif
