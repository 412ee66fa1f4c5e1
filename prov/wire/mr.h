/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's table of registered regions, from which peers learn what they may touch without
 * asking. It is one sparse file. Its slots come in levels, each four times the size of the last,
 * which are reserved and mapped as they are needed.
 *
 * To touch a region, a peer puts the slot's id in its lane's mr_refs and then checks the slot's
 * generation. To close it, the owner changes the generation and then waits for that id to go.
 * Both sides are sequentially consistent, so at least one sees the other. Before any access, a peer
 * signs the slot as a visitor, so that the owner knows in which lanes to look.
 */
#ifndef WIRE_MR_H
#define WIRE_MR_H

#include "base/hash.h"
#include "os/backing.h"
#include "wire/port.h"

#define WIRE_MR_LEVELS 5
/* A key lives in one of this many slots of a level, from its hash on. */
#define WIRE_MR_PROBES 16
/* A visitor is a port's number times WIRE_LANE_COUNT, plus a lane. This one stands for all. */
#define WIRE_CROWD UINT32_MAX
#define WIRE_PORT_NUMBERS (WIRE_CROWD / WIRE_LANE_COUNT)
#define WIRE_VISITORS 2

enum wire_mr_flag {
	WIRE_MAY_READ = 1 << 0,
	WIRE_MAY_WRITE = 1 << 1,
	/* It has a counter, so its owner must hear of each write. */
	WIRE_COUNTED = 1 << 2,
	/* It may be a window. Its owner looks for the file when it first serves an access. */
	WIRE_UNEXAMINED = 1 << 3,
	/* These say which member of the union holds. */
	WIRE_MAPPABLE = 1 << 4,
	WIRE_DEVICE = 1 << 5,
	WIRE_SCATTERED = 1 << 6,
};

/* The owner's to write, but for the visitors. What a peer has read of it holds only if the
 * generation still does. */
struct wire_mr {
	/* Odd while the region is open. */
	alignas(CACHE_LINE) _Atomic uint32_t generation;
	/* 0 while the slot is free. */
	_Atomic uint32_t flags;
	_Atomic uint64_t key;
	/* What peers call its first byte, and where that is in the owner. */
	_Atomic uint64_t base;
	_Atomic uint64_t address;
	_Atomic uint64_t len;
	_Atomic uint32_t visitors[WIRE_VISITORS];
	union {
		struct os_backing backing;
		struct wire_device_handle handle;
		struct wire_buffer buffer;
	};
};
static_assert(sizeof(struct wire_mr) == 256, "the first level takes 128 KiB");

static inline void wire_mr_sign(struct wire_mr *slot, uint32_t visitor)
{
	for (size_t i = 0; i < WIRE_VISITORS; i++) {
		uint32_t there = load_acquire(&slot->visitors[i]);

		if (there == visitor || there == WIRE_CROWD ||
		    (!there && atomic_compare_exchange_strong(&slot->visitors[i], &there, visitor)))
			return;
	}
	atomic_store(&slot->visitors[0], WIRE_CROWD);
}

struct wire_mr_table {
	struct wire_header header;
	/* How many are in use. */
	_Atomic uint32_t levels;
	/* The domain's thread sleeps on this. */
	_Atomic uint32_t wake_word;
	struct wire_mr first_level[512];
};

/* A later level starts at the offset that equals its size. */
#define WIRE_MR_LEVEL_SLOTS(level) (512U << 2 * (level))
#define WIRE_MR_LEVEL_SIZE(level) (WIRE_MR_LEVEL_SLOTS(level) * sizeof(struct wire_mr))
#define WIRE_MR_FILE_SIZE (2 * WIRE_MR_LEVEL_SIZE(WIRE_MR_LEVELS - 1))

/* A peer that cannot map a table cannot sign there, so it marks the table's id in the roster. */
struct wire_roster {
	struct wire_header header;
	_Atomic uint8_t unsigned_visits[2 * KIB];
};

/* A table, as far as this process has mapped it. */
struct wire_mr_view {
	struct wire_mr_table *table;
	struct os_file_ref *ref;
	struct wire_mr *levels[WIRE_MR_LEVELS];
};

/* Maps and reserves a level, or gives NULL. */
static inline struct wire_mr *wire_mr_level(struct wire_mr_view *view, uint32_t level)
{
	const size_t size = WIRE_MR_LEVEL_SIZE(level);
	struct wire_mr *slots = view->levels[level];

	if (slots)
		return slots;
	slots = level ? os_map_part(view->ref, size, size) : view->table->first_level;
	if (slots && !os_reserve(slots, size))
		view->levels[level] = slots;
	else if (slots && level)
		os_unmap_part(slots, size);
	return view->levels[level];
}

static inline void wire_mr_view_destroy(const struct wire_mr_view *view)
{
	for (uint32_t level = 1; level < WIRE_MR_LEVELS && view->levels[level]; level++)
		os_unmap_part(view->levels[level], WIRE_MR_LEVEL_SIZE(level));
}

/* The index in a level at which a key's probe looks. */
static inline uint32_t wire_mr_index(uint64_t key, uint32_t level, uint32_t probe)
{
	return (uint32_t)(hash_mix(hash_mix(key, level), 0) + probe) &
	       (WIRE_MR_LEVEL_SLOTS(level) - 1);
}

/* No two slots have the same, and none has 0. */
static inline uint32_t wire_mr_id(uint32_t level, uint32_t index)
{
	return WIRE_MR_LEVEL_SLOTS(level) + index;
}

#endif
