/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/route.h"

#include "shm/os/cache.h"
#include "shm/os/clock.h"

/* Below this, the system call alone costs more than two copies. */
#define KERNEL_ABOVE (8 * KIB)
/* A route that lost is tried again after this many times what its trial wasted. */
#define PATIENCE 64
#define SLOW_ROUNDS_FOR_CHANGE 3
#define LONGEST_TRIAL 16
#define SHORTEST_WAIT (4 * MILLISECOND)
#define LONGEST_WAIT (2 * SECOND)

static void advise(struct shm_routes *routes, unsigned int class, enum wire_route route)
{
	routes->classes[class].current = (uint8_t)route;
	routes->classes[class].sample_count = 0;
	routes->advice = (routes->advice & ~(3U << 2 * class)) | (uint32_t)route << 2 * class;
}

void shm_routes_init(struct shm_routes *routes)
{
	*routes = (struct shm_routes){ 0 };
	/* A kernel copy needs no shared memory, so a pair that talks once takes none. */
	for (unsigned int class = shm_size_class(SHM_OFFERED_ABOVE + 1); class < SHM_SIZE_CLASSES;
	     class ++) {
		routes->classes[class].best = WIRE_ROUTE_KERNEL;
		advise(routes, class, WIRE_ROUTE_KERNEL);
	}
}

/* The first samples of a round find cold caches, and any may have met an interruption. */
static uint32_t median(uint32_t *samples)
{
	for (size_t i = 1; i < SHM_SAMPLES_PER_ROUND; i++) {
		const uint32_t sample = samples[i];
		size_t at = i;

		for (; at && samples[at - 1] > sample; at--)
			samples[at] = samples[at - 1];
		samples[at] = sample;
	}
	return samples[SHM_SAMPLES_PER_ROUND / 2];
}

static bool is_usable(enum wire_route route, const struct shm_sample *sample)
{
	if (route == WIRE_ROUTE_KERNEL)
		return sample->kernel_works && sample->size > KERNEL_ABOVE;
	return route == WIRE_ROUTE_CACHE || OS_CAN_BYPASS_CACHE;
}

static void judge_trial(struct shm_size_class *class, uint32_t cost, uint64_t now)
{
	const uint64_t spent = min_u64(now - class->trial_start, LONGEST_WAIT);
	const uint32_t low = (uint32_t)min_u64(cost, class->best_cost);
	const uint32_t high = (uint32_t)max_u64(cost, class->best_cost);
	const uint64_t wasted = spent * (high - low) / cost;
	uint8_t loser = class->current;

	/* The other routes leave costs to the program, which finds its buffers out of its cache. */
	if (class->current == WIRE_ROUTE_CACHE ? cost - cost / 8 < class->best_cost :
						 cost + cost / 8 < class->best_cost) {
		loser = class->best;
		class->best = class->current;
		class->best_cost = cost;
	}
	class->next_trial[loser] =
		now + clamp_u64(PATIENCE * min_u64(wasted + spent / 8, LONGEST_WAIT), SHORTEST_WAIT,
				LONGEST_WAIT);
}

static enum wire_route next_route(struct shm_size_class *class, const struct shm_sample *sample,
				  uint64_t now)
{
	const uint32_t cost = median(class->samples);

	if (class->current != class->best) {
		/* A route takes a while to get into its stride, which is cheap to wait for if it is
		 * close. */
		class->trial_cost = class->trial_rounds++ ?
					    (uint32_t)(((uint64_t) class->trial_cost + cost) / 2) :
					    cost;
		if (class->trial_cost / 2 < class->best_cost &&
		    class->trial_rounds < LONGEST_TRIAL &&
		    (now - class->trial_start < SHORTEST_WAIT / 2))
			return (enum wire_route) class->current;
		class->trial_rounds = 0;
		judge_trial(class, class->trial_cost, now);
		return (enum wire_route) class->best;
	}
	/* One slow round may be noise. Several mean that what was learned no longer holds. */
	class->slow_rounds = cost / 2 > class->best_cost ? class->slow_rounds + 1 : 0;
	if (class->slow_rounds == SLOW_ROUNDS_FOR_CHANGE || !class->best_cost) {
		memset(class->next_trial, 0, sizeof(class->next_trial));
		class->slow_rounds = 0;
		class->best_cost = cost;
	} else if (class->slow_rounds) {
		return (enum wire_route) class->best;
	}
	class->best_cost = (uint32_t)((3 * (uint64_t) class->best_cost + cost) / 4);
	class->trial_start = now;
	for (unsigned int i = SHM_MEASURED_ROUTES; i--;)
		if (i != class->best && now >= class->next_trial[i] &&
		    is_usable((enum wire_route)i, sample))
			return (enum wire_route)i;
	return (enum wire_route) class->best;
}

bool shm_routes_learn(struct shm_routes *routes, const struct shm_sample *sample)
{
	const unsigned int index = shm_size_class(sample->size);
	struct shm_size_class *class = &routes->classes[index];
	const uint32_t before = routes->advice;

	routes->bytes_since += sample->size;
	if (!sample->since)
		return false;

	/* Where messages queue, their time in flight says nothing, and their spacing is the cost.
	 */
	const uint64_t now = os_now();
	const uint64_t flight = min_u64(now - sample->since, LONGEST_WAIT) * KIB / sample->size;
	const uint64_t spacing =
		min_u64(now - routes->last_sample_at, LONGEST_WAIT) * KIB / routes->bytes_since;

	routes->last_sample_at = now;
	routes->bytes_since = 0;
	if (!is_usable((enum wire_route) class->current, sample)) {
		if (class->best == class->current)
			class->best = WIRE_ROUTE_CACHE;
		advise(routes, index, (enum wire_route) class->best);
	} else if (sample->route == class->current) {
		class->samples[class->sample_count++] =
			(uint32_t)clamp_u64(min_u64(flight, spacing), 1, UINT32_MAX);
		if (class->sample_count == SHM_SAMPLES_PER_ROUND)
			advise(routes, index, next_route(class, sample, now));
	}
	return routes->advice != before;
}
