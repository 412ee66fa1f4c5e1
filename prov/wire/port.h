/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A port is the file in which an endpoint receives. It is sparse, and only its head and the parts
 * in use are mapped: memory and address space follow traffic.
 *
 * 0          struct wire_port  the owner, its wake word, the doorbell, statistics
 * 8 KiB      claims            for each lane, the id of the port that sends through it
 * 256 KiB    large extents     4 rings of 2 MiB, which busy lanes borrow
 * + 8 MiB    128 banks         each with 128 lanes of 8 KiB, and a small extent of 512 KiB
 *
 * Under a ulimit -f, the file ends after fewer banks.
 *
 * No step here takes a lock, or leaves something half done that another process must wait for.
 */
#ifndef WIRE_PORT_H
#define WIRE_PORT_H

#include "os/memory.h"
#include "os/process.h"
#include "wire/record.h"
#include "wire/ticket.h"

#define WIRE_LANE_COUNT 16384
#define WIRE_LANES_PER_BANK 128
#define WIRE_BANKS (WIRE_LANE_COUNT / WIRE_LANES_PER_BANK)
#define WIRE_LANE_SIZE (8 * KIB)
/* A small extent holds a window of 64 of the largest injects. */
#define WIRE_SMALL_EXTENTS WIRE_BANKS
#define WIRE_SMALL_EXTENT_SIZE (512 * KIB)
/*
 * A large one outgrows a core's own cache. By the next lap its lines have left the reader's, and
 * the writer need not take them from there one by one, which doubles the speed of SAR.
 */
#define WIRE_LARGE_EXTENTS 4
#define WIRE_LARGE_EXTENT_SIZE (2 * MIB)
#define WIRE_EXTENT_COUNT (WIRE_SMALL_EXTENTS + WIRE_LARGE_EXTENTS)

#define WIRE_CLAIMS_OFFSET (8 * KIB)
#define WIRE_HEAD_SIZE (WIRE_CLAIMS_OFFSET + WIRE_LANE_COUNT * sizeof(uint64_t))
#define WIRE_LARGE_OFFSET (256 * KIB)
#define WIRE_BANKS_OFFSET (WIRE_LARGE_OFFSET + WIRE_LARGE_EXTENTS * WIRE_LARGE_EXTENT_SIZE)
#define WIRE_BANK_SIZE (WIRE_LANES_PER_BANK * WIRE_LANE_SIZE + WIRE_SMALL_EXTENT_SIZE)
#define WIRE_LEAST_PORT_SIZE (WIRE_BANKS_OFFSET + WIRE_BANK_SIZE)
#define WIRE_PORT_SIZE (WIRE_BANKS_OFFSET + WIRE_BANKS * WIRE_BANK_SIZE)

#define WIRE_DOORBELL_WORDS (WIRE_LANE_COUNT / 64)
#define WIRE_WORDS_PER_SUMMARY_BIT (WIRE_DOORBELL_WORDS / 64)
#define WIRE_AWAITED_MAX 4

enum wire_feature {
	/* The owner calls membarrier before it sleeps, so its peers need no fence of their own. */
	WIRE_HEAVY_FENCE = 1 << 0,
	WIRE_CMA = 1 << 1,
	/* It counts remote writes or reads, and must hear of those that it takes no part in. */
	WIRE_COUNTS_WRITES = 1 << 2,
	WIRE_COUNTS_READS = 1 << 7,
	WIRE_LISTENS = 1 << 3,
	/* It has closed, as opposed to died. */
	WIRE_CLOSED = 1 << 4,
	/* It hands out handles of device memory, and opens those of others. */
	WIRE_IPC = 1 << 5,
	/* Until then, peers leave the regions of its domain alone. */
	WIRE_ENABLED = 1 << 6,
};

/* The thread that serves one-sided operations while the owner's program does not poll. */
enum wire_thread { WIRE_NO_THREAD, WIRE_THREAD_IDLE, WIRE_THREAD_CALLED };

enum wire_sleep {
	WIRE_ON_FUTEX = 1 << 0,
	WIRE_ON_FIFO = 1 << 1,
};

/* Where a process shows that it lives: a place in a roster (core/roster.h), or zeros. */
struct wire_life {
	uint64_t roster;
	uint64_t place;
};

/* Who an endpoint is. Written once, before anybody else can see it. */
struct wire_identity {
	/* Tells this endpoint from earlier ones of the same name. */
	uint64_t incarnation;
	/* The id of its address. A scalable endpoint's contexts share one, on separate ports. */
	uint64_t source;
	/* A random number that the contexts of a scalable endpoint share, or 0. */
	uint64_t family;
	struct os_process process;
	struct wire_life life;
	char name[WIRE_NAME_MAX];
};

struct wire_counter {
	_Atomic uint64_t transfers;
	_Atomic uint64_t bytes;
};

