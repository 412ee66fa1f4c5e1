/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The random tester's shared state. A supervisor plans an episode, and harms the workers while they
 * carry it out. They write down here, outside the provider, what becomes of each operation.
 *
 * Each access has a range of its region to itself. The range starts with a pattern, the access's
 * old bytes, and a write or an atomic that is done exactly once turns those into its new bytes.
 */
#ifndef FABTESTS_FAULT_LEDGER_H
#define FABTESTS_FAULT_LEDGER_H

#include "node.h"

#define WORKERS_MAX 5
#define ENTRIES_MAX 2000
#define REGIONS_MAX 2000
#define LIVES_MAX 8
#define PIECES_MAX 4
#define ACCESS_MAX (1200 * KIB)
/* A worker's windows lie in a file of this size. */
#define ARENA_SIZE (16 * MIB)
#define ARENA_NAME "arena.%d"

enum traffic { DENSE, BULKY, BURSTY, TRICKLING };

/* What an episode may have. */
enum trait {
	STOPS = 1 << 0,
	KILLS = 1 << 1,
	FULL_DIRECTORY = 1 << 2,
	NO_DESCRIPTORS = 1 << 3,
	ACCESSES = 1 << 4,
	INJECTS = 1 << 5,
	CANCELS = 1 << 6,
	FENCES = 1 << 7,
	/* Memory that the provider is done with is unmapped, and not only painted over. */
	UNMAPS = 1 << 8,
	/* Regions are closed while accesses to them are under way, or still to come. */
	EARLY_CLOSES = 1 << 9,
	REMOVALS = 1 << 10,
	/* Most operations follow the last without a pause. */
	HURRY = 1 << 11,
	/* Workers compute for a while now and then, and do not poll meanwhile. */
	SPELLS = 1 << 12,
	/* The first worker only opens and closes regions, and never polls. */
	PASSIVE_TARGET = 1 << 13,
	/* The test has set FI_SHM_PASSIVE_PROGRESS=no. */
	NO_THREAD = 1 << 14,
};
#define SHORTAGES (FULL_DIRECTORY | NO_DESCRIPTORS)

enum verb { VERB_SEND, VERB_WRITE, VERB_READ, VERB_ADD, VERB_FETCH_ADD, VERB_COMPARE_SWAP, VERBS };

enum fate {
	FATE_PLANNED,
	FATE_POSTED,
	FATE_DONE,
	FATE_CANCELLED,
	/* It failed with FI_ENOKEY, and its region was indeed no longer open. */
	FATE_REFUSED,
	FATE_FAILED,
	/* Its worker was killed first. */
	FATE_ORPHANED,
};

enum contents { NO_BYTES, OLD_BYTES, NEW_BYTES, OTHER_BYTES };

/* One operation. In each structure here, the plan comes first and what has happened follows it. */
struct entry {
	int from;
	int to;
	size_t index;
	enum verb verb;
	size_t size;
	/* FI_INJECT stands for the inject calls. */
	uint64_t flags;
	bool unmaps;
	/* How a message's receive is posted. */
	bool directed;
	bool cancels_receive;
	struct region *region;
	size_t offset;
	struct entry *next_in_region;
	/* A fenced read may look at the range of the access before it. */
	const struct entry *reads_back;
	/* What its worker does once it is posted. */
	struct entry *then_cancels;
	const struct worker *then_removes;
	uint64_t then_computes;
	uint64_t then_pauses;

	_Atomic enum fate fate;
	_Atomic int err;
	/* Which lives of the two workers were running when it was posted. 0 is none. */
	_Atomic unsigned int from_life;
	_Atomic unsigned int to_life;
	_Atomic bool may_be_cancelled;
	_Atomic bool has_receive;
	/* A later, fenced operation succeeded while this message had no receive. */
	_Atomic bool overtaken;
	_Atomic bool arrived;
	_Atomic bool receive_failed;
	/* What an access brought back, and what its range held in the end. */
	_Atomic enum contents fetched;
	_Atomic enum contents left;
};

