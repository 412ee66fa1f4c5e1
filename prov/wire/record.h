/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The records that travel through a lane. Each starts on a cache line. */
#ifndef WIRE_RECORD_H
#define WIRE_RECORD_H

#include "wire/header.h"

/* A body of up to this many bytes shares the record's first line. A longer one follows it. */
#define WIRE_INLINE_MAX 32
/* The most data that travels in an operation's first record. */
#define WIRE_EAGER_MAX 4096
/* The most for a message in an extent. Below this, SAR costs more than its overlap saves. */
#define WIRE_EAGER_IN_EXTENT_MAX (16 * KIB)
/* The most that a write may carry in its own record. */
#define WIRE_WRITE_MAX (32 * KIB)
/* The most that a SAR message may ask its reader to buffer. */
#define WIRE_SAR_MAX (64 * MIB)

/*
 * kind    tag           data     op         body
 * EAGER   tag           CQ data  to answer  the message
 * SAR     tag           CQ data  to answer  wire_msg_header; DATA with op 0 follows
 * SHUTTLE tag           CQ data  to answer  wire_shuttle; DATA with op 0 follows
 * RNDV    tag           CQ data  to answer  wire_rts
 * AM      wire_access   CQ data  to answer  ranges, operands, then comparands
 * STREAM  wire_access   CQ data  to answer  ranges, a wire_span; a write's DATA has op 0
 * WINDOW  wire_access   CQ data  -          ranges, whose bytes the writer has moved itself
 * ZCOPY   the same
 * CTS     writer's op   -        the RTS's  the wire_span that is wanted
 * DATA    errno or 0    -        reader's   the next bytes
 *         or, after SHUTTLE, no body, and as data how many more bytes are in the shuttle
 * ACK     errno or 0    -        reader's   what a short read or an atomic found
 * ASSIST  -             -        the RTS's  wire_assist
 * CM      wire_cm_msg   -        -          connection data
 * JUMP    extent + 1, or 0 for the lane's own ring
 *
 * An op is an index and a generation that only its owner interprets. 0 asks for no answer.
 * A record that its writer may want to cancel has a ticket (ticket.h) in the bits above its op.
 */
#define WIRE_OP_BITS 52
#define WIRE_OP_MASK ((UINT64_C(1) << WIRE_OP_BITS) - 1)

enum wire_kind {
	/* One for each protocol, whose first record it is. */
	WIRE_EAGER = 1,
	WIRE_SAR,
	WIRE_SHUTTLE,
	WIRE_RNDV,
	WIRE_AM,
	WIRE_STREAM,
	WIRE_WINDOW,
	WIRE_ZCOPY,
	/* These go on with an operation that is under way. */
	WIRE_CTS,
	WIRE_DATA,
	WIRE_ACK,
	WIRE_ASSIST,
	WIRE_CM,
	WIRE_JUMP,
} PACKED;

#define WIRE_PROTOCOLS_END (WIRE_ZCOPY + 1)

enum wire_flag {
	WIRE_TAGGED = 1 << 0,
	WIRE_HAS_DATA = 1 << 1,
	/* Answer when the message is matched, not as soon as it is buffered. */
	WIRE_AT_MATCH = 1 << 2,
	/* The bytes bypass the writer's cache; in a CTS or a read, they are asked to. */
	WIRE_NON_TEMPORAL = 1 << 3,
	/* The first line of a long EAGER record says when it was sent. */
	WIRE_TIMED = 1 << 4,
	/* WIRE_GAP unused bytes follow the record. */
	WIRE_SPACED = 1 << 5,
};

/* A record's fields in private memory: what a writer publishes, and a reader has read once. */
struct wire_fields {
	uint8_t kind;
	uint8_t flags;
	uint16_t len;
	uint64_t tag;
	uint64_t data;
	uint64_t op;
	uint16_t ticket;
};

/* One cache line. The sender fills it, then publishes by storing the head. */
struct wire_record {
	/* From the low end: a stamp of 32 bits, kind, flags, and 16 bits of body length. */
	alignas(CACHE_LINE) _Atomic uint64_t head;
	_Atomic uint64_t tag;
	_Atomic uint64_t data;
	_Atomic uint64_t op;
	union {
		unsigned char bytes[WIRE_INLINE_MAX];
		uint64_t sent_at;
	};
};
static_assert(sizeof(struct wire_record) == CACHE_LINE, "a small message is one transfer");

