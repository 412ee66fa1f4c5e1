/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A lane's ring of records, with one writer and one reader.
 *
 * The reader polls the line where the next record will start, for the next stamp. So a small
 * message costs one transfer of one line, and the writer looks at the reader's position only when
 * it seems to be out of room. A JUMP record ends each lap, and names the ring of the next: the same
 * one, a larger extent, or the lane's own again. The line after the last record is always free
 * for it.
 *
 * Positions count bytes, and each lap counts as a whole ring.
 */
#ifndef WIRE_LANE_H
#define WIRE_LANE_H

#include "wire/port.h"

/* Stamps are odd, so zeroed memory never holds one. Both counters soon wrap, in every run. */
#define LANE_FIRST_STAMP (UINT32_MAX - 128)
#define LANE_STAMP_STEP 2
#define LANE_FIRST_POSITION (UINT64_MAX - 4 * KIB + 1)

struct lane_cursor {
	unsigned char *next;
	uint32_t stamp;
	/* The current ring: extent + 1, or 0 for the lane's own. */
	uint32_t extent;
	unsigned char *ring;
	unsigned char *end;
	/* The position of the ring's first byte in this lap. */
	uint64_t lap;
	struct wire_lane *lane;
	struct wire_port *port;
	struct os_file_ref *ref;
	uint32_t index;
};

struct lane_writer {
	/* The ring is known to be free up to here. */
	unsigned char *limit;
	/*
	 * Below stale_end a line may start with old payload, which could pass for a stamp. The
	 * writer then clears it before it publishes the record ahead. Where the last lap had
	 * one-line records only, each line holds an old stamp and is left in the reader's cache.
	 */
	unsigned char *stale_end;
	unsigned char *next_stale_end;
	/* The lines up to here have been taken from the reader's cache. */
	unsigned char *taken_end;
	/* Those up to here are worth taking while the writer is idle. */
	unsigned char *wanted_end;
	/* A line ahead that has been cleared already, or NULL. */
	unsigned char *cleared;
	struct lane_cursor at;
	/* The reader's position when last seen. */
	uint64_t tail;
	/* Where the current ring came into use: what lies before is in another. */
	uint64_t ring_since;
	/* The ends of laps that no record has used. */
	uint64_t skipped;
};

static inline uint64_t lane_position(const struct lane_cursor *at)
{
	return at->lap + (uint64_t)(at->next - at->ring);
}

static inline bool lane_before(uint64_t a, uint64_t b)
{
	return (int64_t)(a - b) < 0;
}

static inline struct wire_record *lane_record(const struct lane_cursor *at)
{
	return (struct wire_record *)(void *)at->next;
}

/* Makes a free line hold no stamp, which also takes it from the reader's cache. */
static ALWAYS_INLINE void lane_clear(void *line)
{
	store_relaxed(&((struct wire_record *)line)->head, 0);
}

void lane_cursor_init(struct lane_cursor *at, const struct wire_part *lane);
void lane_writer_init(struct lane_writer *writer, const struct wire_part *lane);

/* Unmaps its extent, if it is in one. */
void lane_cursor_destroy(const struct lane_cursor *at);

/* The record for a body of len bytes, if there is room for it without a look at the reader. */
static ALWAYS_INLINE struct wire_record *lane_reserve(struct lane_writer *writer, size_t len)
{
	const size_t size = wire_record_size(len, 0);
	unsigned char *after;

	if (unlikely((ptrdiff_t)size >= writer->limit - writer->at.next))
		return NULL;
	after = writer->at.next + size;
	if (after < writer->stale_end && after != writer->cleared)
		lane_clear(after);
	if (size > CACHE_LINE && after > writer->next_stale_end)
		writer->next_stale_end = after;
	return lane_record(&writer->at);
}

static ALWAYS_INLINE uint64_t lane_head(uint32_t stamp, const struct wire_fields *fields)
{
	return stamp | (uint64_t)fields->kind << 32 | (uint64_t)fields->flags << 40 |
	       (uint64_t)fields->len << 48;
}

static ALWAYS_INLINE uint8_t lane_kind_of(uint64_t head)
{
	return (uint8_t)(head >> 32);
}

static ALWAYS_INLINE uint8_t lane_flags_of(uint64_t head)
{
	return (uint8_t)(head >> 40);
}

static ALWAYS_INLINE uint16_t lane_len_of(uint64_t head)
{
	return (uint16_t)(head >> 48);
}

/* Publishes the reserved record. Its first line is written in one go, as the reader spins on it. */
static ALWAYS_INLINE void lane_publish(struct lane_writer *writer, const struct wire_fields *fields)
{
	struct wire_record *record = lane_record(&writer->at);

	ASSERT(fields->kind == WIRE_JUMP ||
	       writer->at.next + wire_record_size(fields->len, 0) < writer->limit);
	store_relaxed(&record->tag, fields->tag);
	store_relaxed(&record->data, fields->data);
	store_relaxed(&record->op, fields->op | (uint64_t)fields->ticket << WIRE_OP_BITS);
	/* Pairs with the acquire in lane_peek(): the record is visible once its stamp is. */
	store_release(&record->head, lane_head(writer->at.stamp, fields));
	writer->at.stamp += LANE_STAMP_STEP;
	writer->at.next += wire_record_size(fields->len, fields->flags);
}

