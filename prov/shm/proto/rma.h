/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One-sided operations at their initiator. */
#ifndef SHM_PROTO_RMA_H
#define SHM_PROTO_RMA_H

#include "shm/core/op.h"
#include "util/atomic.h"

/* A short access to one range: of one buffer, or an atomic on one element. */
struct shm_simple_rma {
	uint64_t flags;
	fi_addr_t addr;
	void *context;
	struct wire_rma_iov rma_iov;
	void *buf;
	struct util_atomic *atomic;
};

static inline void shm_rma_reset(struct shm_peer *peer)
{
	peer->ordered_until = peer->unordered_at = LANE_FIRST_POSITION;
}

/* No access may bypass the lane until the peer has read all that is in it now. */
static inline void shm_rma_order(struct shm_peer *peer)
{
	peer->ordered_until = shm_tx_position(peer);
}

/* Takes it if nothing is queued for its peer. False if it needs shm_post(). */
bool shm_rma_fast(struct shm_iface *iface, const struct shm_simple_rma *access);

/* True if the operation no longer holds up those behind it. It may be gone. */
bool shm_rma_issue(struct shm_op *op);

/* An access whose route was timed has succeeded. */
void shm_rma_end_route(struct shm_op *op);

/* For an access that its target is slow to serve: does it by CMA, if that can be. */
void shm_rma_on_timeout(struct shm_op *op);

/* Logs why a target refused an access, and returns the positive code. */
int shm_rma_refused(struct shm_peer *peer, int err);

#endif
