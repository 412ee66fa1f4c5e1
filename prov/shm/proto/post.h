/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends and accesses go to their peer in order, or queue in its backlog until they can. */
#ifndef SHM_PROTO_POST_H
#define SHM_PROTO_POST_H

#include "shm/core/op.h"

/* Takes a checked request. -FI_EBUSY: see peer.h. */
ssize_t shm_post(struct shm_iface *iface, const struct shm_request *request);

void shm_backlog_flush(struct shm_peer *peer);

/* Whether a post that got -FI_EAGAIN would get it again, so that the program may be waiting. */
bool shm_post_is_refusing(struct shm_peer *peer);

/* Cancels a request on which its peer has not begun, or gives -FI_ENOENT. */
int shm_request_cancel(struct shm_iface *iface, const void *context);

#endif
