/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The table of protocols, and the choice of one for a request. */
#ifndef SHM_PROTO_CHOOSE_H
#define SHM_PROTO_CHOOSE_H

#include "shm/core/op.h"

/* By the kind of their first record, from WIRE_EAGER on. */
extern const struct shm_proto *const shm_protos[WIRE_PROTOCOLS_END];

/*
 * Chooses a protocol for a request that has a lane and none ahead of it, and starts it there. From
 * then on it is that protocol's. After -FI_EAGAIN nothing has happened, and the choice is open.
 */
int shm_issue(struct shm_peer *peer, const struct shm_request *request);

#endif