enum region_kind { REGION_PRIVATE, REGION_WINDOW, REGION_SCATTERED, REGION_KINDS };
/* A lost region's worker was killed while it was open. */
enum region_state { REGION_PLANNED, REGION_OPEN, REGION_CLOSING, REGION_CLOSED, REGION_LOST };

struct region {
	enum region_kind kind;
	uint64_t key;
	size_t size;
	size_t piece_count;
	size_t arena_offset;
	bool unmaps;
	struct entry *first_access;
	struct entry *last_access;
	/* It has the key of this one, and so opens after that has closed. */
	const struct region *succeeds;
	/* It closes once this access is posted, or without one when all have ended. */
	const struct entry *closes_at;

	/* How its accesses name it, once it is open. */
	uint64_t granted_key;
	uint64_t base;
	_Atomic enum region_state state;
};

enum way_to_wait { BY_POLLING, BY_SREAD, BY_DESCRIPTOR, BY_COUNTER, NEVER_POLLS };

struct worker {
	int rank;
	enum way_to_wait way;
	/* It has a thread that reads its CQ, or one that opens and closes its regions. */
	bool has_reaper;
	bool has_keeper;
	bool automatic;
	/* It waits this long before its first receive, and between the others. */
	uint64_t first_receive_after;
	uint64_t receive_pause;
	size_t entry_count;
	size_t region_count;
	struct entry entries[ENTRIES_MAX];
	struct region regions[REGIONS_MAX];

	pid_t pid;
	/* The supervisor counts life up before a kill. The worker copies it once it is open. */
	_Atomic unsigned int life;
	_Atomic unsigned int running;
	/* Under an owner, each life has a name of its own. */
	char names[LIVES_MAX][NAME_SIZE];
	_Atomic bool without_descriptors;
	_Atomic uint64_t heartbeat;
	_Atomic size_t next_entry;
	/* Error entries without a context. */
	_Atomic size_t refusals;
};

struct ledger {
	size_t episode;
	unsigned int traits;
	uint64_t order;
	int worker_count;
	/* Workers time the receives of messages that are known to be waiting. */
	bool timed;

	_Atomic bool started;
	_Atomic bool over;
	_Atomic unsigned int late;
	struct worker workers[WORKERS_MAX];
};

static inline bool one_in(uint64_t n)
{
	return !test_random(n);
}

static inline uint64_t entry_tag(const struct entry *entry)
{
	return (uint64_t)entry->from << 32 | entry->index;
}

/* For test_fill(). The two patterns differ from their first byte on. */
static inline uint64_t entry_seed(const struct entry *entry, enum contents contents)
{
	return 2 * entry_tag(entry) + (contents == NEW_BYTES);
}

static inline bool entry_is_atomic(const struct entry *entry)
{
	return entry->verb >= VERB_ADD;
}

static inline bool entry_fetches(const struct entry *entry)
{
	return entry->verb == VERB_READ || entry->verb >= VERB_FETCH_ADD;
}

/* Draws a whole episode. Workers draw nothing, so TEST_SEED decides all but their timing. */
void ledger_plan(struct ledger *ledger, size_t episode, enum traffic traffic, unsigned int traits);

/* What these bytes are, if they come from the range of this access. */
enum contents ledger_recognize(const struct entry *entry, const void *bytes);

/* Writes off what a worker that was just killed had pending or open. */
void ledger_write_off(struct worker *worker);

/* How much has yet to happen before the episode may end. */
size_t ledger_count_unsettled(const struct ledger *ledger);

_Noreturn void ledger_fail(const struct ledger *ledger, const struct entry *entry,
			   const char *fault);
_Noreturn void ledger_fail_unsettled(const struct ledger *ledger);

/* Holds an episode that has ended to the provider's promises. */
void ledger_audit(const struct ledger *ledger);

/* One life of a worker. It ends the process when the episode is over. */
_Noreturn void worker_live(struct ledger *ledger, int rank);

#endif
