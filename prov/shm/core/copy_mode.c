/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/copy_mode.h"

#include "os/cache.h"
#include "os/clock.h"
#include "wire/port.h"

/* Below this, the system call alone costs more than two copies. */
#define CMA_ABOVE (8 * KIB)
/* Messages that are further apart than this many latencies measure the program, not the mode. */
#define FLIGHTS_WHILE_BUSY 4
/* A mode that lost is tried again after this many times what its trial wasted. */
#define BACKOFF 64
#define SAMPLES_PER_SHORT_ROUND 3
#define SLOW_ROUNDS_FOR_CHANGE 3
#define LONGEST_TRIAL 16
#define SHORTEST_WAIT (4 * MILLISECOND)
#define LONGEST_WAIT (2 * SECOND)

static void set_hint(struct shm_modes *modes, unsigned int index, enum wire_copy_mode mode)
{
	modes->classes[index].current = mode;
	modes->classes[index].sample_count = 0;
	modes->mode_hints = (modes->mode_hints & ~(3U << 2 * index)) | (uint32_t)mode << 2 * index;
}

static void settle(struct shm_modes *modes, unsigned int index, enum wire_copy_mode mode)
{
	modes->classes[index].best = mode;
	modes->classes[index].trial_rounds = 0;
	set_hint(modes, index, mode);
}

void shm_modes_init(struct shm_modes *modes)
{
	*modes = (struct shm_modes){ 0 };
	/* A CMA copy needs no shared memory, so a pair that talks once takes none. */
	for (unsigned int i = shm_size_class(SHM_RNDV_ABOVE + 1); i < SHM_SIZE_CLASSES; i++)
		settle(modes, i, WIRE_MODE_CMA);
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

static bool is_usable(enum wire_copy_mode mode, const struct shm_sample *sample)
{
	if (mode == WIRE_MODE_CMA)
		return sample->cma_works && sample->size > CMA_ABOVE;
	return mode == WIRE_MODE_CACHE || OS_CAN_BYPASS_CACHE;
}

static void judge_trial(struct shm_size_class_stats *stats, uint64_t now)
{
	const uint32_t cost = stats->trial_cost;
	const uint64_t spent = min_u64(now - stats->trial_start, LONGEST_WAIT);

	if (cost + cost / 16 < stats->best_cost) {
		/* Its last rounds may have been unlucky, so the loser soon has another chance. */
		stats->next_trial[stats->best] = now + SHORTEST_WAIT;
		stats->best = stats->current;
		stats->best_cost = cost;
		return;
	}
	const uint64_t wasted = spent * (cost - min_u64(cost, stats->best_cost)) / cost;

	stats->next_trial[stats->current] =
		now + clamp_u64(BACKOFF * (wasted + spent / 8), SHORTEST_WAIT, LONGEST_WAIT);
}

/* A mode needs some rounds to warm its caches, which cost little if it is nearly the best. */
static enum wire_copy_mode after_trial_round(struct shm_size_class_stats *stats, uint32_t cost,
					     uint64_t now)
{
	stats->trial_cost = stats->trial_rounds++ ? blend(stats->trial_cost, cost, 2) : cost;
	if (stats->trial_cost / 2 < stats->best_cost && stats->trial_rounds < LONGEST_TRIAL &&
	    now - stats->trial_start < SHORTEST_WAIT / 2)
		return stats->current;
	stats->trial_rounds = 0;
	judge_trial(stats, now);
	return stats->best;
}

static enum wire_copy_mode after_round(struct shm_size_class_stats *stats,
				       const struct shm_sample *sample, uint32_t cost, uint64_t now)
{
	/* One slow round may be noise. Several mean that what was learned no longer holds. */
	stats->slow_rounds = cost / 2 > stats->best_cost ? stats->slow_rounds + 1 : 0;
	if (stats->slow_rounds == SLOW_ROUNDS_FOR_CHANGE || !stats->best_cost) {
		memset(stats->next_trial, 0, sizeof(stats->next_trial));
		stats->slow_rounds = 0;
		stats->best_cost = cost;
	} else if (stats->slow_rounds) {
		return stats->best;
	}
	stats->best_cost = blend(stats->best_cost, cost, 4);
	stats->trial_start = now;
	for (enum wire_copy_mode mode = SHM_MEASURED_MODES; mode--;)
		if (mode != stats->best && now >= stats->next_trial[mode] &&
		    is_usable(mode, sample))
			return mode;
	return stats->best;
}

/*
 * While a program is busy with messages, their spacing is what a mode costs it in all: on both
 * sides, and in cache misses on its own buffers. Otherwise only their time in flight says anything.
 */
static uint32_t cost_of(struct shm_modes *modes, const struct shm_sample *sample, uint64_t now)
{
	const uint64_t flight = min_u64(now - sample->since, LONGEST_WAIT) * KIB / sample->size;
	const uint64_t spacing =
		min_u64(now - modes->last_sample_at, LONGEST_WAIT) * KIB / modes->bytes_since;

	modes->last_sample_at = now;
	modes->bytes_since = 0;
	return (uint32_t)clamp_u64(min_u64(FLIGHTS_WHILE_BUSY * flight, spacing), 1,
				   UINT32_MAX / 2);
}

static void measure(struct shm_modes *modes, unsigned int index, const struct shm_sample *sample)
{
	struct shm_size_class_stats *stats = &modes->classes[index];
	const uint64_t now = sample->now;
	uint32_t cost = cost_of(modes, sample, now);

	if (sample->mode != stats->current)
		return;
	stats->samples[stats->sample_count++] = cost;
	if (stats->sample_count < round_length(sample->size))
		return;
	cost = median(stats->samples, stats->sample_count);
	set_hint(modes, index,
		 stats->current == stats->best ? after_round(stats, sample, cost, now) :
						 after_trial_round(stats, cost, now));
}

bool shm_modes_learn(struct shm_modes *modes, const struct shm_sample *sample)
{
	const unsigned int index = shm_size_class(sample->size);
	struct shm_size_class_stats *stats = &modes->classes[index];
	const uint32_t before = modes->mode_hints;

	modes->bytes_since += sample->size;
	if (!sample->since)
		return false;
	if (sample->leader && stats->two_way) {
		stats->two_way--;
		settle(modes, index, shm_hinted_mode(load_relaxed(sample->leader), sample->size));
	} else {
		measure(modes, index, sample);
	}
	if (!is_usable(stats->current, sample))
		settle(modes, index,
		       is_usable(stats->best, sample) ? stats->best : WIRE_MODE_CACHE);
	return modes->mode_hints != before;
}