/* Written by the owner, for `fi_shm stat` alone. */
struct wire_stats {
	struct wire_counter sent;
	/* Messages received, and one-sided operations started. */
	struct wire_counter modes[WIRE_MODE_COUNT];
	_Atomic uint64_t posted;
	_Atomic uint64_t unexpected;
	/* Some of the sources at which posted receives are directed, or 0. */
	_Atomic uint64_t awaited[WIRE_AWAITED_MAX];
};

struct wire_port {
	/* The owner writes these rarely, and senders read them with every record. */
	struct wire_header header;
	_Atomic uint32_t features;
	/* What visitors call it in the table of its domain's regions (mr.h). */
	uint32_t number;
	uint64_t mr_table_id;
	/* How many bytes of extents its lanes may have in all, or 0 while it can map no more. */
	_Atomic uint64_t extent_budget;
	struct wire_identity owner;

	/* The owner sets how it sleeps. Whoever clears that has to wake it. */
	alignas(LINE_PAIR) _Atomic uint32_t asleep;
	_Atomic uint32_t wake_word;
	/* Set by a sender that could not open its FIFO. The owner then naps instead. */
	_Atomic uint32_t fifo_has_failed;
	/* An initiator that finds it idle calls it, and rings the word in the domain's table. */
	_Atomic uint32_t thread;

	/* Senders set their lane's bit, then the summary's. The owner clears them in reverse. */
	alignas(LINE_PAIR) _Atomic uint64_t summary;
	alignas(LINE_PAIR) _Atomic uint64_t doorbells[WIRE_DOORBELL_WORDS];

	/* Senders take these, and the owner gives them back. */
	alignas(LINE_PAIR) _Atomic uint32_t lanes_used;
	_Atomic uint32_t extent_users[WIRE_EXTENT_COUNT]; /* lane + 1, or 0 */
	/* Peers share what one of them has found out. */
	_Atomic uint64_t seen_alive_at;

	alignas(LINE_PAIR) struct wire_stats stats;
};
static_assert(sizeof(struct wire_port) <= 4 * KIB, "an idle port takes one page");

#define WIRE_RING_SIZE (7 * KIB - 2 * (size_t)LINE_PAIR)

/* Up to here a transfer is a few lines. Each size class is a doubling from there. */
#define WIRE_SHORT_MAX 256
#define WIRE_SIZE_CLASSES 16

static inline unsigned int wire_size_class(size_t size)
{
	const int doublings = 63 - __builtin_clzll((max_u64(size, 1) - 1) / WIRE_SHORT_MAX | 1);

	return (unsigned int)min_u64((uint64_t)doublings, WIRE_SIZE_CLASSES - 1);
}

enum wire_traffic { WIRE_MESSAGES, WIRE_WRITES, WIRE_READS, WIRE_TRAFFIC_COUNT };

enum wire_signal {
	/* The reader looks at the lane with every poll, so the doorbell need not be rung. */
	WIRE_POLLED = 1 << 0,
	/* The reader buffers all that it will of this sender's messages. */
	WIRE_XOFF = 1 << 1,
	/* The reader has given up on the lane. */
	WIRE_REFUSED = 1 << 2,
	/* Some access in the lane has failed. Until then, each that has been read has happened. */
	WIRE_ACCESS_FAILED = 1 << 3,
	/* The reader knows of the lane. */
	WIRE_ADOPTED = 1 << 4,
};

enum wire_lane_state {
	WIRE_LANE_BLANK,
	WIRE_LANE_OPEN,
	/* The session has ended. */
	WIRE_LANE_CLOSED,
	/* All of it has been read, and its writer has let go of it. The session goes on. */
	WIRE_LANE_RELEASED,
};

struct wire_lane {
	/* The writer fills in who it is, and then sets the state. */
	_Atomic enum wire_lane_state state;
	struct wire_identity writer;
	/*
	 * For `fi_shm stat`: the last protocol of each size class, above four bits of its copy
	 * mode. The reader notes those of messages, and the writer those of accesses.
	 */
	_Atomic uint8_t uses[WIRE_TRAFFIC_COUNT][WIRE_SIZE_CLASSES];

	/* The reader writes these rarely, and the writer reads them with every record. */
	alignas(LINE_PAIR) _Atomic uint32_t signals;
	/* A copy mode for each size class. */
	_Atomic uint8_t mode_hints[WIRE_SIZE_CLASSES];
	/* Set by a writer that goes to sleep, and cleared by the reader, which then wakes it. */
	_Atomic uint32_t wants_room;
	/*
	 * A reader that gets no lane back to the writer drops the operations that it cannot answer.
	 * These are its reason, and its position at that time.
	 */
	_Atomic uint32_t dropped_err;
	_Atomic uint64_t dropped_until;

	/* The reader's position. */
	alignas(LINE_PAIR) _Atomic uint64_t tail;

