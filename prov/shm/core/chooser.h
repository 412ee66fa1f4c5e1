/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Picks the cheapest of a few ways to do one thing, by their measured costs. It tries the others
   now and then, as seldom as keeps the waste small. */
#ifndef SHM_CORE_CHOOSER_H
#define SHM_CORE_CHOOSER_H

#include "base/compiler.h"

#define SHM_CHOICES 4
#define SHM_SAMPLES_PER_ROUND 5

/* Zeros start with choice 0. */
struct shm_chooser {
	uint8_t current;
	uint8_t best;
	uint8_t sample_count;
	uint8_t slow_rounds;
	uint8_t trial_rounds;
	uint32_t samples[SHM_SAMPLES_PER_ROUND];
	uint32_t best_cost;
	uint32_t trial_cost;
	uint64_t trial_start;
	uint64_t next_trial[SHM_CHOICES];
};

/* What a transfer costs, in nanoseconds a KiB. */
uint32_t shm_cost_of(uint64_t duration, size_t size);

/* Takes a cost of the current choice, and may move on to one of those whose bits are given. */
void shm_chooser_learn(struct shm_chooser *chooser, uint32_t cost, size_t size, unsigned int usable,
		       uint64_t now);

/* Makes a choice the best, without a trial. */
void shm_chooser_settle(struct shm_chooser *chooser, uint8_t choice);

#endif
