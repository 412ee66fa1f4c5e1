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
 */
#ifndef SHM_CORE_COPY_MODE_H
#define SHM_CORE_COPY_MODE_H

#include "shm/core/chooser.h"
#include "wire/record.h"

/* Up to here a message is a few lines, which always go through the cache. */
#define SHM_SHORT_MAX 256
/* A larger message waits for its receive, and the receiver picks the mode. */
#define SHM_RNDV_ABOVE (256 * KIB)

#define SHM_SIZE_CLASSES 16
#define SHM_MEASURED_MODES WIRE_MODE_WINDOW
#define SHM_MESSAGES_PER_TIMED 8
#define SHM_BYTES_PER_TIMED (256 * KIB)
/* A size class counts as two-way for this many samples after we have sent in it. */
#define SHM_TWO_WAY_SAMPLES 128

struct shm_size_class_stats {
	struct shm_chooser chooser;
	uint8_t two_way;
	/* Messages that we have sent since one that was timed. */
	uint8_t untimed;
};

struct shm_modes {
	uint64_t last_sample_at;
	uint64_t bytes_since;
	uint32_t mode_hints;
	struct shm_size_class_stats classes[SHM_SIZE_CLASSES];
};

struct shm_sample {
	size_t size;
	enum wire_copy_mode mode;
	/* When the transfer could start, or 0 if it is not timed. */
	uint64_t since;
	uint64_t now;
	bool cma_works;
	/* Then times say when each side had a core, and nothing of the mode. */
	bool oversubscribed;
	/* The sender's hint to us, if it is the side that leads. */
	const _Atomic uint32_t *leader;
};

/* Each class is a doubling, from SHM_SHORT_MAX on. */
static inline unsigned int shm_size_class(size_t size)
{
	const int doublings = 63 - __builtin_clzll((size - 1) / SHM_SHORT_MAX | 1);

	return (unsigned int)min_u64((uint64_t)doublings, SHM_SIZE_CLASSES - 1);
}

static inline enum wire_copy_mode shm_hinted_mode(uint32_t mode_hints, size_t size)
{
	const uint32_t mode = mode_hints >> 2 * shm_size_class(size) & 3;

	return mode < SHM_MEASURED_MODES ? (enum wire_copy_mode)mode : WIRE_MODE_CACHE;
}

/* The mode for a message that we send, by its reader's hint. */
static inline enum wire_copy_mode shm_modes_send(struct shm_modes *modes, uint32_t mode_hints,
						 size_t size)
{
	modes->classes[shm_size_class(size)].two_way = SHM_TWO_WAY_SAMPLES;
	return shm_hinted_mode(mode_hints, size);
}

/* Reading the clock on both sides adds a tenth to a short message's time, so few are timed. */
static inline bool shm_modes_want_time(struct shm_modes *modes, size_t size)
{
	uint8_t *untimed = &modes->classes[shm_size_class(size)].untimed;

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

/* Takes note of a message that has just arrived whole. True if the hints have changed. */
bool shm_modes_learn(struct shm_modes *modes, const struct shm_sample *sample);

#endif
