/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The entries of a named address vector, which processes share. Each keeps its
 * own copy, and reads again those that the journal says have changed.
 *
 * There is no lock, so a writer that is stopped or killed holds up nobody. At worst it keeps the
 * one entry that it was filling.
 */
#ifndef WIRE_AV_H
#define WIRE_AV_H

#include "wire/header.h"

#define WIRE_AV_ENTRIES 65536
#define WIRE_AV_JOURNAL 256

/* An entry's step only counts up, through these phases and round again. */
enum wire_av_phase { WIRE_AV_FREE, WIRE_AV_FILLING, WIRE_AV_IN_USE, WIRE_AV_PHASES };

struct wire_av_entry {
	_Atomic uint64_t step;
	char name[WIRE_NAME_MAX];
};

struct wire_av {
	struct wire_header header;
	/* Counts up after each change. */
	_Atomic uint64_t generation;
	/* The latest changes: the generation that each began, times WIRE_AV_ENTRIES, plus its
	 * index. */
	_Atomic uint64_t journal[WIRE_AV_JOURNAL];
	/* Entries and addresses are reserved up to here. */
	_Atomic uint64_t count;
	/* What fi_av_attr.map_addr points at: the address of each entry. */
	uint64_t addresses[WIRE_AV_ENTRIES];
	struct wire_av_entry entries[WIRE_AV_ENTRIES];
};

/* Moves an entry on to its next phase, if it is in this one. */
static inline bool wire_av_advance(struct wire_av_entry *entry, enum wire_av_phase from)
{
	uint64_t step = atomic_load(&entry->step);

	return step % WIRE_AV_PHASES == from &&
	       atomic_compare_exchange_strong(&entry->step, &step, step + 1);
}

#endif
