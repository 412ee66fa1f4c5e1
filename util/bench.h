/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The results of fi_shm bench. */
#ifndef CMD_BENCH_H
#define CMD_BENCH_H

#include "team.h"

#include <stdio.h>

enum contender { PLUGIN, BUILT_IN, CONTENDERS };

/* Nanoseconds for a message, as the median of the rounds, or 0 if that was not measured. */
struct results {
	bool on_device;
	size_t count;
	/* How many ranks took part in the patterns among all, and in how many of the rows. */
	size_t ranks;
	size_t count_among_all;
	struct row {
		size_t size;
		double ns[PATTERNS][CONTENDERS];
	} rows[16];
	double setup_ns[CONTENDERS];
};

void plot_results(FILE *svg, const struct results *results);

#endif
