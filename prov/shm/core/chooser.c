/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/chooser.h"

#include "os/clock.h"
#include "wire/port.h"

#include <string.h>

/* A choice that lost is tried again after this many times what its trial wasted. The best then has
   to warm its caches again, which wastes as much and is not seen. */
#define BACKOFF 256
#define SAMPLES_PER_SHORT_ROUND 3
#define SLOW_ROUNDS_FOR_CHANGE 3
#define LONGEST_TRIAL 16
#define SHORTEST_WAIT (4 * MILLISECOND)
#define LONGEST_WAIT (2 * SECOND)

uint32_t shm_cost_of(uint64_t duration, size_t size)
{
	return (uint32_t)clamp_u64(min_u64(duration, LONGEST_WAIT) * KIB / size, 1, UINT32_MAX / 2);
}

void shm_chooser_settle(struct shm_chooser *chooser, uint8_t choice)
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
