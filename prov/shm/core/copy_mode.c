/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/copy_mode.h"

#include "os/clock.h"
#include "os/cpu.h"
#include "wire/port.h"

#include <stdlib.h>
#include <string.h>

/* A choice that lost is tried again after this many times what its trial wasted. The best then has
   to warm its caches again, which wastes as much and is not seen. */
#define BACKOFF 256
#define SAMPLES_PER_SHORT_ROUND 3
#define SLOW_ROUNDS_FOR_CHANGE 3
#define LONGEST_TRIAL 16
#define SHORTEST_WAIT (4 * MILLISECOND)
#define LONGEST_WAIT (2 * SECOND)
/* A receiver without a core is late with its receives, and a longer message should wait for one. */
#define OVERSUBSCRIBED_CMA_ABOVE (32 * KIB)
/* Messages that are further apart than this many latencies measure the program, not the mode. */
#define FLIGHTS_WHILE_BUSY 4
#define LANE_MODES (1U << WIRE_MODE_CACHE | (OS_CAN_BYPASS_CACHE ? 1U << WIRE_MODE_MEMORY : 0))

uint32_t shm_cost_of(uint64_t duration, size_t size)
{
	return (uint32_t)clamp_u64(min_u64(duration, LONGEST_WAIT) * KIB / size, 1, UINT32_MAX / 2);
}

/* Makes a choice the best, without a trial. */
static void settle(struct shm_chooser *chooser, uint8_t choice)
{
	chooser->current = chooser->best = choice;
	chooser->sample_count = chooser->trial_rounds = 0;
}

