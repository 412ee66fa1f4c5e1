/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sustained traffic, which takes the short cuts that single messages do not. */
#include "node.h"

#define BURST_MAX 150
#define SLOT 40
#define GUARD 0xa5

/* What message i of a burst is like. Both ends work it out. */
struct shape {
	size_t size;
	size_t room;
	bool has_data;
};

static struct shape shape_of(uint64_t seed, size_t i)
{
	const uint64_t dice = (seed + i) * 0x9e3779b97f4a7c15 >> 32;
	const size_t size = dice % 17 ? dice % 33 : SLOT - 1;

	return (struct shape){ size, dice % 29 ? SLOT - 1 : size / 2, (seed + i) / 16 % 2 };
}

static void send_burst(const struct node *node, uint64_t seed, size_t count)
{
	char buf[SLOT];

	for (size_t i = 0; i < count; i++) {
		const struct shape shape = shape_of(seed, i);

		test_fill(buf, shape.size, seed + i);
		POST(node, shape.has_data ? fi_tinjectdata(node->ep, buf, shape.size, ~i, 0, i) :
					    fi_tinject(node->ep, buf, shape.size, 0, i));
	}
}

static void check_entry(const struct fi_cq_tagged_entry *entry, char *buf, uint64_t seed, size_t i)
{
	const struct shape shape = shape_of(seed, i);
	const size_t len = min_u64(shape.size, shape.room);

	CHECK(entry->op_context == buf);
	EQUAL(entry->tag, i);
	EQUAL(entry->len, len);
	EQUAL(entry->flags, FI_TAGGED | FI_RECV | (shape.has_data ? FI_REMOTE_CQ_DATA : 0));
	CHECK(!shape.has_data || entry->data == ~i);
	CHECK(test_holds(buf, len, seed + i));
	CHECK(test_all(buf + len, SLOT - len, GUARD));
}

/* Reads into an array of random length, and returns how many entries came. */
static size_t read_some(const struct node *node, char (*bufs)[SLOT], uint64_t seed, size_t first)
{
	struct fi_cq_tagged_entry entries[BURST_MAX + 1];
	struct fi_cq_err_entry error = { 0 };
	const size_t room = 1 + test_random(test_random(2) ? 4 : BURST_MAX);
	ssize_t count;

	memset(entries, GUARD, sizeof(entries));
	count = fi_cq_read(node->cq, entries, room);
	if (count == -FI_EAVAIL) {
		EQUAL(fi_cq_readerr(node->cq, &error, 0), 1);
		EQUAL(error.err, FI_ETRUNC);
		CHECK(error.op_context == bufs[first]);
		EQUAL(error.len + error.olen, shape_of(seed, first).size);
		return 1;
	}
	if (count == -FI_EAGAIN)
		return 0;
	CHECK(count > 0);
	CHECK((size_t)count <= room);
	CHECK(test_all(&entries[count], sizeof(*entries), GUARD));
	for (size_t i = 0; i < (size_t)count; i++) {
		CHECK(shape_of(seed, first + i).size <= shape_of(seed, first + i).room);
		check_entry(&entries[i], bufs[first + i], seed, first + i);
	}
	return (size_t)count;
}

TEST(bursts_complete_in_order_into_arrays_of_any_length)
{
	static char bufs[BURST_MAX][SLOT];
	struct node receiver;
	struct node sender;

	node_open(&receiver, PLAIN);
	node_open(&sender, PLAIN);
	node_insert(&sender, receiver.name);
	for (size_t round = 0; round < test_rounds(500); round++) {
		const uint64_t seed = test_random(UINT32_MAX);
		/* Short bursts first, so that many laps are run in the lane's own ring. */
		const size_t count = 1 + test_random(round < 250 ? 30 : BURST_MAX);

		memset(bufs, GUARD, sizeof(bufs));
		for (size_t i = 0; i < count; i++)
			OK(fi_trecv(receiver.ep, bufs[i], shape_of(seed, i).room, NULL,
				    FI_ADDR_UNSPEC, i, 0, bufs[i]));
		send_burst(&sender, seed, count);
		for (size_t done = 0; done < count;)
			done += read_some(&receiver, bufs, seed, done);
	}
	node_expect_nothing(&receiver);
	node_close(&sender);
	node_close(&receiver);
}

/* Long enough for extents, their laps, and trials of every copy mode in both directions. */
TEST(long_conversations_and_exchanges_keep_every_byte)
{
	static const size_t sizes[] = { 33, 200, 1000, 4096, 4097, 16384, 16385, 20000, 70000 };
	char *out = test_buffer(70000);
	char *in = test_buffer(70000);
	struct node node;
	const int rank = team_start(&node, 2, PLAIN);

	for (uint64_t turn = 0; turn < test_rounds(7000); turn++) {
		const size_t size = sizes[(turn < 500 * ARRAY_SIZE(sizes) ? turn / 500 : turn) %
					  ARRAY_SIZE(sizes)];
		const bool answers = rank && turn / 250 % 2;

		test_fill(out, size, 2 * turn + !rank);
		OK(fi_trecv(node.ep, in, size, NULL, node.peer, turn, 0, NULL));
		node_await(&node, answers);
		POST(&node, fi_tsend(node.ep, out, size, NULL, node.peer, turn, NULL));
		node_await(&node, 2U - answers);
		CHECK(test_holds(in, size, 2 * turn + !!rank));
	}
	team_end(&node);
}
