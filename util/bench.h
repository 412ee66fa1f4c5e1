/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The results of fi_shm bench. */
#ifndef CMD_BENCH_H
#define CMD_BENCH_H

#include "pair.h"

#include <stdio.h>

enum contender { PLUGIN, BUILT_IN, CONTENDERS };

/* Nanoseconds for a message, as the median of the rounds. */
struct results {
	bool on_device;
	size_t count;
	struct row {
		size_t size;
		double ns[PATTERNS][CONTENDERS];
	} rows[16];
	double setup_ns[CONTENDERS];
};

void plot_results(FILE *svg, const struct results *results);

#endif
