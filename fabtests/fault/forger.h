/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A peer that writes whatever a script says into a real endpoint's port. It borrows the name of an
 * endpoint that never polls, and to which the victim has an operation of each protocol pending.
 */
#ifndef FABTESTS_FAULT_FORGER_H
#define FABTESTS_FAULT_FORGER_H

#include "node.h"
#include "wire/lane.h"

/* The victim's operations, in the order of their posting. The last one stalls in mid-stream. */
enum pending {
	PENDING_EAGER,
	PENDING_SAR,
	PENDING_RNDV,
	PENDING_AM_READ,
	PENDING_AM_ATOMIC,
	PENDING_STREAM_READ,
	PENDING_STREAM_WRITE,
	PENDING_COUNT,
};

struct forger {
	struct node victim;
	struct node accomplice;
	struct node idler;
	struct fid_mr *mr;
	char *arena;
	/* Each ends at a page that cannot be touched. */
	char *buffers[PENDING_COUNT];
	struct wire_port *port;
	struct os_file_ref ref;
	/* What the last play has made of them: how often each completed, and with which code. */
	int completions[PENDING_COUNT];
	int codes[PENDING_COUNT];
};

/* The port of the endpoint with this name, in the test's directory. */
struct wire_port *forger_map(const char *name);

/* The first lane that a peer has claimed in it. */
static inline const struct wire_lane *forger_map_lane(const char *name)
{
	return (const void *)((const char *)forger_map(name) + wire_lane_offset(0));
}

void forger_open(struct forger *forger);

/*
 * A record of a script starts with a byte each for its kind, flags, choice of length, op and tag.
 * An op under 128 is one of the victim's, such as an enum pending.
 *
 * This checks that the victim survives, keeps within its buffers, completes each operation once,
 * and still talks to others.
 */
void forger_play(struct forger *forger, const uint8_t *script, size_t len);
void forger_close(struct forger *forger);

#endif
