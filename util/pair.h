/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Two new processes that exchange tagged messages, and access each other, over the shm that the
 * environment selects. */
#ifndef CMD_PAIR_H
#define CMD_PAIR_H

#include "base/compiler.h"

/* COPY is one process's own, for comparison. */
enum pattern { PING_PONG, WINDOWS, PUT, GET, COPY, PATTERNS };

struct trial {
	enum pattern pattern;
	size_t size;
	/* Out: nanoseconds for one message. */
	double ns;
};

struct pair_run {
	bool builtin;
	bool on_device;
	size_t count;
	struct trial trials[16 * PATTERNS];

	/* Out: nanoseconds from opening the fabric to the first reply; or what went wrong. */
	double setup_ns;
	char failure[256];
};

/* The caller must not have used libfabric, which reads the environment once. */
bool pair_measure(struct pair_run *run);

#endif
