/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/rma_target.h"

#include "base/iov.h"
#include "shm/core/comp.h"
#include "shm/core/mr_table.h"
#include "shm/proto/ack.h"
#include "shm/transport/lane_io.h"
#include "util/atomic.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

/* Gives 0, or a positive code. A target without its pages is left empty. */
static int reserve_pages(struct shm_rma_target *target)
{
	for (size_t region = 0, i = 0; i < target->iov_count; i++) {
		while (i == target->iov_ends[region])
			region++;
		const int err =
			util_mr_reserve(target->regions[region], &target->iov[i], target->modifies);

		if (err) {
			target->region_count = target->iov_count = 0;
			return -err;
		}
	}
	return 0;
}

static bool is_first_use(const struct shm_rma_target *target, size_t i)
{
	for (size_t before = 0; before < i; before++)
		if (target->regions[before] == target->regions[i])
			return false;
	return true;
}

static void report(struct shm_peer *peer, const struct shm_rma_target *target)
{
	const bool counts_as_write = target->flags & FI_REMOTE_WRITE;
	struct util_cntr *counter =
		peer->iface->comp
			.counters[counts_as_write ? SHM_COUNT_REMOTE_WRITE : SHM_COUNT_REMOTE_READ];

	if (target->flags & FI_REMOTE_CQ_DATA)
		shm_report_rx(peer,
			      &(struct fi_cq_tagged_entry){ NULL, target->flags, target->len,
							    .data = target->data },
			      0, 0);
	if (counter)
		util_cntr_count(counter, false);
	for (size_t i = 0; target->modifies && i < target->region_count; i++)
		if (target->regions[i]->cntr && is_first_use(target, i))
			util_cntr_count(target->regions[i]->cntr, false);
}

void shm_rma_target_release(struct shm_op *op)
{
	for (size_t i = 0; i < op->target.region_count; i++)
		op->target.regions[i]->transfers--;
}

void shm_rma_target_finish(struct shm_op *op)
{
	if (!op->err)
		report(op->peer, &op->target);
	shm_rma_target_release(op);
	shm_ack_and_free(op, op->err);
}