/* Keeps a choice from being tried for long enough to make up for the time that it has wasted. */
static void back_off(struct shm_chooser *chooser, uint8_t choice, uint64_t wasted, uint64_t now)
{
	chooser->next_trial[choice] =
		now + clamp_u64(BACKOFF * wasted, SHORTEST_WAIT, LONGEST_WAIT);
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

static void judge_trial(struct shm_chooser *chooser, uint64_t now)
{
	const uint32_t cost = chooser->trial_cost;
	const uint64_t spent = min_u64(now - chooser->trial_start, LONGEST_WAIT);

	if (cost + cost / 16 < chooser->best_cost) {
		/* Its last rounds may have been unlucky, so the loser soon has another chance. */
		back_off(chooser, chooser->best, 0, now);
		chooser->best = chooser->current;
		chooser->best_cost = cost;
		return;
	}
	const uint64_t wasted = spent * (cost - min_u64(cost, chooser->best_cost)) / cost;

	back_off(chooser, chooser->current, wasted + spent / 8, now);
}

/* A choice needs some rounds to warm its caches, which cost little if it is nearly the best. */
static uint8_t after_trial_round(struct shm_chooser *chooser, uint32_t cost, uint64_t now)
{
	chooser->trial_cost = chooser->trial_rounds++ ? blend(chooser->trial_cost, cost, 2) : cost;
	if (chooser->trial_cost / 2 < chooser->best_cost && chooser->trial_rounds < LONGEST_TRIAL &&
	    now - chooser->trial_start < SHORTEST_WAIT / 2)
		return chooser->current;
	chooser->trial_rounds = 0;
	judge_trial(chooser, now);
	return chooser->best;
}

static uint8_t after_round(struct shm_chooser *chooser, uint32_t cost, unsigned int usable,
			   uint64_t now)
{
	/* One slow round may be noise. Several mean that what was learned no longer holds. */
	chooser->slow_rounds = cost / 2 > chooser->best_cost ? chooser->slow_rounds + 1 : 0;
	if (chooser->slow_rounds == SLOW_ROUNDS_FOR_CHANGE || !chooser->best_cost) {
		memset(chooser->next_trial, 0, sizeof(chooser->next_trial));
		chooser->slow_rounds = 0;
		chooser->best_cost = cost;
	} else if (chooser->slow_rounds) {
		return chooser->best;
	}
	chooser->best_cost = blend(chooser->best_cost, cost, 4);
	chooser->trial_start = now;
	for (uint8_t choice = SHM_CHOICES; choice--;)
		if (choice != chooser->best && now >= chooser->next_trial[choice] &&
		    (usable >> choice & 1))
			return choice;
	return chooser->best;
}

void shm_chooser_learn(struct shm_chooser *chooser, uint32_t cost, size_t size, unsigned int usable,
		       uint64_t now)
{
	chooser->samples[chooser->sample_count++] = cost;
	if (chooser->sample_count < round_length(size))
		return;
	cost = median(chooser->samples, chooser->sample_count);
	chooser->sample_count = 0;
	chooser->current = chooser->current == chooser->best ?
				   after_round(chooser, cost, usable, now) :
				   after_trial_round(chooser, cost, now);
}

static void update_hint(struct shm_modes *modes, unsigned int index)
{
	modes->mode_hints = (modes->mode_hints & ~(3U << 2 * index)) |
			    (uint32_t)modes->classes[index].chooser.current << 2 * index;
}

void shm_modes_init(struct shm_modes *modes)
{
	*modes = (struct shm_modes){ 0 };
	/* A CMA copy needs no shared memory, so a pair that talks once takes none. */
	for (unsigned int i = wire_size_class(SHM_RNDV_ABOVE + 1); i < WIRE_SIZE_CLASSES; i++) {
		settle(&modes->classes[i].chooser, WIRE_MODE_KERNEL);
		update_hint(modes, i);
	}
}

static unsigned int usable_modes(const struct shm_sample *sample)
{
	/* For a message of one record, the system call alone costs more than two copies. */
	const bool by_cma = sample->cma_works && sample->size > WIRE_EAGER_IN_EXTENT_MAX;

	if (sample->oversubscribed)
		return 1U << (by_cma && sample->size > OVERSUBSCRIBED_CMA_ABOVE ? WIRE_MODE_KERNEL :
										  WIRE_MODE_CACHE);
	return LANE_MODES | (by_cma ? 1U << WIRE_MODE_KERNEL : 0);
}

/* While a program is busy with messages, their spacing is what a mode costs it in all: on both
   sides, and in cache misses on its own buffers. Otherwise only their time in flight says anything.
 */
static uint32_t cost_of(struct shm_modes *modes, const struct shm_sample *sample)
{
	const uint64_t flight = shm_cost_of(sample->now - sample->since, sample->size);
	const uint64_t spacing =
		shm_cost_of(sample->now - modes->last_sample_at, modes->bytes_since);

	modes->last_sample_at = sample->now;
	modes->bytes_since = 0;
	return (uint32_t)min_u64(FLIGHTS_WHILE_BUSY * flight, spacing);
}

bool shm_modes_learn(struct shm_modes *modes, const struct shm_sample *sample)
{
	const unsigned int index = wire_size_class(sample->size);
	struct shm_chooser *chooser = &modes->classes[index].chooser;
	const unsigned int usable = usable_modes(sample);
	const uint32_t before = modes->mode_hints;

	modes->bytes_since += sample->size;
	if (!sample->since)
		return false;
	if (sample->leader && modes->classes[index].two_way) {
		modes->classes[index].two_way--;
		settle(chooser, shm_hinted_mode(load_relaxed(sample->leader), sample->size));
	} else {
		const uint32_t cost = cost_of(modes, sample);

		if (sample->mode == chooser->current)
			shm_chooser_learn(chooser, cost, sample->size, usable, sample->now);
	}
	if (!(usable >> chooser->current & 1))
		settle(chooser, usable >> chooser->best & 1 ? chooser->best :
							      (uint8_t)__builtin_ctz(usable));
	update_hint(modes, index);
	return modes->mode_hints != before;
}

enum wire_copy_mode shm_access_modes_pick(struct shm_access_modes *modes, size_t size, bool reads,
					  bool may_use_lane, uint64_t now)
{
	if (!modes->choosers)
		modes->choosers = calloc(2, sizeof(*modes->choosers));
	if (!modes->choosers)
		return WIRE_MODE_KERNEL;

	struct shm_chooser *chooser = &modes->choosers[reads][wire_size_class(size)];

	modes->timing = chooser;
	modes->since = now;
	modes->usable = 1U << WIRE_MODE_KERNEL | 1U << WIRE_MODE_KERNEL_ALONE |
			(may_use_lane ? LANE_MODES : 0);
	/* As with messages, the first ones take no shared memory. */
	if (!(modes->usable >> chooser->current & 1) ||
	    (!chooser->best_cost && !chooser->sample_count))
		settle(chooser, WIRE_MODE_KERNEL);
	return chooser->current;
}

void shm_access_modes_learn(struct shm_access_modes *modes, size_t size, uint64_t now)
{
	shm_chooser_learn(modes->timing, shm_cost_of(now - modes->since, size), size, modes->usable,
			  now);
	modes->timing = NULL;
}

void shm_access_modes_reset(struct shm_access_modes *modes)
{
	free(modes->choosers);
	*modes = (struct shm_access_modes){ 0 };
}
