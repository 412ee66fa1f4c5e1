/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's table of registered regions, from which peers learn what they may touch without
 * asking. It is a chain of files, each four times the size of the last, made as they are needed.
 *
 * To touch a region, a peer sets the slot's bit in its lane's mr_refs and then checks the
 * slot's generation. To close it, the owner changes the generation and then waits for those bits
 * to clear. Both sides are sequentially consistent, so at least one sees the other.
 */
#ifndef WIRE_MR_H
#define WIRE_MR_H

#include "base/hash.h"
#include "os/backing.h"
#include "wire/device.h"
#include "wire/header.h"

#define WIRE_MR_LEVELS 5
/* A key lives in one of this many slots, from its hash on. */
#define WIRE_MR_PROBES 16

enum wire_mr_access {
	WIRE_MAY_READ = 1 << 0,
	WIRE_MAY_WRITE = 1 << 1,
	/* It has a counter, so its owner must hear of each write. */
	WIRE_COUNTED = 1 << 2,
	/* Its pages stay, so peers may map the file that it lies in, if there is one. */
	WIRE_MAPPABLE = 1 << 3,
	/* The owner has found that file, for those who cannot see its mappings. */
	WIRE_HAS_BACKING = 1 << 4,
	/* It is device memory, which only its handle reaches, if it has one. */
	WIRE_DEVICE = 1 << 5,
};

/* Written by the owner while the generation is even; it is odd while the region is open. */
struct wire_mr {
	alignas(CACHE_LINE) _Atomic uint32_t generation;
	_Atomic uint32_t access;
	_Atomic uint64_t key;
	/* What peers call its first byte, and where that is in the owner. */
	_Atomic uint64_t base;
	_Atomic uint64_t address;
	_Atomic uint64_t len;

	/* Anybody's to write: a generation whose region has turned out to lie in no file. */
	_Atomic uint32_t without_backing;
	/* Read only under a reference. */
	union {
		struct os_backing backing;
		struct wire_device_handle handle;
	};
};

/* Whether the domain has a thread that serves accesses while its program computes. */
enum wire_standby { WIRE_NO_THREAD, WIRE_STANDING_BY, WIRE_SERVING };

struct wire_mr_table {
	struct wire_header header;
	_Atomic uint32_t has_next;
	/* In the first level. Whoever changes it from WIRE_STANDING_BY wakes the thread. */
	_Atomic uint32_t standby;
	struct wire_mr slots[];
};
static_assert(sizeof(struct wire_mr) == 256, "the first level takes 128 KiB");

/* What a peer has read of a slot. It holds only if the generation still does. */
struct wire_mr_snapshot {
	struct wire_mr *region;
	uint32_t slot;
	uint32_t generation;
	uint32_t access;
	uint64_t key;
	uint64_t base;
	uint64_t address;
	uint64_t len;
};

static inline uint32_t wire_mr_table_slots(uint32_t level)
{
	return 512U << 2 * level;
}

static inline size_t wire_mr_table_size(uint32_t level)
{
	return sizeof(struct wire_mr_table) + wire_mr_table_slots(level) * sizeof(struct wire_mr);
}

/* The id of a level's file. */
static inline uint64_t wire_mr_table_id(uint64_t first, uint32_t level)
{
	return first + level;
}

static inline uint32_t wire_mr_slot(uint64_t key, uint32_t level, uint32_t probe)
{
	return (uint32_t)(hash_mix(hash_mix(key, level), 0) + probe) &
	       (wire_mr_table_slots(level) - 1);
}

/* Slots share bits, which at worst makes a closing owner wait for an unrelated access. */
static inline uint64_t wire_mr_bit(uint32_t slot)
{
	return UINT64_C(1) << slot % 64;
}

static inline bool wire_mr_is_open(const struct wire_mr *region)
{
	return load_relaxed(&region->generation) & 1;
}

static inline bool wire_mr_find(struct wire_mr_table *table, uint32_t level, uint64_t key,
				struct wire_mr_snapshot *snapshot)
{
	for (uint32_t probe = 0; probe < WIRE_MR_PROBES; probe++) {
		const uint32_t slot = wire_mr_slot(key, level, probe);
		struct wire_mr *region = &table->slots[slot];

		snapshot->generation = load_acquire(&region->generation);
		if (!(snapshot->generation & 1) || load_acquire(&region->key) != key)
			continue;
		/* Each acquire keeps the second look at the generation behind it. */
		snapshot->region = region;
		snapshot->slot = slot;
		snapshot->key = key;
		snapshot->access = load_acquire(&region->access);
		if (load_relaxed(&region->without_backing) == snapshot->generation)
			snapshot->access &= ~(uint32_t)WIRE_MAPPABLE;
		snapshot->base = load_acquire(&region->base);
		snapshot->address = load_acquire(&region->address);
		snapshot->len = load_acquire(&region->len);
		return load_relaxed(&region->generation) == snapshot->generation;
	}
	return false;
}

static inline bool wire_mr_still_open(const struct wire_mr_snapshot *snapshot)
{
	return atomic_load(&snapshot->region->generation) == snapshot->generation;
}

#endif
