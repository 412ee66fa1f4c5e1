/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/rma_route.h"

#include "os/cache.h"
#include "os/clock.h"

#include <stdlib.h>

/* A median would hide the few long waits for a target that computes. */
#define LONGEST_STALL (200 * MICROSECOND)
#define COSTS_PER_STALL 4
/* A lane's new extent or an interruption stalls an access too, so this much is put up with. */
#define MOST_DEBT (10 * MILLISECOND)

enum shm_route shm_route_start(struct shm_routes *routes, size_t size, bool reads,
			       bool may_use_lane, uint64_t now)
{
	if (!routes->choosers)
		routes->choosers = calloc(2, sizeof(*routes->choosers));
	routes->chooser = routes->choosers ? &routes->choosers[reads][shm_size_class(size)] : NULL;
	if (!routes->chooser)
		return SHM_ROUTE_ASSISTED_CMA;
	routes->usable = 1U << SHM_ROUTE_ASSISTED_CMA | 1U << SHM_ROUTE_CMA;
	if (may_use_lane)
		routes->usable |= 1U << SHM_ROUTE_LANE |
				  (OS_CAN_BYPASS_CACHE ? 1U << SHM_ROUTE_LANE_PAST_CACHE : 0);
	if (!(routes->usable >> routes->chooser->current & 1))
		shm_chooser_settle(routes->chooser, SHM_ROUTE_ASSISTED_CMA);
	routes->since = now;
	return routes->chooser->current;
}

/* Stalls add to a debt, which the time of prompt accesses pays off. */
static bool lane_stalls_too_much(struct shm_routes *routes, uint64_t took, uint32_t cost)
{
	if (took < LONGEST_STALL || cost / COSTS_PER_STALL < routes->chooser->best_cost) {
		routes->debt -= min_u64(routes->debt, took);
		return false;
	}
	routes->debt = min_u64(routes->debt + took, MOST_DEBT);
	return routes->debt == MOST_DEBT;
}

void shm_route_end(struct shm_routes *routes, size_t size, uint64_t now)
{
	struct shm_chooser *chooser = routes->chooser;
	const uint64_t took = now - routes->since;
	const uint32_t cost = shm_cost_of(took, size);

	if (!chooser)
		return;
	if (!shm_route_is_lane(chooser->current) || !lane_stalls_too_much(routes, took, cost)) {
		shm_chooser_learn(chooser, cost, size, routes->usable, now);
		return;
	}
	shm_chooser_settle(chooser, shm_route_is_lane(chooser->best) ? SHM_ROUTE_ASSISTED_CMA :
								       chooser->best);
	shm_chooser_back_off(chooser, SHM_ROUTE_LANE, took, now);
	shm_chooser_back_off(chooser, SHM_ROUTE_LANE_PAST_CACHE, took, now);
	/* So the next round is not taken for a change, after which all would be tried again. */
	chooser->best_cost *= 2;
}

void shm_routes_destroy(const struct shm_routes *routes)
{
	free(routes->choosers);
}
