/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/access.h"

#include "shm/core/comp.h"
#include "shm/transport/lane_io.h"

/* What a target may say of an access. Any other code is garbage. */
static const char *remedy_for(uint64_t code)
{
	switch (code) {
	case FI_ENOKEY:
		return "check the key, and that the region is still open";
	case FI_EIO:
		return "a copy with device memory has failed: see the log of the process that has "
		       "it";
	case FI_ENOSPC:
		return "the region's file system is full: enlarge it";
	case FI_EACCES:
	case FI_EFAULT:
	case FI_EINVAL:
		return "check the address, the length and the region's access rights";
	default:
		return NULL;
	}
}

static void log_refusal(struct shm_peer *peer, int err)
{
	util_warn(FI_LOG_EP_DATA, "an access to \"%s\" fails (%s): %s", shm_peer_label(peer),
		  util_core.strerror(-err), remedy_for((uint64_t)-err));
}

void shm_access_refuse(struct shm_peer *peer, uint64_t flags, void *context, int err)
{
	log_refusal(peer, err);
	shm_complete_tx(peer->iface, flags, context, err);
}

struct shm_op *shm_access_new(struct shm_peer *peer, const struct shm_proto *proto)
{
	struct shm_op *op = shm_op_new(peer, proto, SHM_ACCESS);

	if (peer->access_modes.timing)
		shm_op_set_barrier(op);
	return op;
}

void shm_access_finish(struct shm_op *op, int err)
{
	struct shm_peer *peer = op->peer;

	if (err)
		log_refusal(peer, err);
	else if (op == peer->ops.barrier && peer->access_modes.timing)
		shm_access_modes_learn(&peer->access_modes, op->request.len, os_now());
	shm_op_finish(op, err);
}

int shm_access_on_ack(struct shm_op *op, const struct wire_fields *fields, const void *body)
{
	const struct shm_payload *payload = &op->payload;

	if (fields->kind != WIRE_ACK || op->step != SHM_AWAITING_ACK ||
	    (fields->tag && !remedy_for(fields->tag)))
		return -EPROTO;
	if (!fields->tag && op->request.access.fetches) {
		if (fields->len != payload->end - payload->done)
			return -EPROTO;
		if (shm_lane_scatter(op->peer, payload->iov, payload->iov_count, payload->done,
				     body, fields->len))
			op->payload.err = -FI_EIO;
	}
	shm_lane_note_answer(op->peer, op->position);
	shm_access_finish(op, fields->tag ? -(int)fields->tag : payload->err);
	return 0;
}

int shm_inject_on_ack(struct shm_peer *peer, const struct wire_fields *fields)
{
	if (!remedy_for(fields->tag))
		return -EPROTO;
	shm_access_refuse(peer, FI_RMA | FI_WRITE, NULL, -(int)fields->tag);
	return 0;
}

int shm_served_read(struct shm_served *served, struct wire_range ranges[WIRE_IOV_MAX],
		    const struct wire_fields *fields, const void *body)
{
	served->access.tag = fields->tag;
	served->has_data = fields->flags & WIRE_HAS_DATA;
	served->data = fields->data;
	served->len = 0;
	if (served->access.range_count > WIRE_IOV_MAX ||
	    shm_ranges_size(served->access) > fields->len)
		return -EPROTO;
	for (size_t i = 0; i < served->access.range_count; i++) {
		ranges[i] = ((const struct wire_range *)body)[i];
		if (__builtin_add_overflow(served->len, ranges[i].len, &served->len))
			return -EPROTO;
	}
	return 0;
}

static bool is_first_use(const struct shm_target *target, size_t i)
{
	for (size_t before = 0; before < i; before++)
		if (target->regions[before] == target->regions[i])
			return false;
	return true;
}

void shm_served_report(struct shm_peer *peer, const struct shm_served *served)
{
	const union wire_access access = served->access;
	const struct shm_target *target = &served->target;
	const uint64_t flags = (access.is_atomic ? FI_ATOMIC : FI_RMA) |
			       (access.fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE) |
			       FI_REMOTE_CQ_DATA;
	struct util_cntr *counter =
		peer->iface->comp
			.counters[access.fetches ? SHM_COUNT_REMOTE_READ : SHM_COUNT_REMOTE_WRITE];

	if (served->has_data)
		shm_report_rx(peer,
			      &(struct fi_cq_tagged_entry){ NULL, flags, served->len,
							    .data = served->data },
			      0, 0);
	if (counter)
		util_cntr_count(counter, false);
	for (size_t i = 0; (shm_rights_for(access) & WIRE_MAY_WRITE) && i < target->region_count;
	     i++)
		if (target->regions[i]->cntr && is_first_use(target, i))
			util_cntr_count(target->regions[i]->cntr, false);
}

int shm_access_write_notice(struct shm_peer *peer, const struct shm_request *request,
			    enum wire_kind kind)
{
	const struct wire_fields fields = shm_access_fields(request, kind, 0);

	return shm_access_needs_notice(peer, request, peer->remote.flags) ?
		       shm_lane_write(peer, &fields, request->ranges) :
		       0;
}

/* The access has happened, even if its regions have closed since. */
int shm_access_on_notice(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct wire_range ranges[WIRE_IOV_MAX];
	struct shm_served served;

	if (shm_served_read(&served, ranges, fields, body) ||
	    fields->len != shm_ranges_size(served.access))
		return -EPROTO;
	shm_mr_resolve(peer->iface, &served.target, ranges, served.access.range_count,
		       shm_rights_for(served.access), false);
	shm_served_report(peer, &served);
	return 0;
}
