/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Address vectors that processes share. */
#include <sys/wait.h>

#include "node.h"

#define SERVICE "fi_ns://service"

TEST(insertions_that_race_get_entries_of_their_own)
{
	enum { RANKS = 4, EACH = 300 };
	fi_addr_t(*addrs)[EACH] = test_shared(RANKS * sizeof(*addrs));
	const int rank = team_fork(RANKS);
	char name[NAME_SIZE];
	char found[NAME_SIZE];
	struct node node;

	node_prepare(&node, SETUP(.caps = FI_SHARED_AV, .av_name = "names"));
	team_meet(NULL);
	for (int i = 0; i < EACH; i++) {
		snprintf(name, sizeof(name), "fi_ns://%d", rank * EACH + i);
		addrs[rank][i] = node_insert(&node, name);
	}
	team_meet(NULL);
	for (int i = 0; i < RANKS * EACH; i++) {
		const fi_addr_t addr = addrs[i / EACH][i % EACH];

		snprintf(name, sizeof(name), "fi_ns://%d", i);
		OK(fi_av_lookup(node.av, addr, found, &(size_t){ NAME_SIZE }));
		CHECK(addr < (fi_addr_t)RANKS * EACH);
		OK(strcmp(found, name));
	}
	team_end(&node);
}

TEST(a_named_av_is_shared)
{
	const int rank = team_fork(2);
	struct node node;

	node_open(&node, SETUP(.caps = FI_SHARED_AV, .av_name = "our ../ book"));
	for (int turn = 0; turn < 2; turn++) {
		if (turn == rank)
			EQUAL(node_insert(&node, node.name), 0);
		team_meet(NULL);
		(turn == rank ? node_receive : node_send)(&node, turn == rank ? FI_ADDR_UNSPEC : 0,
							  100, 1);
		team_meet(NULL);
		if (turn == rank)
			OK(fi_av_remove(node.av, &(fi_addr_t){ 0 }, 1, 0));
		team_meet(NULL);
	}
	team_end(&node);
}

static void use_av(const struct node *node, uint64_t tag)
{
	fi_addr_t again = node_insert(node, node->name);

	node_send(node, again, 100, tag);
	node_receive(node, node->peer, 100, tag);
	OK(fi_av_remove(node->av, &again, 1, 0));
}

TEST(a_named_av_goes_on_when_its_writers_are_stopped_and_killed)
{
	const struct setup setup = { .caps = FI_SHARED_AV, .av_name = "names" };
	_Atomic size_t *changes = test_shared(sizeof(*changes));
	struct node node;

	node_open_alone(&node, &setup);
	for (size_t round = 0; round < test_rounds(100); round++) {
		const size_t enough = *changes + 1 + test_random(100);
		const pid_t writer = test_fork();
		struct node other;

		if (!writer) {
			node_prepare(&other, &setup);
			for (;; ++*changes)
				OK(fi_av_remove(other.av,
						&(fi_addr_t){ node_insert(&other, SERVICE) }, 1,
						0));
		}
		while (*changes < enough)
			os_nap(100 * MICROSECOND);
		use_av(&node, round);
		OK(kill(writer, SIGSTOP));
		EQUAL(waitpid(writer, NULL, WUNTRACED), writer);
		use_av(&node, round);
		test_kill(writer);
		use_av(&node, round);
	}
	node_close(&node);
}

/* Few changes are in the journal, and more than it holds are found by reading every entry. */
TEST(a_reader_catches_up_with_any_number_of_changes)
{
	const struct setup setup = { .caps = FI_SHARED_AV, .av_name = "names" };
	char name[NAME_SIZE];
	char found[NAME_SIZE];
	struct node writer;
	struct node reader;

	node_prepare(&writer, &setup);
	node_prepare(&reader, &setup);
	for (fi_addr_t count = 1; count <= 1024; count *= 2) {
		for (fi_addr_t addr = 0; addr < count / 2; addr++)
			OK(fi_av_remove(writer.av, &addr, 1, 0));
		for (fi_addr_t addr = 0; addr < count; addr++) {
			snprintf(name, sizeof(name), "fi_ns://%zu", (size_t)(count + addr));
			EQUAL(node_insert(&writer, name), addr);
		}
		for (fi_addr_t addr = 0; addr < count; addr++) {
			snprintf(name, sizeof(name), "fi_ns://%zu", (size_t)(count + addr));
			OK(fi_av_lookup(reader.av, addr, found, &(size_t){ NAME_SIZE }));
			OK(strcmp(found, name));
		}
	}
	node_close(&reader);
	node_close(&writer);
}

/* So many messages come first that the last takes the shortest way. */
TEST(a_busy_address_follows_a_change_that_another_has_made)
{
	const struct setup setup = { .caps = FI_SHARED_AV, .av_name = "names" };
	struct node holders[2];
	struct node sender;

	node_open(&sender, &setup);
	for (size_t i = 0; i < 2; i++)
		node_open(&holders[i], &setup);
	for (size_t turn = 0; turn < 4; turn++) {
		const struct node *holder = &holders[turn % 2];

		EQUAL(node_insert(holder, holder->name), 0);
		for (uint64_t tag = 0; tag < 2000; tag++) {
			node_send(&sender, 0, 8, tag);
			node_receive(holder, FI_ADDR_UNSPEC, 8, tag);
		}
		OK(fi_av_remove(holder->av, &(fi_addr_t){ 0 }, 1, 0));
		EQUAL(fi_tinject(sender.ep, NULL, 0, 0, 0), -FI_EINVAL);
	}
	for (size_t i = 0; i < 2; i++)
		node_close(&holders[i]);
	node_close(&sender);
}
