/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* FI_TRIGGER: requests that wait for a counter. */
#ifndef SHM_PROTO_TRIGGER_H
#define SHM_PROTO_TRIGGER_H

#include "shm/core/iface.h"

void shm_triggers_init(struct shm_iface *iface);
int shm_trigger_add(struct shm_iface *iface, const struct shm_request *request,
		    struct util_cntr *cntr, uint64_t threshold);

/* Posts the requests whose counters have got there. True if there were any. */
bool shm_triggers_run(struct shm_iface *iface);

/* Or -FI_ENOENT. */
int shm_trigger_cancel(struct shm_iface *iface, const void *context);
void shm_triggers_drop(struct shm_iface *iface);

#endif
