/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* New processes that run a list of trials together, over the shm that the environment selects. */
#ifndef CMD_TEAM_H
#define CMD_TEAM_H

#include "trial.h"

#define TRIALS_MAX (16 * PATTERNS)

struct team_run {
	size_t ranks;
	bool builtin;
	bool on_device;
	size_t count;
	struct trial trials[TRIALS_MAX];

	/* Out: nanoseconds for each trial, and from opening the fabric to the first reply. */
	double ns[TRIALS_MAX];
	double setup_ns;
	/* Or what went wrong. */
	char failure[256];
};

/* How many cores this process may use. */
size_t team_cores(void);

/* The caller must not have used libfabric, which reads the environment once. */
bool team_measure(struct team_run *run);

#endif