	/* The writer's: the slots of the reader's regions that it is touching (mr.h), or 0. */
	alignas(LINE_PAIR) _Atomic uint32_t mr_refs[WIRE_IOV_MAX];
	/* For `fi_shm stat`. */
	_Atomic uint64_t head;
	_Atomic uint32_t queued;
	_Atomic uint32_t unanswered;

	/* Both sides': the chunks of the writer's current CMA copy (chunks.h). */
	alignas(LINE_PAIR) _Atomic uint64_t chunk_queue;
	/* Counted up by the reader to use the lane's shuttle, and by the writer to retire it. */
	_Atomic uint32_t shuttle_turn;

	struct wire_tickets tickets;

	alignas(LINE_PAIR) unsigned char ring[WIRE_RING_SIZE];
};
static_assert(sizeof(struct wire_lane) == WIRE_LANE_SIZE, "a pair at rest takes two pages");

static inline _Atomic uint64_t *wire_claims(struct wire_port *port)
{
	return (_Atomic uint64_t *)(void *)((char *)port + WIRE_CLAIMS_OFFSET);
}

static inline uint32_t wire_banks(const struct wire_port *port)
{
	return (uint32_t)min_u64((port->header.size - WIRE_BANKS_OFFSET) / WIRE_BANK_SIZE,
				 WIRE_BANKS);
}

static inline size_t wire_lane_offset(uint32_t index)
{
	return WIRE_BANKS_OFFSET + index / WIRE_LANES_PER_BANK * WIRE_BANK_SIZE +
	       index % WIRE_LANES_PER_BANK * WIRE_LANE_SIZE;
}

static inline size_t wire_extent_offset(uint32_t index)
{
	if (index < WIRE_SMALL_EXTENTS)
		return WIRE_BANKS_OFFSET + (index + 1) * WIRE_BANK_SIZE - WIRE_SMALL_EXTENT_SIZE;
	return WIRE_LARGE_OFFSET + (index - WIRE_SMALL_EXTENTS) * WIRE_LARGE_EXTENT_SIZE;
}

static inline size_t wire_extent_size(uint32_t index)
{
	return index < WIRE_SMALL_EXTENTS ? WIRE_SMALL_EXTENT_SIZE : WIRE_LARGE_EXTENT_SIZE;
}

static inline uint32_t wire_lanes_used(const struct wire_port *port)
{
	return (uint32_t)min_u64(load_acquire(&port->lanes_used), WIRE_LANE_COUNT);
}

/* A counter with one writer needs no atomic addition. */
static inline void wire_count_many(struct wire_counter *tally, size_t transfers, size_t bytes)
{
	store_relaxed(&tally->transfers, load_relaxed(&tally->transfers) + transfers);
	store_relaxed(&tally->bytes, load_relaxed(&tally->bytes) + bytes);
}

static inline void wire_count(struct wire_counter *tally, size_t bytes)
{
	wire_count_many(tally, 1, bytes);
}

/* The line is read with every record, so it is written only at a change. */
static inline void wire_note_use(struct wire_lane *lane, enum wire_traffic traffic, size_t size,
				 enum wire_kind protocol, enum wire_copy_mode mode)
{
	_Atomic uint8_t *last = &lane->uses[traffic][wire_size_class(size)];
	const uint8_t use = (uint8_t)(protocol << 4 | mode);

	if (load_relaxed(last) != use)
		store_relaxed(last, use);
}

/* A lane or an extent of a port, where this process has it mapped. */
struct wire_part {
	struct wire_port *port;
	struct os_file_ref *ref;
	uint32_t index;
	void *start;
};

/*
 * These take a part whose port and ref are set, and give a negative errno. A claim fills in the
 * rest, for a part that is reserved and zeroed; a mapping needs the index too.
 */
int wire_lane_claim(struct wire_part *lane, uint64_t writer_id, const struct wire_identity *writer);
int wire_lane_map(struct wire_part *lane);

/* The lane is about to give back this many bytes, which do not count against the budget. */
int wire_extent_claim(struct wire_part *extent, uint32_t lane, bool large, size_t returned);

/* The reader's: maps what the lane's writer has claimed. -EPROTO if it has not, or -EAGAIN. */
int wire_extent_join(struct wire_part *extent, uint32_t lane);

/* The id that has claimed a lane, or 0. */
uint64_t wire_lane_claimant(struct wire_port *port, uint32_t index);

/* The owner's: frees a lane whose writer is gone, with its extents; or unmaps and frees an extent.
 */
void wire_lane_free(const struct wire_part *lane);
void wire_extent_free(const struct wire_part *extent);

void wire_ring_doorbells(struct wire_port *port, uint32_t word, uint64_t lanes);

static inline void wire_ring_doorbell(struct wire_port *port, uint32_t lane)
{
	wire_ring_doorbells(port, lane / 64, UINT64_C(1) << lane % 64);
}

#endif
