/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One-sided operations at their target. Inside the guard. */
#ifndef SHM_PROTO_RMA_TARGET_H
#define SHM_PROTO_RMA_TARGET_H

#include "shm/core/peer.h"

/* Finds spans in our regions. Gives 0, or the positive code with which to refuse them. */
int shm_mr_resolve(struct shm_ep *ep, struct shm_rma_target *target,
		   const struct wire_rma_iov *rma_iovs, size_t count, uint64_t rights);

/* Takes a WRITE, a READ or an ATOMIC. */
int shm_handle_rma(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* For a streamed one: reports, answers and frees it; or only lets go of its regions. */
void shm_rma_target_finish(struct shm_op *op);
void shm_rma_target_release(struct shm_op *op);

#endif
