/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * No way of moving a message wins everywhere. Two copies through the cache are best between cores
 * that share one, and between others several times slower than two copies through memory. A
 * CMA copy wins if its source is in the reader's cache already. All of that changes as the
 * scheduler moves processes, so each receiver times what it gets, tries the other modes now and
 * then, and gives its sender a hint.
 *
 * Where messages go both ways, each direction's mode changes what the other costs, and two
 * choosers would settle on a poor mix. So one side leads, and the other repeats its hint.
 *
 * A large access is timed by its initiator, which chooses for itself.
 */
#ifndef SHM_CORE_COPY_MODE_H
#define SHM_CORE_COPY_MODE_H

#include "base/compiler.h"
#include "wire/port.h"

#define SHM_CHOICES WIRE_MODE_WINDOW
#define SHM_SAMPLES_PER_ROUND 5

/*
 * Picks the cheapest of a few ways to do one thing. It measures one at a time, for a round of
 * samples, and remembers what each has cost. A loser is tried again once the best has run for
 * long enough to make up for the loss. Zeros start with choice 0, and then try each of the others.
 */
struct shm_chooser {
	uint8_t current;
	uint8_t best;
	uint8_t sample_count;
	/* In rising order. */
	uint32_t samples[SHM_SAMPLES_PER_ROUND];
	uint32_t last_round_of_best;
	struct shm_choice {
		/* 0 until it has been tried. */
		uint32_t cost;
		/* The rounds that the best has run since its trial, and the samples that that took.
		 */
		uint16_t rounds_since_trial;
		uint8_t trial_length;
		uint8_t losses;
	} choices[SHM_CHOICES];
};

/* What a transfer costs, in nanoseconds a KiB. */
uint32_t shm_cost_of(uint64_t duration, size_t size);

/* Takes what a choice has cost, and may move on to one of those whose bits are given. */
void shm_chooser_learn(struct shm_chooser *chooser, uint8_t choice, uint32_t cost,
		       unsigned int usable);

/* A message over this waits for its receive, and the receiver picks the mode. */
#define SHM_RNDV_ABOVE (256 * KIB)

#define SHM_MESSAGES_PER_TIMED 8
#define SHM_BYTES_PER_TIMED (256 * KIB)
/* A size class counts as two-way for this many samples after we have sent in it. */
#define SHM_TWO_WAY_SAMPLES 128

struct shm_size_class_stats {
	struct shm_chooser chooser;
	/* For how many more samples the kernel's modes are left out. */
	uint16_t without_kernel;
	uint8_t two_way;
	/* Messages that we have sent since one that was timed. */
	uint8_t untimed;
	/* The hint that we have last read, which is the one that we act on. */
	uint8_t hinted;
};

struct shm_modes {
	uint64_t last_sample_at;
	uint64_t bytes_since;
	struct shm_size_class_stats classes[WIRE_SIZE_CLASSES];
};

struct shm_sample {
	size_t size;
	/* The one that was asked for. If the message had to go otherwise, that is what it costs. */
	enum wire_copy_mode mode;
	/* When the transfer could start, or 0 if it is not timed. */
	uint64_t since;
	uint64_t now;
	bool cma_works;
	/* Then times say when each side had a core, and nothing of the mode. */
	bool oversubscribed;
	/* The sender's hints to us, if it is the side that leads. */
	const _Atomic uint8_t *leader;
};

struct shm_access_modes {
	/* For writes and for reads. NULL until there has been a large one. */
	struct shm_chooser (*choosers)[WIRE_SIZE_CLASSES];
	/* The chooser of the access that is being timed, or NULL. */
	struct shm_chooser *timing;
	unsigned int usable;
	uint64_t since;
};

static inline bool shm_mode_is_kernel(enum wire_copy_mode mode)
{
	return mode == WIRE_MODE_KERNEL || mode == WIRE_MODE_KERNEL_ALONE;
}

/* How bytes go that have to take the lane. */
static inline enum wire_copy_mode shm_mode_for_lane(enum wire_copy_mode mode)
{
	return mode == WIRE_MODE_MEMORY ? mode : WIRE_MODE_CACHE;
}

/* By a number from a peer. */
static inline enum wire_copy_mode shm_mode_named(uint8_t number)
{
	return number < SHM_CHOICES ? number : WIRE_MODE_CACHE;
}

static inline enum wire_copy_mode shm_hinted_mode(const _Atomic uint8_t *hints, size_t size)
{
	return shm_mode_named(load_relaxed(&hints[wire_size_class(size)]));
}

/* The mode for a message that we receive. */
static inline enum wire_copy_mode shm_modes_current(const struct shm_modes *modes, size_t size)
{
	return modes->classes[wire_size_class(size)].chooser.current;
}

/* The mode for a message that we send, by its reader's hints. */
static inline enum wire_copy_mode shm_modes_send(struct shm_modes *modes,
						 const _Atomic uint8_t *hints, size_t size)
{
	struct shm_size_class_stats *stats = &modes->classes[wire_size_class(size)];

	stats->two_way = SHM_TWO_WAY_SAMPLES;
	stats->hinted = shm_hinted_mode(hints, size);
	return stats->hinted;
}

/* Reading the clock on both sides adds a tenth to a short message's time, so few are timed. */
static inline bool shm_modes_want_time(struct shm_modes *modes, size_t size)
{
	uint8_t *untimed = &modes->classes[wire_size_class(size)].untimed;

	if (++*untimed < SHM_MESSAGES_PER_TIMED && *untimed * size < SHM_BYTES_PER_TIMED)
		return false;
	*untimed = 0;
	return true;
}

static inline void shm_modes_count(struct shm_modes *modes, size_t size)
{
	modes->bytes_since += size;
}

void shm_modes_init(struct shm_modes *modes);

/* Takes note of a message that has just arrived whole, and updates the hints to its sender. */
void shm_modes_learn(struct shm_modes *modes, const struct shm_sample *sample,
		     _Atomic uint8_t *hints);

/* An RTS has held up its sender for milliseconds, which no faster copy soon makes up for. */
void shm_modes_note_stall(struct shm_modes *modes, size_t size, _Atomic uint8_t *hints);

/* Picks the mode of a large access that the kernel can do, and starts to time it. */
enum wire_copy_mode shm_access_modes_pick(struct shm_access_modes *modes, size_t size, bool reads,
					  bool may_use_lane, uint64_t now);

/* That access has succeeded. */
void shm_access_modes_learn(struct shm_access_modes *modes, size_t size, uint64_t now);

static inline void shm_access_modes_stop_timing(struct shm_access_modes *modes)
{
	modes->timing = NULL;
}

void shm_access_modes_reset(struct shm_access_modes *modes);

#endif
