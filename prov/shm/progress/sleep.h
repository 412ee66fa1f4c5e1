/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint as a source of waits: they poll it, and have it woken while they sleep. */
#ifndef SHM_PROGRESS_SLEEP_H
#define SHM_PROGRESS_SLEEP_H

#include "shm/core/iface.h"

void shm_waits_init(struct shm_iface *iface);

void shm_waits_destroy(struct shm_iface *iface);

#endif
