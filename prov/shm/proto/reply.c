/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/reply.h"

#include "shm/proto/ack.h"
#include "shm/proto/rma_target.h"
#include "shm/transport/lane_io.h"

/* False if it has to go on waiting. */
static bool write_reply(struct shm_op *op)
{
	if (op->step == SHM_SENDING_CTS) {
		const struct wire_fields fields = { WIRE_CTS, shm_mode_flag(op->mode),
						    0,	      op->id,
						    op->size, op->remote };

		if (!shm_lane_write(op->peer, &fields, NULL))
			return false;
		op->step = SHM_FILLING;
		shm_op_dequeue(op);
	} else if (op->role == SHM_REPLY) {
		if (!shm_ack_write(op->peer, op->remote, op->err, op->bytes, op->size))
			return false;
		shm_op_free(op);
	} else if (!shm_lane_write_data(op)) {
		return false;
	} else if (op->role == SHM_RMA_TARGET) {
		shm_rma_target_finish(op);
	} else {
		shm_op_await(op);
	}
	return true;
}

void shm_replies_flush(struct shm_peer *peer)
{
	while (!list_empty(&peer->ops.replies) &&
	       write_reply(list_first(&peer->ops.replies, struct shm_op, link)))
		continue;
}
