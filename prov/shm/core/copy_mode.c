/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/copy_mode.h"

#include "os/cache.h"

#include <stdlib.h>

/* A receiver without a core is late with its receives, and a longer message should wait for one. */
#define OVERSUBSCRIBED_CMA_ABOVE (32 * KIB)
/* Messages that are further apart than this many latencies measure the program, not the mode. */
#define FLIGHTS_WHILE_BUSY 4
#define LANE_MODES (1U << WIRE_MODE_CACHE | (OS_CAN_BYPASS_CACHE ? 1U << WIRE_MODE_MEMORY : 0))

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
		shm_chooser_settle(&modes->classes[i].chooser, WIRE_MODE_KERNEL);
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
		shm_chooser_settle(chooser,
				   shm_hinted_mode(load_relaxed(sample->leader), sample->size));
	} else {
		const uint32_t cost = cost_of(modes, sample);

		if (sample->mode == chooser->current)
			shm_chooser_learn(chooser, cost, sample->size, usable, sample->now);
	}
	if (!(usable >> chooser->current & 1))
		shm_chooser_settle(chooser, usable >> chooser->best & 1 ?
						    chooser->best :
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
		shm_chooser_settle(chooser, WIRE_MODE_KERNEL);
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
