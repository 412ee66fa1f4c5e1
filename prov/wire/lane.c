/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "wire/lane.h"

#include "os/memory.h"

#include <errno.h>

static_assert(WIRE_EAGER_MAX + WIRE_IOV_MAX * sizeof(struct wire_range) + 3 * (size_t)CACHE_LINE <
		      WIRE_RING_SIZE,
	      "any request fits a lane that cannot grow");

static void start_lap(struct lane_cursor *at, uint32_t extent, unsigned char *ring)
{
	at->lap += (uint64_t)(at->end - at->ring);
	at->extent = extent;
	at->ring = ring;
	at->end = ring + (extent ? wire_extent_size(extent - 1) : WIRE_RING_SIZE);
	at->next = ring;
}

void lane_cursor_init(struct lane_cursor *at, const struct wire_part *lane)
{
	struct wire_lane *start = lane->start;

	*at = (struct lane_cursor){
		.stamp = LANE_FIRST_STAMP,
		.ring = start->ring,
		.end = start->ring,
		.lap = LANE_FIRST_POSITION,
		.lane = start,
		.port = lane->port,
		.ref = lane->ref,
		.index = lane->index,
	};
	start_lap(at, 0, start->ring);
}

void lane_cursor_destroy(const struct lane_cursor *at)
{
	if (at->extent)
		os_unmap_part(at->ring, wire_extent_size(at->extent - 1));
}

void lane_writer_init(struct lane_writer *writer, const struct wire_part *lane)
{
	lane_cursor_init(&writer->at, lane);
	writer->limit = writer->at.end;
	writer->stale_end = writer->at.ring;
	writer->next_stale_end = writer->at.ring;
	writer->taken_end = writer->at.ring;
	writer->wanted_end = writer->at.ring;
	writer->cleared = NULL;
	writer->skipped = 0;
	writer->tail = LANE_FIRST_POSITION;
	writer->ring_since = LANE_FIRST_POSITION;
}

static void read_tail(struct lane_writer *writer)
{
	const uint64_t tail = load_acquire(&writer->at.lane->tail) + LANE_FIRST_POSITION;

	/* A reader can neither go back nor overtake, whatever its word says. */
	if (tail % CACHE_LINE == 0 &&
	    tail - writer->tail <= lane_position(&writer->at) - writer->tail)
		writer->tail = tail;
}

static void update_limit(struct lane_writer *writer)
{
	const struct lane_cursor *at = &writer->at;

	if (at->lap == writer->ring_since || !lane_before(writer->tail, at->lap))
		writer->limit = at->end;
	else
		writer->limit = at->end - (at->lap - writer->tail);
}

/* The first line of the ring that it leads to must be free. */
static void jump(struct lane_writer *writer, uint32_t extent, unsigned char *ring)
{
	struct lane_cursor *at = &writer->at;
	const struct wire_fields fields = { .kind = WIRE_JUMP, .tag = extent };
	const bool same_ring = extent == at->extent;
	const bool skips_lines = at->end - at->next > CACHE_LINE;

	writer->skipped += (uint64_t)(at->end - at->next);
	lane_clear(ring);
	lane_publish(writer, &fields);
	if (!same_ring)
		lane_cursor_destroy(at);
	start_lap(at, extent, ring);

	/* A skipped line can be of any age. A new extent is zeroed; the lane's own ring is not. */
	if (same_ring) {
		writer->stale_end = skips_lines ? at->end : writer->next_stale_end;
	} else {
		writer->stale_end = extent ? at->ring : at->end;
		writer->ring_since = at->lap;
	}
	writer->next_stale_end = at->ring;
	writer->taken_end = at->ring;
	writer->wanted_end = at->ring;
	writer->cleared = NULL;
	update_limit(writer);
}

NOINLINE void lane_take_ahead(struct lane_writer *writer)
{
	unsigned char *line =
		writer->taken_end > writer->at.next ? writer->taken_end : writer->at.next;

	for (int i = 0; i < LANE_LINES_AHEAD && writer->limit - line > CACHE_LINE; i++) {
		line += CACHE_LINE;
		lane_clear(line);
	}
	writer->taken_end = line;
}

void lane_make_room(struct lane_writer *writer, size_t len)
{
	const struct lane_cursor *at = &writer->at;

	read_tail(writer);
	update_limit(writer);
	if ((ptrdiff_t)wire_record_size(len, 0) >= at->end - at->next &&
	    lane_before(at->lap, writer->tail))
		jump(writer, at->extent, at->ring);
}

bool lane_has_passed(struct lane_writer *writer, uint64_t position)
{
	if (lane_before(writer->tail, position))
		read_tail(writer);
	return !lane_before(writer->tail, position);
}

int lane_grow(struct lane_writer *writer, bool large)
{
	struct wire_part extent = { writer->at.port, writer->at.ref };
	const size_t returned = writer->at.extent ? wire_extent_size(writer->at.extent - 1) : 0;
	const int err = wire_extent_claim(&extent, writer->at.index, large, returned);

	if (!err)
		jump(writer, extent.index + 1, extent.start);
	return err;
}

void lane_shrink(struct lane_writer *writer)
{
	jump(writer, 0, writer->at.lane->ring);
}

int lane_follow(struct lane_cursor *at, uint64_t extent)
{
	const struct wire_part left = { at->port, at->ref, at->extent - 1, at->ring };
	struct wire_part next = { at->port, at->ref, (uint32_t)extent - 1,
				  extent ? at->ring : at->lane->ring };

	if (extent && extent != at->extent) {
		const int err =
			extent > WIRE_EXTENT_COUNT ? -EPROTO : wire_extent_join(&next, at->index);

		if (err)
			return err;
	}
	if (at->extent && at->extent != extent)
		wire_extent_free(&left);
	at->stamp += LANE_STAMP_STEP;
	start_lap(at, (uint32_t)extent, next.start);
	return 0;
}
