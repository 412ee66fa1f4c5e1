/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A peer that writes whatever a script says into a real endpoint's port. */
#ifndef FABTESTS_FAULT_FORGER_H
#define FABTESTS_FAULT_FORGER_H

#include "node.h"
#include "wire/lane.h"

struct forger {
	struct node victim;
	struct node accomplice;
	struct fid_mr *mr;
	char *arena;
	struct wire_port *port;
	struct os_file_ref ref;
	struct wire_identity identity;
	uint64_t id;
};

/* The port of the endpoint with this name, in the test's directory. */
struct wire_port *forger_map(const char *name);

void forger_open(struct forger *forger);

/* Checks that the victim survives, keeps within its region, and still talks to others. */
void forger_play(struct forger *forger, const uint8_t *script, size_t len);
void forger_close(struct forger *forger);

#endif
