/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A peer's memory is input: damaged files, and lanes full of nonsense. */
#include "forger.h"

#include <sys/mman.h>

TEST(a_damaged_file_is_an_error_for_that_peer_alone)
{
	struct node node;
	const int rank = team_start(&node, 4, PLAIN);

	if (rank == 2)
		forger_map(node.name)->header.version++;
	if (rank == 3)
		forger_map(node.name)->header.magic = 0;
	team_meet(NULL);
	team_insert_again(&node);
	for (fi_addr_t damaged = 2; rank < 2 && damaged <= 3; damaged++) {
		OK(fi_send(node.ep, NULL, 0, NULL, damaged, NULL));
		node_expect_error(&node, EPROTO, NULL);
	}
	if (rank < 2) {
		node_send(&node, node.peer, 100, 1);
		node_receive(&node, node.peer, 100, 1);
	}
	team_end(&node);
}

#define PLAY(forger, ...)                                     \
	forger_play(forger, (const uint8_t[]){ __VA_ARGS__ }, \
		    sizeof((const uint8_t[]){ __VA_ARGS__ }))
/* Choices of a length. */
enum { EMPTY, SPAN, SHUTTLE = 3 };

static struct forger forger;

TEST(an_answer_with_any_code_is_read_safely)
{
	forger_open(&forger);
	for (uint8_t code = 0; code < 128; code++) {
		PLAY(&forger, WIRE_ACK, 0, EMPTY, PENDING_AM_READ, code);
		CHECK(forger.codes[PENDING_AM_READ] == EPROTO ||
		      (code && forger.codes[PENDING_AM_READ] == code));
		PLAY(&forger, WIRE_ACK, 0, EMPTY, PENDING_EAGER, code);
		EQUAL(forger.codes[PENDING_EAGER], code ? EPROTO : 0);
	}
	forger_close(&forger);
}

TEST(a_record_that_its_operation_does_not_await_is_garbage)
{
	forger_open(&forger);
	for (unsigned int op = 0; op < PENDING_COUNT; op++) {
		PLAY(&forger, WIRE_CTS, 0, SPAN, (uint8_t)op, 1, 0, 8);
		EQUAL(forger.codes[op], op == PENDING_RNDV ? FI_ECONNRESET : EPROTO);
		PLAY(&forger, WIRE_DATA, 0, SPAN, (uint8_t)op);
		EQUAL(forger.codes[op], op == PENDING_STREAM_READ ? FI_ECONNRESET : EPROTO);
		/* Only a short read finds these 16 bytes in its answer. */
		PLAY(&forger, WIRE_ACK, 0, SPAN, (uint8_t)op);
		EQUAL(forger.codes[op], op <= PENDING_AM_READ ? 0 : EPROTO);
	}
	forger_close(&forger);
}

TEST(a_cts_gets_nothing_from_beyond_its_message)
{
	enum { HALF_A_MIB = 128 + 19 };

	forger_open(&forger);
	PLAY(&forger, WIRE_CTS, 0, SPAN, PENDING_RNDV, 1, 0, HALF_A_MIB, 0);
	EQUAL(forger.codes[PENDING_RNDV], EPROTO);
	PLAY(&forger, WIRE_CTS, 0, SPAN, PENDING_RNDV, 1, 9, 8);
	EQUAL(forger.codes[PENDING_RNDV], EPROTO);
	forger_close(&forger);
}

/* A SHUTTLE record of this size in the shuttle of that name, and a DATA record of so many bytes. */
#define SHUTTLE_OF(size, name) WIRE_SHUTTLE, 0, SHUTTLE, NO_OP, 0, size, 0, name, 0, 0, 0
#define DATA_OF(bytes) WIRE_DATA, 0, EMPTY, NO_OP, 0, bytes, 0

TEST(a_shuttle_is_read_only_where_it_is_and_in_its_turn)
{
	enum { NO_OP = 192 };

	forger_open(&forger);
	PLAY(&forger, SHUTTLE_OF(100, 1), DATA_OF(60), DATA_OF(40));
	EQUAL(forger.codes[PENDING_EAGER], FI_ECONNRESET);
	PLAY(&forger, SHUTTLE_OF(100, 2), DATA_OF(100), SHUTTLE_OF(100, 2));
	EQUAL(forger.codes[PENDING_EAGER], EPROTO);
	PLAY(&forger, SHUTTLE_OF(100, 3), DATA_OF(101));
	EQUAL(forger.codes[PENDING_EAGER], EPROTO);
	PLAY(&forger, SHUTTLE_OF(100, 0));
	EQUAL(forger.codes[PENDING_EAGER], EPROTO);
	PLAY(&forger, SHUTTLE_OF(100, 99));
	EQUAL(forger.codes[PENDING_EAGER], EPROTO);
	forger_close(&forger);
}

TEST(nonsense_in_a_lane_harms_no_other)
{
	uint8_t script[600];

	forger_open(&forger);
	for (size_t round = 0; round < test_rounds(600); round++) {
		/* Mostly small numbers, which get past the first checks. */
		for (size_t i = 0; i < sizeof(script); i++)
			script[i] = (uint8_t)test_random(
				test_random(2) ? 2 : (test_random(8) ? 12 : 256));
		script[0] = (uint8_t)(WIRE_EAGER + round % WIRE_JUMP);
		forger_play(&forger, script, sizeof(script));
	}
	forger_close(&forger);
}
