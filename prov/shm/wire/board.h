/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A board shares out the chunks of one kernel copy between the two processes. Its owner takes
 * them from the front and needs nobody's help. A helper takes them from the back, one at a time.
 * So each side tends to get the same chunks of a buffer each time, and finds them in its cache.
 *
 * It is one word, changed by exchanges that order the chunks' bytes as well.
 */
#ifndef WIRE_BOARD_H
#define WIRE_BOARD_H

#include "base/compiler.h"

#define BOARD_CHUNKS_MAX ((UINT32_C(1) << 24) - 1)
#define BOARD_TICKET_MASK ((UINT32_C(1) << 15) - 1)

/* From the low end: front and back, 24 bits each; the helper's busy bit; the copy's ticket. */
#define BOARD_BACK_UNIT (UINT64_C(1) << 24)
#define BOARD_BUSY (UINT64_C(1) << 48)
#define BOARD_TICKET_SHIFT 49

static inline uint32_t board_front(uint64_t word)
{
	return (uint32_t)word & BOARD_CHUNKS_MAX;
}

static inline uint32_t board_back(uint64_t word)
{
	return (uint32_t)(word / BOARD_BACK_UNIT) & BOARD_CHUNKS_MAX;
}

static inline bool board_has_chunks(uint64_t word)
{
	return board_front(word) < board_back(word);
}

/* The owner keeps chunk 0 for itself. */
static inline void board_post(_Atomic uint64_t *board, uint32_t ticket, uint32_t chunks)
{
	store_release(board, (uint64_t)ticket << BOARD_TICKET_SHIFT | chunks * BOARD_BACK_UNIT | 1);
}

static inline bool board_take_front(_Atomic uint64_t *board, uint32_t *chunk)
{
	uint64_t word = load_acquire(board);

	while (board_has_chunks(word)) {
		*chunk = board_front(word);
		if (atomic_compare_exchange_weak(board, &word, word + 1))
			return true;
	}
	return false;
}

/* Takes all that is left, so that the helper starts on nothing more. */
static inline void board_withdraw(_Atomic uint64_t *board)
{
	atomic_fetch_or(board, BOARD_CHUNKS_MAX);
}

/* Whether every chunk is taken, and the helper is through with its own. */
static inline bool board_settled(const _Atomic uint64_t *board)
{
	const uint64_t word = load_acquire(board);

	return !board_has_chunks(word) && !(word & BOARD_BUSY);
}

static inline bool board_take_back(_Atomic uint64_t *board, uint32_t ticket, uint32_t *chunk)
{
	uint64_t word = load_acquire(board);

	while (word >> BOARD_TICKET_SHIFT == ticket && board_has_chunks(word)) {
		*chunk = board_back(word) - 1;
		if (atomic_compare_exchange_weak(board, &word,
						 (word - BOARD_BACK_UNIT) | BOARD_BUSY))
			return true;
	}
	return false;
}

/* A chunk that the helper could not copy goes back on the board. */
static inline void board_finish_back(_Atomic uint64_t *board, bool copied)
{
	atomic_fetch_sub(board, copied ? BOARD_BUSY : BOARD_BUSY - BOARD_BACK_UNIT);
}

#endif
