/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What an endpoint does by the clock, from within polls. In each scan it looks at each peer:
 * whether it lives, and whether it holds memory that it no longer needs. Each poll takes a few of
 * them.
 */
#ifndef SHM_PROGRESS_TIMER_H
#define SHM_PROGRESS_TIMER_H

#include "shm/core/iface.h"

/* The timer's period, unless a scan is under way. */
#define SHM_TICK (4 * MILLISECOND)

/* Does what is due, and returns when to call it again. */
uint64_t shm_timer_tick(struct util_source *source, uint64_t now);
void shm_timer_publish_depths(struct shm_iface *iface);

static inline bool shm_timer_is_scanning(const struct shm_iface *iface)
{
	return iface->timer.left_in_scan || iface->timer.lanes_left_in_scan;
}

/* The waits that drive an endpoint run its timer, and have it woken while they sleep. */
void shm_waits_init(struct shm_iface *iface);
void shm_waits_destroy(struct shm_iface *iface);

#endif
