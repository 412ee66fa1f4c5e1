/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Messages, RMA and atomics with device memory on either side or both. */
#include "memory.h"

#define PLACES 3
#define OFFSET 100
#define ROOM (LARGEST_SIZE + OFFSET)

static void open_all(const struct node *node, struct memory memories[PLACES], uint64_t first_key)
{
	for (enum place place = HOST; place < PLACES; place++)
		memories[place] = memory_new(node, place, ROOM, first_key ? first_key + place : 0);
}

static void close_all(struct node *node, const struct memory memories[PLACES])
{
	team_meet(node);
	for (enum place place = HOST; place < PLACES; place++)
		memory_free(&memories[place]);
	team_end(node);
}

static void exchange(const struct node *node, const struct memory *memory, size_t size,
		     uint64_t tag, bool expected)
{
	char *buf = memory->start + OFFSET;

	if (!node->rank)
		memory_fill(memory, OFFSET, size, tag);
	if (node->rank == expected)
		POST(node, node->rank ?
				   fi_trecv(node->ep, buf, size, memory->desc, 0, tag, 0, NULL) :
				   fi_tsend(node->ep, buf, size, memory->desc, 1, tag, NULL));
	team_meet(node);
	/* Long enough for some to be buffered. */
	if (!expected && node->rank)
		node_progress(node, tag % 3 ? 0 : 12);
	if (node->rank != expected)
		POST(node, node->rank ?
				   fi_trecv(node->ep, buf, size, memory->desc, 0, tag, 0, NULL) :
				   fi_tsend(node->ep, buf, size, memory->desc, 1, tag, NULL));
	const struct fi_cq_err_entry entry = cq_next(node->cq);

	OK(entry.err);
	CHECK(!node->rank ||
	      (entry.buf == buf && entry.len == size && memory_holds(memory, OFFSET, size, tag)));
}

DEVICE_TEST(messages_of_each_size_between_any_two_places)
{
	struct memory memories[PLACES];
	struct node node;
	uint64_t tag = 0;

	team_start(&node, 2, HMEM());
	open_all(&node, memories, 0);
	for_each_size (size)
		for (int pair = 1; pair < PLACES * PLACES; pair++, tag++)
			exchange(&node, &memories[node.rank ? pair % PLACES : pair / PLACES], size,
				 tag, (tag + tag / 8) % 2);
	close_all(&node, memories);
}

/* Each of the list's buffers is of another place, and the two lists break at other points. */
DEVICE_TEST(lists_mix_places)
{
	struct memory memories[PLACES];
	struct iovec iov[PLACES];
	void *descs[PLACES];
	struct node node;

	team_start(&node, 2, HMEM());
	open_all(&node, memories, 0);
	for (size_t size = 30; size <= ROOM; size *= 10) {
		char *bytes = test_buffer(size);

		test_fill(bytes, size, node.rank ? 0 : size);
		for (size_t i = 0, at = 0; i < PLACES; at += iov[i++].iov_len) {
			const struct memory *memory = &memories[(i + (size_t)node.rank) % PLACES];

			iov[i] = (struct iovec){ memory->start,
						 i == PLACES - 1 ? size - at :
								   size / (size_t)(3 + node.rank) };
			descs[i] = memory->desc;
			memory_write(memory, 0, bytes + at, iov[i].iov_len);
		}
		POST(&node, node.rank ? fi_recvv(node.ep, iov, descs, PLACES, 0, NULL) :
					fi_sendv(node.ep, iov, descs, PLACES, 1, NULL));
		node_await(&node, 1);
		for (size_t i = 0, at = 0; i < PLACES; at += iov[i++].iov_len)
			memory_read(&memories[(i + (size_t)node.rank) % PLACES], 0, bytes + at,
				    iov[i].iov_len);
		CHECK(test_holds(bytes, size, size));
	}
	close_all(&node, memories);
}

DEVICE_TEST(several_senders_fill_a_multi_receive_buffer_through_the_progress_thread)
{
	enum { RANKS = 4, MESSAGES = 20, SIZE = 50000 };
	struct node node;

	team_start(&node, RANKS, HMEM(.progress = FI_PROGRESS_AUTO));
	const struct memory memory = memory_new(&node, DEVICE, (size_t)RANKS * MESSAGES * SIZE, 0);

	memory_fill(&memory, 0, SIZE, (uint64_t)node.rank);
	if (!node.rank)
		OK(fi_recvmsg(node.ep,
			      &(struct fi_msg){ &(struct iovec){ memory.start, memory.len },
						(void *[]){ memory.desc }, 1, FI_ADDR_UNSPEC },
			      FI_MULTI_RECV));
	for (int i = 0; node.rank && i < MESSAGES; i++)
		POST(&node, fi_senddata(node.ep, memory.start, SIZE, memory.desc,
					(uint64_t)node.rank, 0, NULL));
	test_sleep(20);
	for (int i = 0; i < (node.rank ? 1 : RANKS - 1) * MESSAGES; i++) {
		const struct fi_cq_err_entry entry = cq_next(node.cq);

		OK(entry.err);
		CHECK(node.rank || memory_holds(&memory, (size_t)((char *)entry.buf - memory.start),
						SIZE, entry.data));
	}
	team_meet(&node);
	OK(fi_close(&node.ep->fid));
	node.ep = NULL;
	memory_free(&memory);
	team_end(&node);
}

