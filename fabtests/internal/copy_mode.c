/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The choice of a copy mode, against a machine whose costs and clock the test makes up. */
#include "shm/core/copy_mode.h"

#include "os/cpu.h"
#include "test.h"

#define SIZE (64 * KIB)

static struct shm_modes modes;
static _Atomic uint8_t hints[WIRE_SIZE_CLASSES];
static uint64_t now = SECOND;

static void start_over(void)
{
	shm_modes_init(&modes);
	for (size_t i = 0; i < WIRE_SIZE_CLASSES; i++)
		hints[i] = WIRE_MODE_CACHE;
}

/* Receives messages, each by the mode that was hinted, and returns the share of this mode in
 * percent. */
static size_t share_of(enum wire_copy_mode wanted, const uint64_t cost[SHM_CHOICES],
		       struct shm_sample sample)
{
	const size_t count = 20000;
	size_t hits = 0;

	for (size_t i = 0; i < count; i++) {
		sample.mode = shm_hinted_mode(hints, sample.size);
		sample.since = now;
		/* One in twenty is interrupted. */
		now += cost[sample.mode] * MICROSECOND * (test_random(20) ? 1 : 10);
		sample.now = now;
		shm_modes_learn(&modes, &sample, hints);
		hits += sample.mode == wanted;
	}
	return 100 * hits / count;
}

TEST(the_cheapest_mode_wins_and_wins_again_when_costs_change)
{
	const struct shm_sample sample = { SIZE, .cma_works = true };

	start_over();
	CHECK(share_of(WIRE_MODE_KERNEL, (uint64_t[]){ 20, 30, 1, 8, 12 }, sample) > 90);
	CHECK(share_of(WIRE_MODE_CACHE, (uint64_t[]){ 4, 30, 1, 20, 20 }, sample) > 80);
	if (OS_CAN_BYPASS_CACHE)
		CHECK(share_of(WIRE_MODE_MEMORY, (uint64_t[]){ 30, 8, 1, 20, 20 }, sample) > 80);
	EQUAL(shm_hinted_mode(hints, 2 * SIZE), WIRE_MODE_CACHE);
}

TEST(cma_is_hinted_for_all_but_short_messages_unless_it_fails)
{
	const uint64_t cost[] = { 20, 30, 20, 1, 5 };

	start_over();
	EQUAL(share_of(WIRE_MODE_KERNEL, cost, (struct shm_sample){ MIB }), 0);
	EQUAL(share_of(WIRE_MODE_KERNEL, cost, (struct shm_sample){ 4 * KIB, .cma_works = true }),
	      0);
	CHECK(share_of(WIRE_MODE_KERNEL, cost, (struct shm_sample){ 5 * KIB, .cma_works = true }) >
	      90);
}

TEST(a_stalled_rts_ends_the_use_of_cma_at_once_and_for_long)
{
	const uint64_t cost[] = { 20, 30, 20, 1, 5 };
	const struct shm_sample sample = { SIZE, .cma_works = true };

	start_over();
	CHECK(share_of(WIRE_MODE_KERNEL, cost, sample) > 90);
	shm_modes_note_stall(&modes, SIZE, hints);
	for (int i = 0; i < 3; i++)
		EQUAL(share_of(WIRE_MODE_KERNEL, cost, sample), 0);
	CHECK(share_of(WIRE_MODE_KERNEL, cost, sample) > 50);
}

TEST(a_hint_that_names_no_mode_means_the_lane)
{
	for (unsigned int hint = WIRE_MODE_WINDOW; hint <= UINT8_MAX; hint++) {
		hints[0] = (uint8_t)hint;
		EQUAL(shm_hinted_mode(hints, 300), WIRE_MODE_CACHE);
	}
}

TEST(without_a_core_of_its_own_a_receiver_goes_by_size_alone)
{
	const uint64_t cost[] = { 20, 1, 1, 20, 20 };
	struct shm_sample sample = { 32 * KIB, .cma_works = true, .oversubscribed = true };

	start_over();
	EQUAL(share_of(WIRE_MODE_CACHE, cost, sample), 100);
	sample.size = 64 * KIB;
	CHECK(share_of(WIRE_MODE_KERNEL, cost, sample) >= 99);
	sample.cma_works = false;
	CHECK(share_of(WIRE_MODE_CACHE, cost, sample) >= 99);
}

TEST(the_follower_of_a_two_way_pair_repeats_the_leaders_hint)
{
	static _Atomic uint8_t leader[WIRE_SIZE_CLASSES];
	const struct shm_sample sample = { SIZE, WIRE_MODE_CACHE, 1, 2, true, false, leader };

	start_over();
	leader[wire_size_class(SIZE)] = WIRE_MODE_KERNEL;
	shm_modes_learn(&modes, &sample, hints);
	EQUAL(shm_hinted_mode(hints, SIZE), WIRE_MODE_CACHE);
	shm_modes_send(&modes, leader, SIZE);
	shm_modes_learn(&modes, &sample, hints);
	EQUAL(shm_hinted_mode(hints, SIZE), WIRE_MODE_KERNEL);
}

/* Nanoseconds for a message in each mode, pinned. The Xeon's shuttle was not timed, and has the
 * cache's figure. */
