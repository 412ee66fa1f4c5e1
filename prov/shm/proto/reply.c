/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* ACKs: answering a peer's request, and taking the answer to a send. */
#include "shm/core/comp.h"
#include "shm/proto/protocols.h"
#include "shm/transport/lane_io.h"

#include <stdlib.h>

static int write_ack(struct shm_peer *peer, uint64_t remote, int err, struct iovec bytes)
{
	const struct wire_fields fields = { WIRE_ACK, 0, (uint16_t)bytes.iov_len, (uint64_t)-err,
					    .op = remote };

	return shm_lane_write(peer, &fields, bytes.iov_base);
}

static void free_bytes(struct shm_op *op, int err)
{
	free(op->reply.iov_base);
}

static int resume(struct shm_op *op)
{
	if (write_ack(op->peer, op->remote, op->payload.err, op->reply))
		return -FI_EAGAIN;
	free_bytes(op, 0);
	shm_op_free(op);
	return 0;
}

/* What is left of any protocol when only its ACK waits for room. */
static const struct shm_proto reply = { .kind = WIRE_ACK, .resume = resume, .abort = free_bytes };

void shm_ack_later(struct shm_peer *peer, uint64_t remote, int err, struct iovec bytes)
{
	struct shm_op *op = shm_op_new(peer, &reply, SHM_REPLY);

	op->remote = remote;
	op->payload.err = err;
	op->reply = bytes;
	shm_op_defer(op, SHM_ANNOUNCING);
}

void shm_ack(struct shm_peer *peer, uint64_t remote, int err)
{
	if (err)
		shm_lane_signal(peer, peer->rx.signals | WIRE_ACCESS_FAILED);
	if ((remote || err) && write_ack(peer, remote, err, (struct iovec){ 0 }))
		shm_ack_later(peer, remote, err, (struct iovec){ 0 });
}

void shm_ack_and_free(struct shm_op *op, int err)
{
	struct shm_peer *peer = op->peer;
	const uint64_t remote = op->remote;

	shm_op_free(op);
	if (remote)
		shm_ack(peer, remote, err);
}

int shm_send_on_ack(struct shm_op *op, const struct wire_fields *fields, const void *body)
{
	if (fields->kind != WIRE_ACK || op->step != SHM_AWAITING_ACK || fields->tag)
		return -EPROTO;
	shm_op_finish(op, op->payload.err);
	return 0;
}
