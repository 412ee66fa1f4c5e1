/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The random tester. Each episode has three to five processes, and draws its own mix of traffic,
 * ways to wait and harm: rare faults need some things to be absent as much as others to be present.
 */
#include "ledger.h"

#include <inttypes.h>
#include <sys/mman.h>

#define STALL (8 * SECOND)
/* Longer than the provider waits for room or a descriptor. */
#define SHORTAGE_MS 1900

enum traffic { DENSE, BULKY, BURSTY, TRICKLING };
enum harm { STOPS = 1, KILLS = 2, FULL_DIRECTORY = 4, NO_DESCRIPTORS = 8 };
#define SHORTAGES (FULL_DIRECTORY | NO_DESCRIPTORS)

static struct ledger *ledger;

static bool one_in(uint64_t n)
{
	return !test_random(n);
}

static void plan_message(struct entry *entry, enum traffic traffic, bool plain)
{
	static const size_t bounds[] = { 33, 300, 5000, 30000, 270000 };
	static const uint64_t longest_pause[] = { [DENSE] = 400 * MICROSECOND,
						  [BULKY] = 2 * MILLISECOND,
						  [BURSTY] = 1,
						  [TRICKLING] = 20 * MILLISECOND };
	const bool large = traffic == BULKY || traffic == BURSTY;

	entry->size = large && one_in(2) ? 256 * KIB + 1 + test_random(50000) :
					   test_random(bounds[test_random(large ? 5 :
									  plain ? 2 :
										  4)]);
	entry->pause = test_random(longest_pause[traffic]);
	entry->directed = one_in(2);
	if (entry->size <= 4096 && one_in(3)) {
		entry->flags = FI_INJECT;
	} else if (!plain) {
		entry->flags = (one_in(4) ? FI_DELIVERY_COMPLETE : 0) |
			       (one_in(8) ? FI_MATCH_COMPLETE : 0) |
			       (large && one_in(8) ? FI_FENCE : 0);
		entry->to_cancel = one_in(10);
	}
}

static void plan(enum traffic traffic)
{
	static const size_t counts[] = {
		[DENSE] = MESSAGES_MAX, [BULKY] = 48, [BURSTY] = 48, [TRICKLING] = 220
	};
	const bool plain = traffic != BURSTY && one_in(2);
	const bool fan_in = traffic == DENSE && one_in(2);

	memset(ledger, 0, sizeof(*ledger));
	ledger->worker_count = 3 + (int)test_random(WORKERS_MAX - 2);
	ledger->message_count = counts[traffic];
	for (int rank = 0; rank < ledger->worker_count; rank++) {
		struct worker *worker = &ledger->workers[rank];
		size_t offset = 0;

		worker->way = one_in(2) ? BY_SREAD : (enum way_to_wait)test_random(WAYS_TO_WAIT);
		worker->threaded = traffic == BURSTY || one_in(2);
		worker->automatic = one_in(8);
		worker->registers_arena = !one_in(3);
		worker->first_receive_after = traffic == BURSTY && !rank ? 700 * MILLISECOND : 0;
		worker->receive_pause = traffic == BULKY ? test_random(6 * MILLISECOND) : 0;
		worker->life = 1;
		for (size_t i = 0; i < ledger->message_count; i++) {
			struct entry *entry = &worker->sends[i];

			entry->to = fan_in ? 0 : (int)test_random((uint64_t)ledger->worker_count);
			plan_message(entry, traffic, plain);
			entry->offset = offset;
			offset += entry->size;
		}
		CHECK(offset <= ARENA_SIZE);
	}
}

static void start_worker(int rank)
{
	struct worker *worker = &ledger->workers[rank];
	const pid_t child = test_fork();

	if (!child)
		worker_live(ledger, rank);
	worker->pid = child;
	while (worker->running != worker->life)
		os_nap(100 * MICROSECOND);
}

static void stop_and_kill(unsigned int harms)
{
	for (int times = 0; times < 6; times++) {
		const int rank = (int)test_random((uint64_t)ledger->worker_count);
		struct worker *worker = &ledger->workers[rank];

		test_sleep((unsigned int)test_random(40));
		if ((harms & KILLS) && one_in(2)) {
			worker->life++;
			test_kill(worker->pid);
			test_sleep(one_in(4) ? (unsigned int)test_random(300) : 0);
			start_worker(rank);
		} else if (harms & STOPS) {
			test_stop(worker->pid);
			test_sleep((unsigned int)test_random(30));
			OK(kill(worker->pid, SIGCONT));
		}
	}
}

