/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/ack.h"

#include "shm/transport/lane_io.h"

bool shm_ack_write(struct shm_peer *peer, uint64_t remote, int err, const void *bytes, size_t len)
{
	const struct wire_fields fields = {
		.kind = WIRE_ACK,
		.len = (uint16_t)len,
		.tag = (uint64_t)err,
		.op = remote,
	};

	return shm_lane_write(peer, &fields, bytes);
}

void shm_ack(struct shm_peer *peer, uint64_t remote, int err)
{
	struct shm_op *op;

	if ((!remote && !err) || shm_ack_write(peer, remote, err, NULL, 0))
		return;
	op = shm_op_new(peer, SHM_REPLY);
	op->remote = remote;
	op->err = err;
	shm_op_queue_reply(op, SHM_NEW);
}

void shm_ack_and_free(struct shm_op *op, int err)
{
	struct shm_peer *peer = op->peer;
	const uint64_t remote = op->remote;

	shm_op_free(op);
	shm_ack(peer, remote, err);
}
