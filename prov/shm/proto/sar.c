/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* SAR, segmentation and reassembly: a message in DATA records, whether or not it has a receive. */
#include "shm/core/comp.h"
#include "shm/proto/message.h"
#include "shm/proto/protocols.h"
#include "shm/transport/lane_io.h"

static int resume(struct shm_op *op)
{
	if (shm_lane_write_data(op->peer, &op->payload, 0)) {
		shm_op_defer(op, SHM_STREAMING);
		return -FI_EAGAIN;
	}
	/* The whole message is in the receiver's file, where it outlives us. */
	shm_lane_end_message(op->peer, op->request.len);
	if (shm_awaits_delivery(op->peer->iface, op->request.flags))
		shm_op_wait(op, SHM_AWAITING_ACK);
	else
		shm_op_finish(op, op->payload.err);
	return 0;
}

static int issue(struct shm_peer *peer, const struct shm_request *request, enum wire_copy_mode mode)
{
	const struct wire_msg_header header = { request->len, shm_send_time(peer, request->len) };

	if (!shm_lane_reserve(peer, sizeof(header)))
		return -FI_EAGAIN;

	struct shm_op *op = shm_op_new(peer, &shm_proto_sar, SHM_SEND);
	struct wire_fields fields =
		shm_send_fields(request, WIRE_SAR, sizeof(header),
				shm_awaits_delivery(peer->iface, request->flags) ? op : NULL);

	fields.flags |= shm_mode_flag(mode);
	fields.ticket = shm_op_draw_ticket(op);
	shm_lane_write(peer, &fields, &header);
	shm_op_keep(op, request, mode);
	resume(op);
	return 0;
}

static int on_first_record(struct shm_peer *peer, const struct wire_fields *fields,
			   const void *body)
{
	const struct wire_msg_header header = *(const struct wire_msg_header *)body;
	const struct util_message message = shm_message_of(peer, fields, header.size);
	struct shm_match found;
	struct shm_op *op;
	int err;

	if (fields->len != sizeof(header) || !header.size || header.size > WIRE_SAR_MAX)
		return -EPROTO;
	err = shm_match(peer, &message, header.size, 0, &found);
	if (err)
		return err;
	op = shm_receive_new(peer, &shm_proto_sar, fields, &message, found);
	op->in.rts.header = header;
	shm_op_start_filling(op);
	return 0;
}

static int on_record(struct shm_op *op, const struct wire_fields *fields, const void *body)
{
	return (op->role == SHM_SEND ? shm_send_on_ack : shm_receive_on_data)(op, fields, body);
}

const struct shm_proto shm_proto_sar = {
	.kind = WIRE_SAR,
	.issue = issue,
	.resume = resume,
	.on_first_record = on_first_record,
	.on_record = on_record,
	.abort = shm_receive_abort,
};
