/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* FI_TRIGGER: requests that wait for a counter. */
#ifndef SHM_PROTO_TRIGGER_H
#define SHM_PROTO_TRIGGER_H

#include "shm/api/ep.h"

/* Outside the guard. */
ssize_t shm_trigger_add(struct shm_ep *ep, const struct shm_request *request);

/* Posts the requests whose counters have got there. True if there were any. */
bool shm_triggers_run(struct shm_ep *ep);
bool shm_trigger_cancel(struct shm_ep *ep, const void *context);
void shm_triggers_drop(struct shm_ep *ep);

#endif
