/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/copy_mode.h"

#include "os/clock.h"
#include "os/cpu.h"
#include "wire/port.h"

#include <stdlib.h>
#include <string.h>

/*
 * After a loss, the best runs for this many times what the trial has wasted. Each further loss
 * doubles that: a first trial may have met cold caches or new pages, and a fourth hardly has.
 */
#define FIRST_PATIENCE 64
#define MOST_DOUBLINGS 3
/* Even a choice that is as good as the best wastes this part of a round, to warm its caches. */
#define WARM_UP_PARTS 8
/* A choice has to be cheaper by this part to take over. */
#define MARGIN_PARTS 32
#define LONGEST_DURATION (2 * SECOND)
/* A receiver without a core is late with its receives, and a longer message should wait for one. */
#define OVERSUBSCRIBED_CMA_ABOVE (32 * KIB)
/* Messages that are further apart than this many latencies measure the program, not the mode. */
#define FLIGHTS_WHILE_BUSY 4
#define LANE_MODES (1U << WIRE_MODE_CACHE | (OS_CAN_BYPASS_CACHE ? 1U << WIRE_MODE_MEMORY : 0))
#define KERNEL_MODES (1U << WIRE_MODE_KERNEL | 1U << WIRE_MODE_KERNEL_ALONE)

uint32_t shm_cost_of(uint64_t duration, size_t size)
{
	return (uint32_t)clamp_u64(min_u64(duration, LONGEST_DURATION) * KIB / size, 1,
				   UINT32_MAX / 2);
}

/* Makes a choice the best, without a trial. */
static void settle(struct shm_chooser *chooser, uint8_t choice)
{
	chooser->current = chooser->best = choice;
	chooser->sample_count = 0;
	chooser->last_round_of_best = 0;
}

static void add_sample(struct shm_chooser *chooser, uint32_t cost)
{
	size_t at = chooser->sample_count++;

	for (; at && chooser->samples[at - 1] > cost; at--)
		chooser->samples[at] = chooser->samples[at - 1];
	chooser->samples[at] = cost;
}

/* Noise only adds, so the cheaper of two rounds counts. */
static void note_round_of_best(struct shm_chooser *chooser, uint32_t cost)
{
	const uint32_t before = chooser->last_round_of_best;

	chooser->choices[chooser->best].cost = before && before < cost ? before : cost;
	chooser->last_round_of_best = cost;
	for (struct shm_choice *at = chooser->choices; at < chooser->choices + SHM_CHOICES; at++)
		if (at->rounds_since_trial < UINT16_MAX)
			at->rounds_since_trial++;
}

static void note_trial(struct shm_chooser *chooser, uint32_t cost)
{
	struct shm_choice *tried = &chooser->choices[chooser->current];
	struct shm_choice *best = &chooser->choices[chooser->best];

	if (cost + cost / MARGIN_PARTS >= best->cost) {
		if (tried->cost && tried->losses < MOST_DOUBLINGS)
			tried->losses++;
		tried->cost = cost;
		tried->rounds_since_trial = 0;
		return;
	}
	*best = (struct shm_choice){ best->cost, .trial_length = SHM_SAMPLES_PER_ROUND };
	*tried = (struct shm_choice){ cost };
	chooser->best = chooser->current;
	chooser->last_round_of_best = cost;
}

/* That is at once if it has not been tried, or the best has since become clearly the dearer. */
static bool is_due(const struct shm_choice *choice, int64_t best_cost)
{
	const int64_t waste =
		(choice->cost - best_cost + best_cost / WARM_UP_PARTS) * choice->trial_length;

	return choice->rounds_since_trial == UINT16_MAX ||
	       best_cost * choice->rounds_since_trial * SHM_SAMPLES_PER_ROUND >=
		       (FIRST_PATIENCE << choice->losses) * waste;
}

static uint8_t next_choice(const struct shm_chooser *chooser, unsigned int usable)
{
	for (uint8_t choice = SHM_CHOICES; choice--;)
		if (choice != chooser->best && (usable >> choice & 1) &&
		    is_due(&chooser->choices[choice], chooser->choices[chooser->best].cost))
			return choice;
	return chooser->best;
}

