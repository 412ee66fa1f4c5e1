/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The protocols, their table, and the choice of one. docs/design.md has their states. */
#ifndef SHM_PROTO_PROTOCOLS_H
#define SHM_PROTO_PROTOCOLS_H

#include "shm/core/op.h"

/* For messages. */
extern const struct shm_proto shm_proto_eager;
extern const struct shm_proto shm_proto_sar;
extern const struct shm_proto shm_proto_shuttle;
extern const struct shm_proto shm_proto_rndv;

/* For accesses that their target serves. */
extern const struct shm_proto shm_proto_am;
extern const struct shm_proto shm_proto_stream;

/* For direct accesses. */
extern const struct shm_proto shm_proto_window;
extern const struct shm_proto shm_proto_zcopy;

/* Whether a message can go in a shuttle now. It claims one if it has to. */
bool shm_shuttle_fits(struct shm_peer *peer, const struct shm_request *request);

/* A stream's steps, for the span of an access's payload that is still missing. */
int shm_stream_resume(struct shm_op *op);
int shm_stream_on_record(struct shm_op *op, const struct wire_fields *fields, const void *body);

/* Whether the access that has been looked up can be done in windows. It maps those. */
bool shm_window_fits(struct shm_peer *peer, const struct shm_request *request);

/* The shortest way for flat buffers, to the window that was used last. -FI_EAGAIN: choose anew. */
int shm_window_again(struct shm_peer *peer, const struct shm_request *request);

/* Forgets the windows that have closed or could not be mapped, and a few more if room is short. */
void shm_windows_prune(struct shm_peer *peer);

/* Whether a device can do that access in one copy. It maps the region. */
bool shm_zcopy_fits_device(struct shm_peer *peer, const struct shm_request *request);

/* By the kind of their first record, from WIRE_EAGER on. */
extern const struct shm_proto *const shm_protos[WIRE_PROTOCOLS_END];

/*
 * Chooses a protocol for a request that has a lane and none ahead of it, and starts it there. From
 * then on it is that protocol's. After -FI_EAGAIN nothing has happened, and the choice is open.
 */
int shm_issue(struct shm_peer *peer, const struct shm_request *request);

/* Answers an op of the peer, now or when there is room. An op must be reserved. */
void shm_ack(struct shm_peer *peer, uint64_t remote, int err);

/* The same for an op that is through, and that this frees. */
void shm_ack_and_free(struct shm_op *op, int err);

/* Queues an ACK that carries bytes from malloc(), and takes those over. */
void shm_ack_later(struct shm_peer *peer, uint64_t remote, int err, struct iovec bytes);

int shm_send_on_ack(struct shm_op *op, const struct wire_fields *fields, const void *body);

#endif