/*
 * A core that reads some lines in a row fetches up to this much more. If the next message is then
 * written there, its writer has to take each line back first, which doubles the message's time.
 */
#define WIRE_GAP KIB

/* How much of its ring a record takes. */
static inline size_t wire_record_size(size_t len, uint8_t flags)
{
	if (len <= WIRE_INLINE_MAX)
		return CACHE_LINE;
	return CACHE_LINE + round_up(len, CACHE_LINE) + (flags & WIRE_SPACED ? WIRE_GAP : 0);
}

static inline void *wire_record_body(struct wire_record *record, size_t len)
{
	return len <= WIRE_INLINE_MAX ? (void *)record->bytes : (void *)(record + 1);
}

/* A range of a registered region. */
struct wire_range {
	uint64_t addr;
	uint64_t len;
	uint64_t key;
};

/* The bytes of a transfer that DATA records are to carry. */
struct wire_span {
	uint64_t start;
	uint64_t end;
};

/* Memory of a process, at its own addresses. Parts that are not needed are empty. */
struct wire_buffer {
	struct {
		uint64_t address;
		uint64_t len;
	} parts[WIRE_IOV_MAX];
};

/* What another process needs to map an allocation of device memory. */
struct wire_device_handle {
	/* No other allocation of that process ever has it. 0: there is no handle. */
	uint64_t id;
	/* The allocation, at its owner's addresses. */
	uint64_t base;
	uint64_t len;
	/* The driver's own. */
	unsigned char bytes[64];
};

/* The low bits of a time of sending hold the copy mode that the sender was asked for. */
#define WIRE_MODE_IN_TIME UINT64_C(7)

struct wire_msg_header {
	uint64_t size;
	/* Or 0, if it is not timed. */
	uint64_t sent_at;
};

struct wire_shuttle {
	struct wire_msg_header header;
	/* That of the record's own lane, as its extent + 1; or 0 for that of the lane back. */
	uint64_t name;
	/* How many bytes are in it already. */
	uint64_t filled;
};

/* Ready to send. What the record leaves out of its end is zero, so one buffer takes one line. */
struct wire_rts {
	struct wire_msg_header header;
	struct wire_buffer buffer;
	struct wire_device_handle handle;
};

static_assert(offsetof(struct wire_rts, buffer.parts[1]) <= WIRE_INLINE_MAX, "as said");

/* Asks the reader to take chunks of a CMA copy from the chunk queue. */
struct wire_assist {
	uint64_t size;
	uint64_t chunk;
	uint32_t serial;
	/* Whether the bytes go to the writer of this record. */
	uint32_t inbound;
	struct wire_buffer buffer;
	/* The reader's memory, if the record names no RTS. */
	uint64_t range_count;
	struct wire_range ranges[WIRE_IOV_MAX];
	/* Each range's slot id and, above it, its generation: a key may have been reused since. */
	uint64_t slots[WIRE_IOV_MAX];
};

/* What a one-sided operation does. */
union wire_access {
	struct {
		uint8_t range_count;
		/* Whether bytes go back: it is a read, or an atomic that wants the old values. */
		uint8_t fetches;
		uint8_t is_atomic;
		uint8_t datatype;
		uint8_t op;
	};
	uint64_t tag;
};

enum wire_cm_msg {
	WIRE_CONNREQ = 1,
	/* The writer has been opened for the reader's CONNREQ, and will answer it. */
	WIRE_TAKEN,
	WIRE_ACCEPT,
	WIRE_REJECT,
	WIRE_SHUTDOWN,
};

/* How bytes get from one process to another. A hint, or a setting, names any but a window. */
enum wire_copy_mode {
	/* Two copies, by way of a lane. */
	WIRE_MODE_CACHE,
	WIRE_MODE_MEMORY,
	/* The same, by way of the lines that the last message from the other side came in. */
	WIRE_MODE_SHUTTLE,
	/* One copy by CMA, which the two ends share or one does alone. */
	WIRE_MODE_KERNEL,
	WIRE_MODE_KERNEL_ALONE,
	/* One copy through a mapping of the peer's file or device memory. */
	WIRE_MODE_WINDOW,
	WIRE_MODE_COUNT,
} PACKED;

static inline const char *wire_mode_name(enum wire_copy_mode mode)
{
	static const char *const names[] = { "cache",  "memory",       "shuttle",
					     "kernel", "kernel-alone", "window" };

	return names[mode];
}

#endif
