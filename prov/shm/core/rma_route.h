/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How a large access moves if there is no window. A CMA copy needs nothing of the target, but the
   kernel pins each page, and two copies through the lane can take half as long. So the initiator
   times its accesses, which go one at a time, by direction and size class. */
#ifndef SHM_CORE_RMA_ROUTE_H
#define SHM_CORE_RMA_ROUTE_H

#include "shm/core/copy_mode.h"

enum shm_route {
	SHM_ROUTE_ASSISTED_CMA,
	SHM_ROUTE_CMA,
	SHM_ROUTE_LANE,
	SHM_ROUTE_LANE_PAST_CACHE,
} PACKED;

struct shm_routes {
	/* For writes and for reads. NULL until there has been an access. */
	struct shm_chooser (*choosers)[SHM_SIZE_CLASSES];
	/* Of the access that is under way. */
	struct shm_chooser *chooser;
	unsigned int usable;
	uint64_t since;
	/* The time that stalls of the lane have cost. */
	uint64_t debt;
};

static inline bool shm_route_is_lane(enum shm_route route)
{
	return route >= SHM_ROUTE_LANE;
}

/* Picks the route of an access, and starts to time it. */
enum shm_route shm_route_start(struct shm_routes *routes, size_t size, bool reads,
			       bool may_use_lane, uint64_t now);
/* That access is over, or has been given up on. */
void shm_route_end(struct shm_routes *routes, size_t size, uint64_t now);
void shm_routes_destroy(const struct shm_routes *routes);

#endif
