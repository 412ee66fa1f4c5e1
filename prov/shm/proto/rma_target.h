/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One-sided operations at their target. */
#ifndef SHM_PROTO_RMA_TARGET_H
#define SHM_PROTO_RMA_TARGET_H

#include "shm/core/op.h"

/* Takes a WRITE, a READ or an ATOMIC. */
int shm_handle_rma(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* For one of several records: reports, answers and frees it; or only lets go of its regions. */
void shm_rma_target_finish(struct shm_op *op);
void shm_rma_target_release(struct shm_op *op);

#endif