/* A round's cost is its median, since any sample may have met an interruption. */
void shm_chooser_learn(struct shm_chooser *chooser, uint8_t choice, uint32_t cost,
		       unsigned int usable)
{
	uint8_t *length = &chooser->choices[choice].trial_length;
	const size_t middle = SHM_SAMPLES_PER_ROUND / 2;
	const bool is_trial = chooser->current != chooser->best;

	/* Messages that were under way as their trial ended are part of its waste. */
	if (*length < UINT8_MAX)
		++*length;
	if (choice != chooser->current)
		return;
	add_sample(chooser, cost);
	if (is_trial && chooser->sample_count == middle + 1 &&
	    chooser->samples[0] > chooser->choices[chooser->best].cost)
		note_trial(chooser, chooser->samples[0]);
	else if (chooser->sample_count == SHM_SAMPLES_PER_ROUND)
		(is_trial ? note_trial : note_round_of_best)(chooser, chooser->samples[middle]);
	else
		return;
	chooser->sample_count = 0;
	chooser->current = next_choice(chooser, usable);
	chooser->choices[chooser->current].trial_length = 0;
}

void shm_modes_init(struct shm_modes *modes)
{
	*modes = (struct shm_modes){ 0 };
	/* A CMA copy needs no shared memory, so a pair that talks once takes none. */
	for (unsigned int i = wire_size_class(SHM_RNDV_ABOVE + 1); i < WIRE_SIZE_CLASSES; i++)
		settle(&modes->classes[i].chooser, WIRE_MODE_KERNEL);
}

static unsigned int usable_modes(const struct shm_sample *sample,
				 const struct shm_size_class_stats *stats)
{
	const bool by_shuttle =
		stats->two_way && sample->size > WIRE_EAGER_MAX && sample->size <= SHM_RNDV_ABOVE;
	const bool by_cma =
		sample->cma_works && sample->size > WIRE_EAGER_MAX && !stats->without_kernel;

	if (sample->oversubscribed)
		return 1U << (by_cma && sample->size > OVERSUBSCRIBED_CMA_ABOVE ? WIRE_MODE_KERNEL :
										  WIRE_MODE_CACHE);
	return LANE_MODES | (by_shuttle ? 1U << WIRE_MODE_SHUTTLE : 0) |
	       (by_cma ? KERNEL_MODES : 0);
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

static void update_hint(struct shm_chooser *chooser, unsigned int usable, _Atomic uint8_t *hint)
{
	if (!(usable >> chooser->current & 1))
		settle(chooser, usable >> chooser->best & 1 ? chooser->best :
							      (uint8_t)__builtin_ctz(usable));
	/* The sender reads that line with every record. */
	if (load_relaxed(hint) != chooser->current)
		store_relaxed(hint, chooser->current);
}

void shm_modes_note_stall(struct shm_modes *modes, size_t size, _Atomic uint8_t *hints)
{
	const unsigned int index = wire_size_class(size);

	modes->classes[index].without_kernel = UINT16_MAX;
	update_hint(&modes->classes[index].chooser, ~KERNEL_MODES, &hints[index]);
}

void shm_modes_learn(struct shm_modes *modes, const struct shm_sample *sample,
		     _Atomic uint8_t *hints)
{
	const unsigned int index = wire_size_class(sample->size);
	struct shm_size_class_stats *stats = &modes->classes[index];
	struct shm_chooser *chooser = &stats->chooser;

	modes->bytes_since += sample->size;
	if (!sample->since)
		return;

	const unsigned int usable = usable_modes(sample, stats);
	const uint32_t cost = cost_of(modes, sample);

	if (sample->leader && stats->two_way)
		settle(chooser, shm_hinted_mode(sample->leader, sample->size));
	else
		shm_chooser_learn(chooser, sample->mode, cost, usable);
	update_hint(chooser, usable, &hints[index]);
	if (stats->two_way)
		stats->two_way--;
	if (stats->without_kernel)
		stats->without_kernel--;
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
	modes->usable = KERNEL_MODES | (may_use_lane ? LANE_MODES : 0);
	/* As with messages, the first ones take no shared memory. */
	if (!(modes->usable >> chooser->current & 1) ||
	    (!chooser->choices[chooser->best].cost && !chooser->sample_count))
		settle(chooser, WIRE_MODE_KERNEL);
	return chooser->current;
}

void shm_access_modes_learn(struct shm_access_modes *modes, size_t size, uint64_t now)
{
	shm_chooser_learn(modes->timing, modes->timing->current,
			  shm_cost_of(now - modes->since, size), modes->usable);
	modes->timing = NULL;
}

void shm_access_modes_reset(struct shm_access_modes *modes)
{
	free(modes->choosers);
	*modes = (struct shm_access_modes){ 0 };
}
