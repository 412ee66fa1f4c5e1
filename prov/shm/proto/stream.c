/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Stream: a read or a write whose bytes go in DATA records, and which its target serves. */
#include "shm/proto/access.h"
#include "shm/proto/protocols.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/remote.h"

/* One that has had no effect so far can be cancelled. */
static int announce(struct shm_op *op, bool with_ticket)
{
	const struct shm_request *request = &op->request;
	const struct wire_span span = { op->payload.done, op->payload.end };
	struct wire_fields fields = shm_access_fields(request, WIRE_STREAM, sizeof(span));
	struct wire_record *record = shm_lane_reserve(op->peer, fields.len);
	char *body;

	if (!record)
		return -FI_EAGAIN;
	body = wire_record_body(record, fields.len);
	memcpy(body, request->ranges, shm_ranges_size(request->access));
	memcpy(body + shm_ranges_size(request->access), &span, sizeof(span));
	fields.flags |= shm_mode_flag(op->payload.mode);
	fields.op = op->id;
	fields.ticket = with_ticket ? shm_op_draw_ticket(op) : 0;
	shm_lane_publish(op->peer, &fields);
	return 0;
}

/* The target has read a read's record long before it is through with the region. */
static int go_on(struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	if (!op->request.access.fetches) {
		if (shm_lane_write_data(peer, &op->payload, 0)) {
			shm_op_defer(op, SHM_STREAMING);
			return -FI_EAGAIN;
		}
		shm_lane_end_access(peer);
	} else if (shm_access_keeps_order(peer, &op->request)) {
		shm_op_set_barrier(op);
	}
	shm_op_wait(op, SHM_AWAITING_ACK);
	return 0;
}

static int issue(struct shm_peer *peer, const struct shm_request *request, enum wire_copy_mode mode)
{
	struct shm_op *op;

	if (peer->ops.unanswered[true] >= shm_env.tx_size ||
	    !shm_lane_reserve(peer, shm_ranges_size(request->access) + sizeof(struct wire_span)))
		return -FI_EAGAIN;
	op = shm_access_new(peer, &shm_proto_stream);
	shm_op_keep(op, request, mode);
	announce(op, true);
	go_on(op);
	shm_remote_call(peer);
	return 0;
}

int shm_stream_resume(struct shm_op *op)
{
	return op->step == SHM_ANNOUNCING && announce(op, false) ? -FI_EAGAIN : go_on(op);
}

static void release_regions(struct shm_op *op, int err)
{
	for (size_t i = 0; i < op->served.target.region_count; i++)
		shm_mr_release(op->served.target.regions[i]);
}

/* A region may close between two records. The rest of a write then arrives into nothing. */
static void check_regions(struct shm_op *op)
{
	for (size_t i = 0; i < op->served.target.region_count; i++) {
		if (load_acquire(&op->served.target.regions[i]->closed)) {
			op->payload.err = -FI_ENOKEY;
			op->payload.iov_count = 0;
		}
	}
}

static void finish_serving(struct shm_op *op)
{
	if (!op->payload.err)
		shm_served_report(op->peer, &op->served);
	release_regions(op, 0);
	shm_ack_and_free(op, op->payload.err);
}

static int resume(struct shm_op *op)
{
	if (op->role == SHM_ACCESS)
		return shm_stream_resume(op);
	check_regions(op);
	if (!op->payload.err && shm_lane_write_data(op->peer, &op->payload, op->remote))
		return -FI_EAGAIN;
	finish_serving(op);
	return 0;
}

static int on_first_record(struct shm_peer *peer, const struct wire_fields *fields,
			   const void *body)
{
	struct wire_range ranges[WIRE_IOV_MAX];
	struct shm_served served;
	struct wire_span span;
	struct shm_op *op;
	int err;

	if (shm_served_read(&served, ranges, fields, body) || served.access.is_atomic ||
	    !fields->op || fields->len != shm_ranges_size(served.access) + sizeof(span))
		return -EPROTO;
	memcpy(&span, (const char *)body + shm_ranges_size(served.access), sizeof(span));
	if (span.start >= span.end || span.end > served.len)
		return -EPROTO;
	err = shm_mr_resolve(peer->iface, &served.target, ranges, served.access.range_count,
			     shm_rights_for(served.access), true);
	if (err == -FI_EAGAIN)
		return err;
	for (size_t i = 0; i < served.target.region_count; i++)
		served.target.regions[i]->holders++;
	op = shm_op_new(peer, &shm_proto_stream, SHM_TARGET);
	op->remote = fields->op;
	op->served = served;
	op->payload = (struct shm_payload){ op->served.target.iov,
					    served.target.iov_count,
					    span.start,
					    span.end,
					    shm_mode_of_flags(fields->flags),
					    err };
	if (served.access.fetches)
		shm_op_defer(op, SHM_STREAMING);
	else
		shm_op_start_filling(op);
	return 0;
}

int shm_stream_on_record(struct shm_op *op, const struct wire_fields *fields, const void *body)
{
	if (op->role == SHM_ACCESS && fields->kind == WIRE_DATA && op->step == SHM_AWAITING_ACK &&
	    op->request.access.fetches)
		return shm_lane_read_data(op->peer, &op->payload, fields, body);
	if (op->role == SHM_ACCESS)
		return shm_access_on_ack(op, fields, body);
	check_regions(op);
	if (op->step != SHM_FILLING || shm_lane_read_data(op->peer, &op->payload, fields, body))
		return -EPROTO;
	if (op->payload.done == op->payload.end)
		finish_serving(op);
	return 0;
}

const struct shm_proto shm_proto_stream = {
	.kind = WIRE_STREAM,
	.issue = issue,
	.resume = resume,
	.on_first_record = on_first_record,
	.on_record = shm_stream_on_record,
	.abort = release_regions,
};
