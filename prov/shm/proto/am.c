/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Active message: an access in one record, which its target serves and answers in one. */
#include "shm/core/comp.h"
#include "shm/proto/access.h"
#include "shm/proto/protocols.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/remote.h"
#include "util/atomic.h"

#include <stdlib.h>

/* How many bytes of operands and comparands go with an access of this length. */
static ALWAYS_INLINE size_t operands_size(union wire_access access, size_t len)
{
	if (!(shm_rights_for(access) & WIRE_MAY_WRITE))
		return 0;
	return access.is_atomic && util_atomic_compares(access.op) ? 2 * len : len;
}

/* Only a device can fail. */
static int fill(struct shm_peer *peer, char *body, const struct shm_request *request,
		size_t operands)
{
	const size_t len = min_u64(operands, request->len);

	copy_bytes(body, request->ranges, shm_ranges_size(request->access));
	body += shm_ranges_size(request->access);
	if (len && shm_lane_fill(peer, body, WIRE_MODE_CACHE, request->buffer.iov,
				 request->buffer.count, 0, len))
		return -FI_EIO;
	return operands > len ? hmem_gather(body + len, request->comparands.iov,
					    request->comparands.count, 0, len) :
				0;
}

/* The record goes first, and an op is filled in while it travels. */
static int issue(struct shm_peer *peer, const struct shm_request *request, enum wire_copy_mode mode)
{
	const size_t operands = operands_size(request->access, request->len);
	const size_t gap = operands > WIRE_SHORT_MAX ? shm_lane_gap(peer, operands, mode) : 0;
	struct wire_fields fields = shm_access_fields(request, WIRE_AM, operands);
	struct wire_record *record = shm_lane_reserve(peer, fields.len + gap);
	struct shm_op *op = NULL;

	if (!record || peer->ops.unanswered[true] >= shm_env.tx_size)
		return -FI_EAGAIN;
	if (unlikely(fill(peer, wire_record_body(record, fields.len), request, operands))) {
		/* What it has left there could pass for a record. */
		memset(wire_record_body(record, fields.len), 0, fields.len);
		shm_access_refuse(peer, request->flags, request->context, -FI_EIO);
		return 0;
	}
	/* Only the target can say that it has succeeded, which nobody asks of an inject. */
	if (!(request->flags & SHM_SILENT) || shm_tx_counter(peer->iface, request->flags)) {
		op = shm_access_new(peer, &shm_proto_am);
		fields.op = op->id;
		fields.ticket = shm_op_draw_ticket(op);
	}
	fields.flags |= gap ? WIRE_SPACED : 0;
	shm_lane_publish(peer, &fields);
	shm_remote_call(peer);
	if (operands > WIRE_SHORT_MAX)
		shm_lane_expect_again(peer, fields.len, gap);
	if (shm_access_keeps_order(peer, request))
		shm_lane_end_access(peer);
	if (op) {
		shm_op_keep(op, request, mode);
		shm_op_wait(op, SHM_AWAITING_ACK);
	}
	return 0;
}

/* A device's memory changes in a copy, which every atomic on it in this process locks. */
static NOINLINE int apply_on_device(struct util_atomic *atomic, const struct iovec *part)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static alignas(CACHE_LINE) char copy[WIRE_EAGER_MAX];
	int err;

	pthread_mutex_lock(&mutex);
	err = hmem_gather(copy, part, 1, 0, part->iov_len);
	util_atomic_apply(atomic, copy, part->iov_len);
	if (!err && atomic->op != FI_ATOMIC_READ)
		err = hmem_scatter(part, 1, 0, copy, part->iov_len);
	pthread_mutex_unlock(&mutex);
	return err;
}

static ALWAYS_INLINE struct util_atomic atomic_of(union wire_access access, const char *operands,
						  size_t len, char *results)
{
	return (struct util_atomic){ access.datatype, access.op, operands,
				     util_atomic_compares(access.op) ? operands + len : NULL,
				     results };
}

/* Its results, if it fetches any, go where told. Only a device can fail. */
static int perform(const struct shm_served *served, const char *operands, char *results)
{
	const struct shm_target *target = &served->target;
	struct util_atomic atomic = atomic_of(served->access, operands, served->len, results);
	int err = 0;

	if (!served->access.is_atomic)
		return results ? hmem_gather(results, target->iov, target->iov_count, 0,
					     served->len) :
				 hmem_scatter(target->iov, target->iov_count, 0, operands,
					      served->len);
	for (size_t i = 0; i < target->iov_count; i++) {
		if (!hmem_is_device(target->iov[i].iov_base))
			util_atomic_apply(&atomic, target->iov[i].iov_base, target->iov[i].iov_len);
		else if (apply_on_device(&atomic, &target->iov[i]))
			err = -FI_EIO;
	}
	return err;
}

