/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The wire alone, between two threads. It needs no libfabric, so it also runs under an emulator. */
#include "wire/lane.h"

#include "test.h"
#include "wire/chunks.h"

#include <pthread.h>
#include <sched.h>

#define RECORDS 100000
#define CHUNKS 5000

static struct os_file_ref ref;
static struct wire_part lane = { .ref = &ref };

static size_t length_of(size_t i)
{
	return i / 3000 % 2 ? i * 2654435761U % (WIRE_EAGER_MAX + 1) : i % (WIRE_INLINE_MAX + 1);
}

static void *write_records(void *arg)
{
	struct lane_writer writer;

	lane_writer_init(&writer, &lane);
	for (size_t i = 0; i < RECORDS; i++) {
		const size_t len = length_of(i);
		const size_t gap = len > WIRE_INLINE_MAX && i % 3 ? WIRE_GAP : 0;
		const struct wire_fields fields = { WIRE_EAGER, gap ? WIRE_SPACED : 0,
						    (uint16_t)len, i };
		struct wire_record *record;

		if (i == RECORDS / 3 || i == RECORDS / 2)
			OK(lane_grow(&writer, i == RECORDS / 2));
		while (i == RECORDS * 2 / 3 && !lane_has_passed(&writer, lane_position(&writer.at)))
			sched_yield();
		if (i == RECORDS * 2 / 3)
			lane_shrink(&writer);
		while (!(record = lane_reserve(&writer, len + gap))) {
			lane_make_room(&writer, len + gap);
			sched_yield();
		}
		/* Payload that looks like the stamps of the next lap. */
		uint32_t *words = wire_record_body(record, fields.len);

		for (size_t w = 0; w < fields.len / sizeof(*words); w++)
			words[w] = writer.at.stamp + (uint32_t)(w / 16 + i % 8) * LANE_STAMP_STEP;
		lane_publish(&writer, &fields);
		if (i % 5 == 0)
			lane_run_ahead(&writer);
		if (i % 7 == 0)
			lane_expect_again(&writer, len + gap);
		if (i % 11 == 0)
			lane_want(&writer, len);
		lane_idle(&writer);
	}
	return NULL;
}

TEST(a_lane_carries_records_through_wraps_growth_and_lookalike_payload)
{
	struct lane_cursor at;
	pthread_t writer;

	lane.port = test_shared(WIRE_PORT_SIZE);
	wire_header_init(&lane.port->header, WIRE_PORT_MAGIC, WIRE_PORT_SIZE);
	lane.port->extent_budget = WIRE_LARGE_EXTENT_SIZE;
	OK(os_file_ref_init(&ref, (char *)lane.port + 3 * WIRE_LARGE_OFFSET / 4,
			    3 * WIRE_LARGE_OFFSET / 4));
	OK(wire_lane_claim(&lane, 1, &(struct wire_identity){ 0 }));
	lane_cursor_init(&at, &lane);
	OK(pthread_create(&writer, NULL, write_records, NULL));
	for (size_t i = 0; i < RECORDS; lane_give_credit(&at)) {
		const uint64_t head = lane_peek(&at);
		struct wire_fields fields;

		if (!head) {
			sched_yield();
			continue;
		}
		OK(lane_read(&at, head, &fields));
		if (fields.kind == WIRE_JUMP) {
			OK(lane_follow(&at, fields.tag));
			continue;
		}
		CHECK(fields.kind == WIRE_EAGER);
		CHECK(fields.tag == i);
		CHECK(fields.len == length_of(i));
		if (fields.len >= sizeof(uint32_t))
			EQUAL(*(const uint32_t *)wire_record_body(lane_record(&at), fields.len),
			      (uint32_t)(at.stamp + i % 8 * LANE_STAMP_STEP));
		lane_consume(&at, &fields);
		i++;
	}
	OK(pthread_join(writer, NULL));
	EQUAL(lane.port->extent_users[0], 0);
	EQUAL(lane_follow(&at, 1), -EPROTO);
}

static unsigned char copies[CHUNKS] = { 1 };

static void *assist(void *queue)
{
	uint32_t chunk;

	CHECK(!chunks_take_back(queue, 8, &chunk));
	for (unsigned int turn = 0; chunks_take_back(queue, 9, &chunk); turn++) {
		if (turn % 7)
			copies[chunk]++;
		chunks_finish_back(queue, turn % 7);
	}
	return NULL;
}

TEST(a_chunk_queue_gives_each_chunk_to_one_side)
{
	_Atomic uint64_t queue;
	pthread_t assistant;
	uint32_t front = 1;
	uint32_t back;

	chunks_post(&queue, 9, CHUNKS);
	OK(pthread_create(&assistant, NULL, assist, &queue));
	for (; chunks_settle(&queue, false, &back); sched_yield())
		if (chunks_take_front(&queue))
			copies[front++]++;
	EQUAL(front, back);
	CHECK(test_all(copies, CHUNKS, 1));
	OK(pthread_join(assistant, NULL));
}

/* The reader has flipped its bit, and is stopped before it looks whether the request is cancelled.
 */
TEST(a_ticket_is_not_issued_again_while_its_reader_may_look_at_it)
{
	static struct wire_tickets shared;
	struct ticket_issuer issuer = { 0 };
	const uint16_t first = ticket_issue(&issuer, &shared);

	ticket_release(&issuer, first);
	shared.taken[ticket_word(first)] ^= ticket_bit(first);
	for (int i = 1; i < WIRE_TICKETS; i++) {
		const uint16_t later = ticket_issue(&issuer, &shared);

		CHECK(later && later != first);
	}
	EQUAL(ticket_issue(&issuer, &shared), 0);
	shared.taken[ticket_word(first)] ^= ticket_bit(first);
	OK(ticket_take(&shared, first, false));
	EQUAL(ticket_issue(&issuer, &shared), first);
}
