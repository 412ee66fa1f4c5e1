/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the protocols for accesses, that is RMA and atomics, share at either end. */
#ifndef SHM_PROTO_ACCESS_H
#define SHM_PROTO_ACCESS_H

#include "shm/core/op.h"

static ALWAYS_INLINE size_t shm_ranges_size(union wire_access access)
{
	return access.range_count * sizeof(struct wire_range);
}

/* The first record of an access, whose body is its ranges and this many bytes more. */
static ALWAYS_INLINE struct wire_fields shm_access_fields(const struct shm_request *request,
							  enum wire_kind kind, size_t more)
{
	return (struct wire_fields){ kind, shm_wire_flags(request->flags),
				     (uint16_t)(shm_ranges_size(request->access) + more),
				     request->access.tag, request->data };
}

/* Whether later accesses have to follow it. They may overtake a read unless told not to. */
static inline bool shm_access_keeps_order(const struct shm_peer *peer,
					  const struct shm_request *request)
{
	return (request->flags & (FI_RMA | FI_READ)) != (FI_RMA | FI_READ) ||
	       (peer->iface->order &
		(FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RAR | FI_ORDER_RMA_WAR | FI_ORDER_RMA_RAR));
}

/* Whether the target has to hear of a direct access to regions with these flags. */
static inline bool shm_access_needs_notice(const struct shm_peer *peer,
					   const struct shm_request *request, uint32_t region_flags)
{
	return ((region_flags & WIRE_COUNTED) &&
		(shm_rights_for(request->access) & WIRE_MAY_WRITE)) ||
	       (request->flags & FI_REMOTE_CQ_DATA) ||
	       shm_peer_has(peer, request->access.fetches ? WIRE_COUNTS_READS : WIRE_COUNTS_WRITES);
}

/* Tells it, in the record of a direct protocol. -FI_EAGAIN: there is no room. */
int shm_access_write_notice(struct shm_peer *peer, const struct shm_request *request,
			    enum wire_kind kind);
shm_record_handler shm_access_on_notice;

/* An op for an access. One that is being timed goes alone, so that the time is its own. */
struct shm_op *shm_access_new(struct shm_peer *peer, const struct shm_proto *proto);
void shm_access_finish(struct shm_op *op, int err);

/* Fails an access that has no op, and logs why. */
void shm_access_refuse(struct shm_peer *peer, uint64_t flags, void *context, int err);

int shm_access_on_ack(struct shm_op *op, const struct wire_fields *fields, const void *body);

/* An ACK without an op: the refusal of an inject, which has had no completion. */
int shm_inject_on_ack(struct shm_peer *peer, const struct wire_fields *fields);

/* Reads an access's record up to the end of its ranges, and leaves the target alone. Or -EPROTO. */
int shm_served_read(struct shm_served *served, struct wire_range ranges[WIRE_IOV_MAX],
		    const struct wire_fields *fields, const void *body);

/* Tells the target's CQ and counters of an access that has succeeded. */
void shm_served_report(struct shm_peer *peer, const struct shm_served *served);

#endif
