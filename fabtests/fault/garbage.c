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

TEST(an_answer_with_any_code_is_read_safely)
{
	struct forger forger;

	forger_open(&forger);
	for (unsigned int code = 0; code < 128; code++)
		forger_play(&forger, (const uint8_t[]){ WIRE_ACK, 0, 0, (uint8_t)code }, 4);
	forger_close(&forger);
}

TEST(nonsense_in_a_lane_harms_no_other)
{
	struct forger forger;
	uint8_t script[600];

	forger_open(&forger);
	for (size_t round = 0; round < test_rounds(1500); round++) {
		/* Mostly small numbers, which get past the first checks. */
		for (size_t i = 0; i < sizeof(script); i++)
			script[i] =
				(uint8_t)(test_random(3) ? test_random(4) :
							   test_random(test_random(2) ? 14 : 256));
		forger_play(&forger, script, sizeof(script));
	}
	forger_close(&forger);
}