/* An atomic cannot be repeated, so a place for its results is found first. Or -FI_EAGAIN. */
static int perform_and_answer(struct shm_peer *peer, const struct shm_served *served,
			      const char *operands, uint64_t remote)
{
	struct wire_record *record = shm_lane_reserve(peer, served->len);
	char *results = record ? wire_record_body(record, served->len) : malloc(served->len + 1);
	const int err = results ? perform(served, operands, results) : -FI_EAGAIN;

	if (record)
		shm_lane_publish(peer, &(struct wire_fields){ WIRE_ACK, 0, (uint16_t)served->len,
							      (uint64_t)-err, .op = remote });
	else if (results)
		shm_ack_later(peer, remote, err, (struct iovec){ results, served->len });
	return err;
}

static ALWAYS_INLINE bool is_well_formed(const struct wire_fields *fields, size_t len)
{
	const union wire_access access = { .tag = fields->tag };

	return len <= (access.fetches || access.is_atomic ? WIRE_EAGER_MAX : WIRE_WRITE_MAX) &&
	       fields->len == shm_ranges_size(access) + operands_size(access, len) &&
	       (!access.is_atomic || util_atomic_size(access.datatype, access.op));
}

static bool splits_an_element(const struct shm_served *served)
{
	const size_t element = served->access.is_atomic ? util_atomic_size(served->access.datatype,
									   served->access.op) :
							  1;

	for (size_t i = 0; i < served->target.iov_count; i++)
		if (served->target.iov[i].iov_len & (element - 1))
			return true;
	return false;
}

static NOINLINE int serve(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct wire_range ranges[WIRE_IOV_MAX];
	struct shm_served served;
	int err;

	if (shm_served_read(&served, ranges, fields, body) || !is_well_formed(fields, served.len))
		return -EPROTO;

	const char *operands = (const char *)body + shm_ranges_size(served.access);

	err = shm_mr_resolve(peer->iface, &served.target, ranges, served.access.range_count,
			     shm_rights_for(served.access), true);
	if (!err && splits_an_element(&served))
		err = -FI_EINVAL;
	if (!err && served.access.fetches) {
		err = perform_and_answer(peer, &served, operands, fields->op);
	} else if (err != -FI_EAGAIN) {
		err = err ? err : perform(&served, operands, NULL);
		shm_ack(peer, fields->op, err);
	}
	if (!err)
		shm_served_report(peer, &served);
	return err == -FI_EAGAIN ? err : 0;
}

/* Serves a short access to one range or element, of which nobody here has to be told. */
static ALWAYS_INLINE int serve_fast(struct shm_peer *peer, const struct wire_fields *fields,
				    const struct wire_range *body)
{
	const union wire_access access = { .tag = fields->tag };
	struct util_cntr *const *counters = peer->iface->comp.counters;
	const struct wire_range range = *body;
	const struct wire_fields answer = { WIRE_ACK,
					    .len = access.fetches ? (uint16_t)range.len : 0,
					    .op = fields->op };

	if (access.range_count != 1 || fields->flags || counters[SHM_COUNT_REMOTE_READ] ||
	    counters[SHM_COUNT_REMOTE_WRITE] || range.len - 1 >= WIRE_SHORT_MAX ||
	    !is_well_formed(fields, range.len) ||
	    (access.is_atomic && range.len != util_atomic_size(access.datatype, access.op)))
		return -FI_EAGAIN;

	void *start = shm_mr_resolve_fast(peer->iface, &range, shm_rights_for(access));
	struct wire_record *record = start ? lane_reserve(&peer->tx.writer, answer.len) : NULL;

	if (!record)
		return -FI_EAGAIN;
	char *results = answer.len ? wire_record_body(record, answer.len) : NULL;
	struct util_atomic atomic = atomic_of(access, (const char *)(body + 1), range.len, results);

	if (access.is_atomic)
		util_atomic_apply(&atomic, start, range.len);
	else
		copy_bytes(results ? results : start, results ? start : body + 1, range.len);
	if (answer.op)
		shm_lane_publish(peer, &answer);
	return 0;
}

static int on_first_record(struct shm_peer *peer, const struct wire_fields *fields,
			   const void *body)
{
	return serve_fast(peer, fields, body) ? serve(peer, fields, body) : 0;
}

const struct shm_proto shm_proto_am = {
	.kind = WIRE_AM,
	.issue = issue,
	.on_first_record = on_first_record,
	.on_record = shm_access_on_ack,
};
