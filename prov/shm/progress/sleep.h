/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint as a source of waits: they poll it, and have it woken while they sleep. */
#ifndef SHM_PROGRESS_SLEEP_H
#define SHM_PROGRESS_SLEEP_H

#include "shm/core/iface.h"

void shm_waits_init(struct shm_iface *iface);

/* Makes the endpoint a source of a wait that has the same lock. */
int shm_waits_add(struct shm_iface *iface, struct util_wait *wait);
void shm_waits_remove(struct shm_iface *iface, struct util_wait *wait);
void shm_waits_destroy(struct shm_iface *iface);

#endif
