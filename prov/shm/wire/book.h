/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An address book: the entries of a named address vector, which processes share. Each keeps its
 * own copy, and reads the book again when the edition has changed.
 */
#ifndef WIRE_BOOK_H
#define WIRE_BOOK_H

#include "shm/wire/header.h"

#include <pthread.h>

#define WIRE_BOOK_ENTRIES 65536

struct wire_book_entry {
	/* Set after the name is written, so a writer that dies leaves a whole entry or none. */
	_Atomic uint32_t in_use;
	char name[WIRE_NAME_MAX];
};

struct wire_book {
	struct wire_header header;
	/* Robust, and held to read or write anything below. */
	pthread_mutex_t mutex;
	_Atomic uint64_t edition;
	/* Entries and addresses are reserved up to here. */
	uint64_t count;
	/* What fi_av_attr.map_addr points at: the address of each entry. */
	uint64_t addresses[WIRE_BOOK_ENTRIES];
	struct wire_book_entry entries[WIRE_BOOK_ENTRIES];
};

#endif