/* Measured: 32 and 48 gain less, as the reader runs into them. */
#define LANE_LINES_AHEAD 16

/*
 * Takes free lines from the reader's cache, many at once. Stores complete in order, and a
 * processor holds only a few messages' worth, so each record's miss would otherwise be waited for
 * nearly alone. It takes stores: prefetching for writing gained nothing on AMD Zen 4.
 */
void lane_take_ahead(struct lane_writer *writer);

/* After a short record: makes ready for more of them. */
static ALWAYS_INLINE void lane_run_ahead(struct lane_writer *writer)
{
	if (unlikely(writer->taken_end <= writer->at.next))
		lane_take_ahead(writer);
}

/*
 * After a long record: clears the line that another of that length would have to. That is a cache
 * miss, which the next message then need not wait for.
 */
static inline void lane_expect_again(struct lane_writer *writer, size_t len)
{
	const ptrdiff_t size = (ptrdiff_t)wire_record_size(len, 0);

	writer->cleared = size < writer->limit - writer->at.next ? writer->at.next + size : NULL;
	if (writer->cleared)
		lane_clear(writer->cleared);
}

/* Has lane_idle() take the lines for this many bytes, so that copying to them will not miss. */
static inline void lane_want(struct lane_writer *writer, size_t len)
{
	const ptrdiff_t room = writer->limit - writer->at.next - CACHE_LINE;

	writer->wanted_end = writer->at.next + min_u64(len, room > 0 ? (size_t)room : 0);
}

/* For when the writer has nothing else to do. */
static ALWAYS_INLINE void lane_idle(struct lane_writer *writer)
{
	if (unlikely(writer->taken_end < writer->wanted_end))
		lane_take_ahead(writer);
}

/* Looks at the reader's position, and starts a new lap if a body of len bytes needs one. */
void lane_make_room(struct lane_writer *writer, size_t len);

/* Whether the reader has dealt with everything before a position. */
bool lane_has_passed(struct lane_writer *writer, uint64_t position);

/* Moves on to an extent, or gives a negative errno. */
int lane_grow(struct lane_writer *writer, bool large);

/* Goes back to the lane's own ring. The reader must have caught up, and frees the extent. */
void lane_shrink(struct lane_writer *writer);

/* The head of the next record, or 0 if it is not there yet. */
static ALWAYS_INLINE uint64_t lane_peek(const struct lane_cursor *at)
{
	const uint64_t head = load_acquire(&lane_record(at)->head);

	return (uint32_t)head == at->stamp ? head : 0;
}

/* Asks for the lines of the records that follow the next, so that their misses overlap. */
static ALWAYS_INLINE void lane_read_ahead(const struct lane_cursor *at)
{
	for (size_t line = 2; line < LANE_LINES_AHEAD; line++)
		__builtin_prefetch(at->next + line * CACHE_LINE);
}

/* Asks for the head that follows the next record's gap, which no prefetcher would. */
static ALWAYS_INLINE void lane_read_across_gap(const struct lane_cursor *at, size_t len)
{
	__builtin_prefetch(at->next + wire_record_size(len, WIRE_SPACED));
}

/* Whether the next record leaves room for a JUMP in the ring, as it must. */
static ALWAYS_INLINE bool lane_holds(const struct lane_cursor *at, const struct wire_fields *fields)
{
	return (ptrdiff_t)wire_record_size(fields->len, fields->flags) < at->end - at->next;
}

/* Reads the fields, once. -EPROTO: they are out of bounds. */
static ALWAYS_INLINE int lane_read(const struct lane_cursor *at, uint64_t head,
				   struct wire_fields *fields)
{
	const struct wire_record *record = lane_record(at);
	const uint64_t op = load_relaxed(&record->op);

	fields->kind = lane_kind_of(head);
	fields->flags = lane_flags_of(head);
	fields->len = lane_len_of(head);
	fields->tag = load_relaxed(&record->tag);
	fields->data = load_relaxed(&record->data);
	fields->op = op & WIRE_OP_MASK;
	fields->ticket = (uint16_t)(op >> WIRE_OP_BITS);
	return (lane_holds(at, fields) || fields->kind == WIRE_JUMP) &&
			       fields->ticket <= WIRE_TICKETS ?
		       0 :
		       -EPROTO;
}

static ALWAYS_INLINE void lane_consume(struct lane_cursor *at, const struct wire_fields *fields)
{
	at->stamp += LANE_STAMP_STEP;
	at->next += wire_record_size(fields->len, fields->flags);
}

/* The same for all that a copy of the cursor has consumed within this lap. */
static ALWAYS_INLINE void lane_consume_until(struct lane_cursor *at, const struct lane_cursor *copy)
{
	at->stamp = copy->stamp;
	at->next = copy->next;
}

/* Consumes a JUMP. -EPROTO: it leads to an extent that is not this lane's. */
int lane_follow(struct lane_cursor *at, uint64_t extent);

/* Lets the writer reuse what has been consumed. */
static inline void lane_give_credit(const struct lane_cursor *at)
{
	/* Pairs with the acquire in lane.c: our reads end before the writer's stores begin. */
	store_release(&at->lane->tail, lane_position(at) - LANE_FIRST_POSITION);
}

#endif