static void do_harm(unsigned int harms)
{
	struct worker *victim = &ledger->workers[test_random((uint64_t)ledger->worker_count)];

	victim->without_descriptors = harms & NO_DESCRIPTORS;
	ledger->started = true;
	if (harms & FULL_DIRECTORY) {
		test_sleep((unsigned int)test_random(10));
		test_fill_directory(true);
	}
	test_sleep(harms & SHORTAGES ? SHORTAGE_MS : 0);
	if (harms & FULL_DIRECTORY)
		test_fill_directory(false);
	victim->without_descriptors = false;
	if (harms & (STOPS | KILLS))
		stop_and_kill(harms);
}

static bool met_living_receiver(const struct entry *entry)
{
	return entry->to_life == ledger->workers[entry->to].life;
}

static bool is_lost(const struct entry *entry)
{
	return entry->fate == FATE_SENT && met_living_receiver(entry) && !entry->arrived;
}

static size_t count_entries(bool (*counts)(const struct entry *entry))
{
	size_t count = 0;

	for (int rank = 0; rank < ledger->worker_count; rank++)
		for (size_t i = 0; i < ledger->message_count; i++)
			count += counts(&ledger->workers[rank].sends[i]);
	return count;
}

static bool is_unsettled(const struct entry *entry)
{
	return entry->fate <= FATE_POSTED || is_lost(entry);
}

static bool arrived_though_cancelled(const struct entry *entry)
{
	return entry->fate == FATE_CANCELLED && entry->arrived;
}

static bool failed_without_cause(const struct entry *entry)
{
	return met_living_receiver(entry) &&
	       (entry->fate == FATE_FAILED || (entry->fate == FATE_SENT && entry->receive_failed));
}

static void await_the_end(size_t episode)
{
	uint64_t changed_at = os_now();
	size_t left;

	for (size_t before = 0; (left = count_entries(is_unsettled)); before = left) {
		test_sleep(5);
		if (left != before)
			changed_at = os_now();
		if (os_now() - changed_at < STALL)
			continue;
		for (int rank = 0; rank < ledger->worker_count; rank++)
			if (ledger->workers[rank].heartbeat + STALL / 2 < os_now())
				test_fail(__FILE__, __LINE__, "episode %zu: worker %d hangs",
					  episode, rank);
		test_fail(__FILE__, __LINE__,
			  "episode %zu: %zu messages are lost, and %zu sends never end", episode,
			  count_entries(is_lost), left - count_entries(is_lost));
	}
}

static void run_episode(size_t episode, enum traffic traffic, unsigned int harms)
{
	plan(traffic);
	ledger->timed = traffic == BURSTY && !harms;
	for (int rank = 0; rank < ledger->worker_count; rank++)
		start_worker(rank);
	do_harm(harms);
	await_the_end(episode);
	ledger->over = true;
	for (int rank = 0; rank < ledger->worker_count; rank++)
		test_join(ledger->workers[rank].pid);
	EQUAL(count_entries(arrived_though_cancelled), 0);
	if (!(harms & SHORTAGES))
		EQUAL(count_entries(failed_without_cause), 0);
	/* One may be the machine's doing. */
	if (ledger->late > 1)
		test_fail(__FILE__, __LINE__, "episode %zu: %u wake-ups came late", episode,
			  ledger->late);
}

static void run_episodes(size_t few, enum traffic traffic, unsigned int always,
			 unsigned int sometimes)
{
	struct node heir;

	fi_freeinfo(node_info(PLAIN));
	ledger = test_shared(sizeof(*ledger));
	for (int rank = 0; rank < WORKERS_MAX; rank++)
		munmap(memset(worker_arena(rank), 0, ARENA_SIZE), ARENA_SIZE);
	for (size_t episode = 0; episode < test_rounds(few); episode++)
		run_episode(episode, traffic, always | (sometimes & (unsigned int)test_random(16)));
	for (int rank = 0; rank < WORKERS_MAX; rank++) {
		char name[32];

		snprintf(name, sizeof(name), "arena.%d", rank);
		OK(unlink(test_path(name)));
	}
	node_prepare(&heir, PLAIN);
	node_close(&heir);
}

TEST(random_dense_traffic_never_hangs)
{
	run_episodes(4, DENSE, 0, STOPS);
	run_episodes(2, DENSE, KILLS, STOPS);
}

TEST(random_bursts_wake_their_sleepers)
{
	run_episodes(4, BURSTY, 0, 0);
}

TEST(random_kills_leave_no_wrong_byte)
{
	run_episodes(6, BULKY, KILLS, STOPS);
}

TEST(random_traffic_without_descriptors_loses_nothing)
{
	run_episodes(2, TRICKLING, NO_DESCRIPTORS, STOPS | KILLS);
}

TEST(random_traffic_in_a_full_directory_loses_nothing)
{
	test_mount("size=96m");
	run_episodes(2, TRICKLING, FULL_DIRECTORY, STOPS | KILLS);
}
