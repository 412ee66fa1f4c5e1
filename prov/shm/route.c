/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/route.h"

#include "shm/os/cache.h"
#include "shm/os/clock.h"
#include "shm/wire/port.h"

/* Below this, the system call alone costs more than two copies. */
#define KERNEL_ABOVE (8 * KIB)
/* Messages that are more flights apart than this wait for the program, and not for the route. */
#define FLIGHTS_WHILE_BUSY 4
/* A route that lost is tried again after this many times what its trial wasted. */
#define PATIENCE 64
#define SAMPLES_PER_SHORT_ROUND 3
#define SLOW_ROUNDS_FOR_CHANGE 3
#define LONGEST_TRIAL 16
#define SHORTEST_WAIT (4 * MILLISECOND)
#define LONGEST_WAIT (2 * SECOND)

static void advise(struct shm_routes *routes, unsigned int index, enum wire_route route)
{
	routes->choices[index].current = route;
	routes->choices[index].sample_count = 0;
	routes->advice = (routes->advice & ~(3U << 2 * index)) | (uint32_t)route << 2 * index;
}

static void settle(struct shm_routes *routes, unsigned int index, enum wire_route route)
{
	routes->choices[index].best = route;
	routes->choices[index].trial_rounds = 0;
	advise(routes, index, route);
}

void shm_routes_init(struct shm_routes *routes)
{
	*routes = (struct shm_routes){ 0 };
	/* A kernel copy needs no shared memory, so a pair that talks once takes none. */
	for (unsigned int i = shm_size_class(SHM_OFFERED_ABOVE + 1); i < SHM_SIZE_CLASSES; i++)
		settle(routes, i, WIRE_ROUTE_KERNEL);
}

/* A round's first samples find cold caches, unless each goes all the way round the ring. */
static size_t round_length(size_t size)
{
	return size > WIRE_LARGE_EXTENT_SIZE ? SAMPLES_PER_SHORT_ROUND : SHM_SAMPLES_PER_ROUND;
}

/* Any sample may have met an interruption. */
static uint32_t median(uint32_t *samples, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		const uint32_t sample = samples[i];
		size_t at = i;

		for (; at && samples[at - 1] > sample; at--)
			samples[at] = samples[at - 1];
		samples[at] = sample;
	}
	return samples[count / 2];
}

static uint32_t blend(uint32_t old, uint32_t latest, uint32_t parts)
{
	return (uint32_t)(((uint64_t)old * (parts - 1) + latest) / parts);
}

static bool is_usable(enum wire_route route, const struct shm_sample *sample)
{
	if (route == WIRE_ROUTE_KERNEL)
		return sample->kernel_works && sample->size > KERNEL_ABOVE;
	return route == WIRE_ROUTE_CACHE || OS_CAN_BYPASS_CACHE;
}

static void judge_trial(struct shm_choice *choice, uint64_t now)
{
	const uint32_t cost = choice->trial_cost;
	const uint64_t spent = min_u64(now - choice->trial_start, LONGEST_WAIT);

	if (cost + cost / 16 < choice->best_cost) {
		/* Its last rounds may have been unlucky, so the loser soon has another chance. */
		choice->next_trial[choice->best] = now + SHORTEST_WAIT;
		choice->best = choice->current;
		choice->best_cost = cost;
		return;
	}
	const uint64_t wasted = spent * (cost - min_u64(cost, choice->best_cost)) / cost;

	choice->next_trial[choice->current] =
		now + clamp_u64(PATIENCE * (wasted + spent / 8), SHORTEST_WAIT, LONGEST_WAIT);
}

/* A route takes a while to get into its stride, which is cheap to wait for if it is close. */
static enum wire_route after_trial_round(struct shm_choice *choice, uint32_t cost, uint64_t now)
{
	choice->trial_cost = choice->trial_rounds++ ? blend(choice->trial_cost, cost, 2) : cost;
	if (choice->trial_cost / 2 < choice->best_cost && choice->trial_rounds < LONGEST_TRIAL &&
	    now - choice->trial_start < SHORTEST_WAIT / 2)
		return choice->current;
	choice->trial_rounds = 0;
	judge_trial(choice, now);
	return choice->best;
}

static enum wire_route after_round(struct shm_choice *choice, const struct shm_sample *sample,
				   uint32_t cost, uint64_t now)
{
	/* One slow round may be noise. Several mean that what was learned no longer holds. */
	choice->slow_rounds = cost / 2 > choice->best_cost ? choice->slow_rounds + 1 : 0;
	if (choice->slow_rounds == SLOW_ROUNDS_FOR_CHANGE || !choice->best_cost) {
		memset(choice->next_trial, 0, sizeof(choice->next_trial));
		choice->slow_rounds = 0;
		choice->best_cost = cost;
	} else if (choice->slow_rounds) {
		return choice->best;
	}
	choice->best_cost = blend(choice->best_cost, cost, 4);
	choice->trial_start = now;
	for (enum wire_route route = SHM_MEASURED_ROUTES; route--;)
		if (route != choice->best && now >= choice->next_trial[route] &&
		    is_usable(route, sample))
			return route;
	return choice->best;
}

/*
 * While a program is busy with messages, their spacing is what a route costs it in all: on both
 * sides, and in cache misses on its own buffers. Otherwise only their time in flight says anything.
 */
static uint32_t cost_of(struct shm_routes *routes, const struct shm_sample *sample, uint64_t now)
{
	const uint64_t flight = min_u64(now - sample->since, LONGEST_WAIT) * KIB / sample->size;
	const uint64_t spacing =
		min_u64(now - routes->last_sample_at, LONGEST_WAIT) * KIB / routes->bytes_since;

	routes->last_sample_at = now;
	routes->bytes_since = 0;
	return (uint32_t)clamp_u64(min_u64(FLIGHTS_WHILE_BUSY * flight, spacing), 1,
				   UINT32_MAX / 2);
}

static void measure(struct shm_routes *routes, unsigned int index, const struct shm_sample *sample)
{
	struct shm_choice *choice = &routes->choices[index];
	const uint64_t now = os_now();
	uint32_t cost = cost_of(routes, sample, now);

	if (sample->route != choice->current)
		return;
	choice->samples[choice->sample_count++] = cost;
	if (choice->sample_count < round_length(sample->size))
		return;
	cost = median(choice->samples, choice->sample_count);
	advise(routes, index,
	       choice->current == choice->best ? after_round(choice, sample, cost, now) :
						 after_trial_round(choice, cost, now));
}

bool shm_routes_learn(struct shm_routes *routes, const struct shm_sample *sample)
{
	const unsigned int index = shm_size_class(sample->size);
	struct shm_choice *choice = &routes->choices[index];
	const uint32_t before = routes->advice;

	routes->bytes_since += sample->size;
	if (!sample->since)
		return false;
	if (sample->leader && choice->two_way) {
		choice->two_way--;
		settle(routes, index,
		       shm_advised_route(load_relaxed(sample->leader), sample->size));
	} else {
		measure(routes, index, sample);
	}
	if (!is_usable(choice->current, sample))
		settle(routes, index,
		       is_usable(choice->best, sample) ? choice->best : WIRE_ROUTE_CACHE);
	return routes->advice != before;
}
