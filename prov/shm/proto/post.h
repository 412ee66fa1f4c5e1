/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends and accesses go to their peer in order, or queue until they can. With FI_TRIGGER, any
 * request first waits for a counter. */
#ifndef SHM_PROTO_POST_H
#define SHM_PROTO_POST_H

#include "shm/core/iface.h"
#include "shm/core/op.h"

/* Takes a checked request. -FI_EBUSY: see peer.h. */
ssize_t shm_post(struct shm_iface *iface, const struct shm_request *request);

void shm_backlog_flush(struct shm_peer *peer);

/* Whether a post that got -FI_EAGAIN would get it again, so that the program may be waiting. */
bool shm_post_is_refusing(struct shm_peer *peer);

/* Cancels a request on which its peer has not begun, or gives -FI_ENOENT. */
int shm_request_cancel(struct shm_iface *iface, const void *context);

void shm_triggers_init(struct shm_iface *iface);
int shm_trigger_add(struct shm_iface *iface, const struct shm_request *request,
		    struct util_cntr *cntr, uint64_t threshold);

/* Posts the requests whose counters have got there. True if there were any. */
bool shm_triggers_run(struct shm_iface *iface);

/* Or -FI_ENOENT. */
int shm_trigger_cancel(struct shm_iface *iface, const void *context);
void shm_triggers_drop(struct shm_iface *iface);

#endif
