/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The random tester's shared state. A supervisor plans an episode, and harms the workers while they
 * carry it out. They write down here, outside the provider, what becomes of each message.
 */
#ifndef FABTESTS_FAULT_LEDGER_H
#define FABTESTS_FAULT_LEDGER_H

#include "node.h"

#define WORKERS_MAX 5
#define MESSAGES_MAX 2000
#define ARENA_SIZE (16 * MIB)

enum fate { FATE_PLANNED, FATE_POSTED, FATE_SENT, FATE_FAILED, FATE_CANCELLED, FATE_ORPHANED };
enum way_to_wait { BY_POLLING, BY_SREAD, BY_DESCRIPTOR, BY_COUNTER, WAYS_TO_WAIT };

struct entry {
	int to;
	size_t size;
	/* Where in its sender's arena it lies. */
	size_t offset;
	uint64_t flags;
	bool directed;
	bool to_cancel;
	uint64_t pause;

	_Atomic enum fate fate;
	/* Which life of its receiver was running when it was posted, or 0. */
	_Atomic unsigned int to_life;
	_Atomic bool arrived;
	_Atomic bool receive_failed;
};

struct worker {
	enum way_to_wait way;
	bool threaded;
	bool automatic;
	bool registers_arena;
	/* It waits this long before its first receive, and between the others. */
	uint64_t first_receive_after;
	uint64_t receive_pause;
	struct entry sends[MESSAGES_MAX];

	pid_t pid;
	/* The supervisor counts life up before a kill. The worker copies it once it can be reached.
	 */
	_Atomic unsigned int life;
	_Atomic unsigned int running;
	_Atomic bool without_descriptors;
	_Atomic uint64_t heartbeat;
};

struct ledger {
	int worker_count;
	size_t message_count;
	/* Workers time the receives of messages that are known to be waiting. */
	bool timed;
	_Atomic bool started;
	_Atomic bool over;
	_Atomic unsigned int late;
	struct worker workers[WORKERS_MAX];
};

char *worker_arena(int rank);

/* One life of a worker. It ends the process when the episode is over. */
_Noreturn void worker_live(struct ledger *ledger, int rank);

#endif
