/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A chunk queue shares out the chunks of one CMA copy between the two processes. Its owner takes
 * them from the front and needs nobody's help. An assistant takes them from the back, one at a
 * time. So each side tends to get the same chunks of a buffer each time, and finds them in its
 * cache.
 *
 * It is one word, changed by exchanges that order the chunks' bytes as well.
 */
#ifndef WIRE_CHUNKS_H
#define WIRE_CHUNKS_H

#include "base/compiler.h"

#include <errno.h>

#define CHUNKS_MAX ((UINT32_C(1) << 24) - 1)
#define CHUNKS_SERIAL_MASK ((UINT32_C(1) << 15) - 1)

/* From the low end: front and back, 24 bits each; the assistant's busy bit; the copy's serial. */
#define CHUNKS_BACK_UNIT (UINT64_C(1) << 24)
#define CHUNKS_BUSY (UINT64_C(1) << 48)
#define CHUNKS_SERIAL_SHIFT 49

static inline uint32_t chunks_front(uint64_t word)
{
	return (uint32_t)word & CHUNKS_MAX;
}

static inline uint32_t chunks_back(uint64_t word)
{
	return (uint32_t)(word / CHUNKS_BACK_UNIT) & CHUNKS_MAX;
}

static inline bool chunks_remain(uint64_t word)
{
	return chunks_front(word) < chunks_back(word);
}

/* The owner keeps chunk 0 for itself. */
static inline void chunks_post(_Atomic uint64_t *chunk_queue, uint32_t serial, uint32_t chunks)
{
	store_release(chunk_queue,
		      (uint64_t)serial << CHUNKS_SERIAL_SHIFT | chunks * CHUNKS_BACK_UNIT | 1);
}

/* Whether there was one more for the owner, which takes them in order. */
static inline bool chunks_take_front(_Atomic uint64_t *chunk_queue)
{
	uint64_t word = load_acquire(chunk_queue);

	while (chunks_remain(word))
		if (atomic_compare_exchange_weak(chunk_queue, &word, word + 1))
			return true;
	return false;
}

/*
 * Gives -EAGAIN unless every chunk is taken, and the assistant is through with its own, which start
 * at back. An owner that gives up takes all that is left.
 */
static inline int chunks_settle(_Atomic uint64_t *chunk_queue, bool gives_up, uint32_t *back)
{
	const uint64_t word = gives_up ? atomic_fetch_or(chunk_queue, CHUNKS_MAX) | CHUNKS_MAX :
					 load_acquire(chunk_queue);

	*back = chunks_back(word);
	return chunks_remain(word) || (word & CHUNKS_BUSY) ? -EAGAIN : 0;
}

static inline bool chunks_take_back(_Atomic uint64_t *chunk_queue, uint32_t serial, uint32_t *chunk)
{
	uint64_t word = load_acquire(chunk_queue);

	while (word >> CHUNKS_SERIAL_SHIFT == serial && chunks_remain(word)) {
		*chunk = chunks_back(word) - 1;
		if (atomic_compare_exchange_weak(chunk_queue, &word,
						 (word - CHUNKS_BACK_UNIT) | CHUNKS_BUSY))
			return true;
	}
	return false;
}

/* A chunk that the assistant could not copy goes back in the queue. */
static inline void chunks_finish_back(_Atomic uint64_t *chunk_queue, bool copied)
{
	atomic_fetch_sub(chunk_queue, copied ? CHUNKS_BUSY : CHUNKS_BUSY - CHUNKS_BACK_UNIT);
}

#endif
