/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The patterns of traffic that a benchmark times. */
#ifndef CMD_TRIAL_H
#define CMD_TRIAL_H

#include "rank.h"

enum pattern {
	/* Between two ranks. COPY is one rank's own, for comparison. */
	PING_PONG,
	WINDOWS,
	PUT,
	GET,
	COPY,
	/* Among all. PAIRS is a ping-pong in each pair at once. */
	PAIRS,
	FAN_IN,
	ALL_TO_ALL,
	PATTERNS,
};

struct trial {
	enum pattern pattern;
	size_t size;
};

/* How long each rank's buffers have to be. */
size_t trial_buffer_len(const struct trial *trial, size_t ranks);

/* One round of the pattern, in which each rank has to take part. */
void trial_step(const struct trial *trial, struct rank *rank);

/* Gives the nanoseconds for one of the first rank's messages or accesses. */
double trial_time(const struct trial *trial, struct rank *rank);

#endif