static const struct recording {
	size_t size;
	/* A sender of windows reads the hint once for this many. With 1, it is a ping-pong. */
	size_t window;
	uint64_t cost[SHM_CHOICES];
} recordings[] = {
	/* Intel Emerald Rapids */
	{ 9000, 1, { 2113, 2553, 2113, 2557, 2659 } },
	{ 16384, 1, { 3815, 3506, 3815, 3023, 2757 } },
	{ 32768, 1, { 6362, 5713, 6362, 3715, 3951 } },
	{ 65536, 1, { 9609, 9680, 9609, 4851, 5981 } },
	{ 24000, 1, { 5820, 5373, 5820, 8464, 10035 } },
	{ 65536, 1, { 12991, 12605, 12991, 18479, 21740 } },
	{ 20000, 64, { 1613, 2597, 1613, 2532, 1739 } },
	{ 65536, 64, { 5461, 7710, 5461, 3878, 4340 } },
	/* AMD Zen 3, on cores that share a cache */
	{ 400, 1, { 205, 480, 205, 205, 205 } },
	{ 12000, 1, { 811, 1637, 744, 2998, 3222 } },
	{ 100000, 1, { 4119, 7183, 3404, 6128, 9736 } },
	{ 800000, 1, { 30597, 53015, 30597, 35747, 66041 } },
	{ 24000, 64, { 759, 1618, 759, 3175, 3729 } },
	{ 100000, 64, { 2869, 6449, 2869, 5909, 9318 } },
	/* The same, on cores that do not */
	{ 6000, 1, { 1293, 1370, 1319, 4266, 3477 } },
	{ 24000, 1, { 5141, 2989, 3258, 4902, 4663 } },
	{ 200000, 1, { 32423, 14015, 15083, 11877, 18765 } },
	{ 12000, 64, { 1951, 863, 1951, 3807, 3091 } },
	{ 400000, 64, { 60190, 22667, 60190, 19048, 38095 } },
};

/* Up to a fifth either way, a rare interruption, and cold caches after a change of mode. */
static uint64_t with_noise(uint64_t cost, size_t since_change)
{
	return cost * (80 + test_random(41)) / 100 * (since_change < 2 ? 3 : 2) / 2 *
	       (test_random(100) ? 1 : 10);
}

/* The cost of a run from its 200th message on, in percent of the best mode's. */
static uint64_t replay(const struct recording *recording)
{
	enum { FIRST = 200, COUNTED = 5000 };
	const size_t size = recording->size;
	enum wire_copy_mode mode = WIRE_MODE_CACHE;
	struct shm_modes sender = { 0 };
	uint64_t least = UINT64_MAX;
	uint64_t spent = 0;
	size_t changed_at = 0;

	start_over();
	for (size_t i = 0; i < FIRST + COUNTED; i++) {
		if (i % recording->window == 0 && mode != shm_hinted_mode(hints, size)) {
			mode = shm_hinted_mode(hints, size);
			changed_at = i;
		}
		if (recording->window == 1)
			shm_modes_send(&modes, hints, size);

		const uint64_t since = shm_modes_want_time(&sender, size) ? now : 0;

		now += with_noise(recording->cost[mode], i - changed_at);
		spent += i < FIRST ? 0 : recording->cost[mode] * (i - changed_at < 2 ? 3 : 2) / 2;
		shm_modes_learn(&modes, &(struct shm_sample){ size, mode, since, now, true },
				hints);
	}
	for (size_t i = 0; i < SHM_CHOICES; i++)
		if (OS_CAN_BYPASS_CACHE || i != WIRE_MODE_MEMORY)
			least = min_u64(least, recording->cost[i]);
	return 100 * spent / (least * COUNTED);
}

TEST(nine_runs_of_ten_come_within_a_tenth_of_the_best_mode_on_recorded_costs)
{
	for (size_t i = 0; i < ARRAY_SIZE(recordings); i++) {
		size_t good = 0;

		for (size_t run = 0; run < 100; run++)
			good += replay(&recordings[i]) < 110;
		if (good < 90)
			test_fail(__FILE__, __LINE__, "recording %zu has %zu good runs of 100", i,
				  good);
	}
}

/* Returns how many of 10,000 reads have taken the lane, where one in stall_every waits 4 ms. */
static size_t reads_by_lane(bool may_use_lane, size_t stall_every)
{
	struct shm_access_modes access_modes = { 0 };
	size_t taken = 0;

	for (int i = 0; i < 10000; i++) {
		const bool by_lane = !shm_mode_is_kernel(
			shm_access_modes_pick(&access_modes, SIZE, true, may_use_lane, now));

		now += by_lane ? 10 * MICROSECOND : 50 * MICROSECOND;
		now += by_lane && taken++ % stall_every == 0 ? 4 * MILLISECOND : 0;
		shm_access_modes_learn(&access_modes, SIZE, now);
	}
	shm_access_modes_reset(&access_modes);
	return taken;
}

TEST(a_few_stalls_do_not_end_the_use_of_a_faster_lane)
{
	CHECK(reads_by_lane(true, 1000) > 9000);
}

TEST(accesses_leave_a_lane_that_stalls_and_never_try_one_without_a_thread)
{
	CHECK(reads_by_lane(true, 1) <= 2 * (size_t)SHM_SAMPLES_PER_ROUND);
	EQUAL(reads_by_lane(false, 1000), 0);
}