/* A refused write arrives all the same, into nothing. */
static void start_sar(struct shm_peer *peer, const struct wire_fields *fields,
		      const struct shm_rma_target *target, int err)
{
	struct shm_op *op = shm_op_new(peer, SHM_RMA_TARGET);

	op->target = *target;
	op->iov = op->target.iov;
	op->iov_count = target->iov_count;
	op->size = target->len;
	op->remote = fields->op;
	op->err = err;
	op->mode = shm_mode_of_flags(fields->flags);
	for (size_t i = 0; i < target->region_count; i++)
		target->regions[i]->transfers++;
	if (fields->kind == WIRE_READ)
		shm_op_queue_reply(op, SHM_STREAMING);
	else
		shm_op_start_filling(op);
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

static ALWAYS_INLINE struct util_atomic atomic_of(const struct wire_fields *fields,
						  const char *payload, size_t len, char *results)
{
	const union wire_rma_header rma = { .tag = fields->tag };

	return (struct util_atomic){ rma.datatype, rma.op, payload,
				     util_atomic_compares(rma.op) ? payload + len : NULL, results };
}

/* Does a short access. Its results, if it has any, go where told. Gives 0, or a device's positive
 * code. */
static int perform(const struct wire_fields *fields, const struct shm_rma_target *target,
		   const char *payload, char *results)
{
	struct util_atomic atomic = atomic_of(fields, payload, target->len, results);
	bool failed = false;

	if (fields->kind == WIRE_WRITE)
		return hmem_scatter(target->iov, target->iov_count, 0, payload, target->len);
	if (fields->kind == WIRE_READ)
		return hmem_gather(results, target->iov, target->iov_count, 0, target->len);
	for (size_t i = 0; i < target->iov_count; i++) {
		if (hmem_is_device(target->iov[i].iov_base))
			failed |= apply_on_device(&atomic, &target->iov[i]) != 0;
		else
			util_atomic_apply(&atomic, target->iov[i].iov_base, target->iov[i].iov_len);
	}
	return failed ? FI_EIO : 0;
}

/* An atomic cannot be repeated, so a place for its results is found first. Gives FI_EAGAIN if there
 * is none, or what perform() does. */
static int perform_and_answer(struct shm_peer *peer, const struct wire_fields *fields,
			      const struct shm_rma_target *target, const char *payload)
{
	struct wire_fields answer = { WIRE_ACK, .len = (uint16_t)target->len, .op = fields->op };
	struct wire_record *record = shm_lane_reserve(peer, target->len);
	char *results = record ? wire_record_body(record, target->len) : malloc(target->len + 1);
	struct shm_op *op;

	if (!results)
		return FI_EAGAIN;
	const int err = perform(fields, target, payload, results);

	answer.tag = (uint64_t)err;
	if (record) {
		shm_lane_publish(peer, &answer);
		return err;
	}
	op = shm_op_new(peer, SHM_REPLY);
	op->remote = fields->op;
	op->bytes = results;
	op->size = target->len;
	op->err = err;
	shm_op_queue_reply(op, SHM_NEW);
	return err;
}

static ALWAYS_INLINE bool has_right_payload(const struct wire_fields *fields, size_t len,
					    size_t payload)
{
	const union wire_rma_header rma = { .tag = fields->tag };
	const size_t element = util_atomic_size(rma.datatype, rma.op);

	if ((fields->flags & WIRE_PLACED) || fields->kind == WIRE_READ)
		return !payload;
	if (fields->kind == WIRE_WRITE)
		return payload ? payload == len && len <= WIRE_WRITE_MAX :
				 !len || len > WIRE_EAGER_MAX;
	if (!element || len > WIRE_EAGER_MAX)
		return false;
	return payload == (rma.op == FI_ATOMIC_READ ? 0 : len << util_atomic_compares(rma.op));
}

static bool splits_an_element(const struct shm_rma_target *target, union wire_rma_header rma)
{
	const size_t element = util_atomic_size(rma.datatype, rma.op);

	for (size_t i = 0; i < target->iov_count; i++)
		if (target->iov[i].iov_len & (element - 1))
			return true;
	return false;
}

static ALWAYS_INLINE uint64_t describe(struct shm_rma_target *target,
				       const struct wire_fields *fields)
{
	const union wire_rma_header rma = { .tag = fields->tag };
	const bool atomic = fields->kind == WIRE_ATOMIC;
	const bool reads = fields->kind == WIRE_READ || (atomic && (fields->flags & WIRE_FETCH));

	target->modifies = atomic ? rma.op != FI_ATOMIC_READ : !reads;
	target->flags = (atomic ? FI_ATOMIC : FI_RMA) | (reads ? FI_REMOTE_READ : FI_REMOTE_WRITE) |
			(fields->flags & WIRE_HAS_DATA ? FI_REMOTE_CQ_DATA : 0);
	target->data = fields->data;
	return (target->modifies ? FI_REMOTE_WRITE : 0) |
	       (reads || !target->modifies ? FI_REMOTE_READ : 0);
}

/* Serves a short access to one range, of which nobody here has to be told. */
static ALWAYS_INLINE bool serve_fast(struct shm_peer *peer, const struct wire_fields *fields,
				     const struct wire_rma_iov *body)
{
	const union wire_rma_header rma = { .tag = fields->tag };
	struct util_cntr *const *counters = peer->iface->comp.counters;
	struct shm_rma_target target;

	if (rma.rma_iov_count != 1 || rma.wants_backing || (fields->flags & ~WIRE_FETCH) ||
	    fields->len < sizeof(*body) || peer->ops.filling || counters[SHM_COUNT_REMOTE_READ] ||
	    counters[SHM_COUNT_REMOTE_WRITE])
		return false;

	const struct wire_rma_iov rma_iov = *body;
	const size_t len = rma_iov.len;

	if (!len || len > SHM_SHORT_MAX ||
	    !has_right_payload(fields, len, fields->len - sizeof(*body)) ||
	    (fields->kind == WIRE_ATOMIC && len != util_atomic_size(rma.datatype, rma.op)))
		return false;

	void *start = shm_mr_resolve_fast(peer->iface, &rma_iov, describe(&target, fields));
	const struct wire_fields answer = {
		WIRE_ACK, .len = target.flags & FI_REMOTE_READ ? (uint16_t)len : 0, .op = fields->op
	};
	struct wire_record *record = start ? lane_reserve(&peer->tx.writer, answer.len) : NULL;

	if (!record)
		return false;
	char *results = answer.len ? wire_record_body(record, len) : NULL;
	struct util_atomic atomic = atomic_of(fields, (const char *)(body + 1), len, results);

	if (fields->kind == WIRE_ATOMIC)
		util_atomic_apply(&atomic, start, len);
	else
		copy_bytes(results ? results : start, results ? start : body + 1, len);
	if (answer.op || results)
		shm_lane_publish(peer, &answer);
	return true;
}

static NOINLINE int serve(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	const union wire_rma_header rma = { .tag = fields->tag };
	const size_t rma_iov_count = rma.rma_iov_count;
	const size_t rma_iovs_size = rma_iov_count * sizeof(struct wire_rma_iov);
	struct wire_rma_iov rma_iovs[WIRE_IOV_MAX];
	struct shm_rma_target target;
	int err;

	if (peer->ops.filling || rma_iov_count > WIRE_IOV_MAX || rma_iovs_size > fields->len)
		return -EPROTO;
	target.len = 0;
	for (size_t i = 0; i < rma_iov_count; i++) {
		rma_iovs[i] = ((const struct wire_rma_iov *)body)[i];
		if (__builtin_add_overflow(target.len, rma_iovs[i].len, &target.len))
			return -EPROTO;
	}
	if (!has_right_payload(fields, target.len, fields->len - rma_iovs_size))
		return -EPROTO;
	if (!shm_op_ready(peer->iface))
		return -EAGAIN;

	err = shm_mr_resolve(peer->iface, &target, rma_iovs, rma_iov_count,
			     describe(&target, fields));
	for (size_t i = 0; rma.wants_backing && i < target.region_count; i++)
		shm_mr_publish_backing(target.regions[i]);
	if (fields->flags & WIRE_PLACED) {
		report(peer, &target);
		return 0;
	}
	if (!err && fields->kind == WIRE_ATOMIC && splits_an_element(&target, rma))
		err = FI_EINVAL;
	if (!err)
		err = reserve_pages(&target);
	if (err == FI_EAGAIN)
		return -EAGAIN;
	if (target.len > WIRE_EAGER_MAX && fields->len == rma_iovs_size &&
	    (!err || fields->kind == WIRE_WRITE)) {
		start_sar(peer, fields, &target, err);
		return 0;
	}
	if (!err && (target.flags & FI_REMOTE_READ)) {
		err = perform_and_answer(peer, fields, &target, (const char *)body + rma_iovs_size);
		if (err == FI_EAGAIN)
			return -EAGAIN;
	} else {
		if (!err)
			err = perform(fields, &target, (const char *)body + rma_iovs_size, NULL);
		shm_ack(peer, fields->op, err);
	}
	if (!err)
		report(peer, &target);
	return 0;
}

int shm_handle_rma(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	return serve_fast(peer, fields, body) ? 0 : serve(peer, fields, body);
}