DEVICE_TEST(rma_of_each_size_between_any_two_places)
{
	struct memory memories[PLACES];
	struct node node;
	uint64_t seed = 0;

	team_start(&node, 2, HMEM(.order = FI_ORDER_RAW));
	open_all(&node, memories, 1);
	team_meet(&node);
	for_each_size (size) {
		for (int pair = 1; pair < PLACES * PLACES; pair++, seed++) {
			const struct memory *out = &memories[pair / PLACES];
			const struct memory *in = &memories[(pair / PLACES + 1) % PLACES];
			const uint64_t key = 1 + (uint64_t)pair % PLACES;

			if (!node.rank) {
				memory_fill(out, 0, size, seed);
				POST(&node, fi_write(node.ep, out->start, size, out->desc, 1,
						     OFFSET, key, NULL));
				POST(&node, fi_read(node.ep, in->start, size, in->desc, 1, OFFSET,
						    key, NULL));
				node_await(&node, 2);
				CHECK(memory_holds(in, 0, size, seed));
			}
			team_meet(&node);
			CHECK(!node.rank ||
			      memory_holds(&memories[pair % PLACES], OFFSET, size, seed));
			team_meet(&node);
		}
	}
	close_all(&node, memories);
}

static uint64_t word_at(const struct memory *memory, size_t offset)
{
	uint64_t word;

	memory_read(memory, offset, &word, sizeof(word));
	return word;
}

DEVICE_TEST(atomics_of_several_initiators_with_any_place_for_each_buffer)
{
	enum { RANKS = 3, ROUNDS = 27, COMPARAND = 8, RESULT = 16, SUM = 64, SWAPPED = 72 };
	struct memory memories[PLACES];
	struct node node;

	team_start(&node, RANKS, HMEM());
	open_all(&node, memories, 1);
	for (enum place place = HOST; place < PLACES; place++)
		memory_write(&memories[place], 0, (uint64_t[16]){ 1, 0, 99 },
			     16 * sizeof(uint64_t));
	team_meet(&node);
	for (size_t i = 0; node.rank && i < ROUNDS; i++) {
		const struct memory *operand = &memories[i / PLACES % PLACES];
		const struct memory *result = &memories[i / PLACES / PLACES];
		const size_t swapped = SWAPPED + (size_t)node.rank * sizeof(uint64_t);

		POST(&node, fi_atomic(node.ep, operand->start, 1, operand->desc, 0, SUM,
				      1 + i % PLACES, FI_UINT64, FI_SUM, NULL));
		POST(&node, fi_compare_atomic(node.ep, operand->start, 1, operand->desc,
					      result->start + COMPARAND, result->desc,
					      result->start + RESULT, result->desc, 0, swapped,
					      1 + i % PLACES, FI_UINT64, FI_CSWAP, NULL));
		node_await(&node, 2);
		EQUAL(word_at(result, RESULT), i >= PLACES);
	}
	team_meet(&node);
	for (enum place place = HOST; !node.rank && place < PLACES; place++)
		EQUAL(word_at(&memories[place], SUM), (RANKS - 1) * ROUNDS / PLACES);
	close_all(&node, memories);
}

DEVICE_TEST(an_endpoint_sends_device_memory_to_itself_and_a_short_buffer_truncates)
{
	struct node node;

	node_open_alone(&node, HMEM());
	const struct memory out = memory_new(&node, DEVICE, 32 * MIB, 0);
	const struct memory in = memory_new(&node, DEVICE, 30 * MIB, 0);

	memory_fill(&out, 0, out.len, 1);
	OK(fi_recv(node.ep, in.start, in.len, in.desc, node.peer, &node));
	OK(fi_send(node.ep, out.start, out.len, out.desc, node.peer, NULL));
	node_expect_error(&node, FI_ETRUNC, &node);
	node_await(&node, 1);
	CHECK(memory_holds(&in, 0, in.len, 1));
	memory_free(&out);
	memory_free(&in);
	node_close(&node);
}
