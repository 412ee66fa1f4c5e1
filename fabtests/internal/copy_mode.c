/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The choice of a copy mode, against a machine whose costs and clock the test makes up. */
#include "shm/core/copy_mode.h"

#include "os/cpu.h"
#include "test.h"

#define SIZE (64 * KIB)

static struct shm_modes modes;
static uint64_t now = SECOND;

/* Receives messages, each by the mode that was hinted, and returns the share of this mode in
 * percent. */
static size_t share_of(enum wire_copy_mode wanted, const uint64_t cost[3], struct shm_sample sample)
{
	const size_t count = 20000;
	size_t hits = 0;

	for (size_t i = 0; i < count; i++) {
		sample.mode = shm_hinted_mode(modes.mode_hints, sample.size);
		sample.since = now;
		/* One in twenty is interrupted. */
		now += cost[sample.mode] * MICROSECOND * (test_random(20) ? 1 : 10);
		sample.now = now;
		shm_modes_learn(&modes, &sample);
		hits += sample.mode == wanted;
	}
	return 100 * hits / count;
}

TEST(the_cheapest_mode_wins_and_wins_again_when_costs_change)
{
	const struct shm_sample sample = { SIZE, .cma_works = true };

	shm_modes_init(&modes);
	CHECK(share_of(WIRE_MODE_KERNEL, (uint64_t[]){ 20, 30, 8 }, sample) > 90);
	CHECK(share_of(WIRE_MODE_CACHE, (uint64_t[]){ 4, 30, 20 }, sample) > 80);
	if (OS_CAN_BYPASS_CACHE)
		CHECK(share_of(WIRE_MODE_MEMORY, (uint64_t[]){ 30, 8, 20 }, sample) > 80);
	EQUAL(shm_hinted_mode(modes.mode_hints, 2 * SIZE), WIRE_MODE_CACHE);
}

TEST(cma_is_not_hinted_where_it_fails_or_for_small_messages)
{
	const uint64_t cost[] = { 20, 30, 1 };

	shm_modes_init(&modes);
	EQUAL(share_of(WIRE_MODE_KERNEL, cost, (struct shm_sample){ MIB }), 0);
	EQUAL(share_of(WIRE_MODE_KERNEL, cost, (struct shm_sample){ 4 * KIB, .cma_works = true }),
	      0);
	EQUAL(share_of(WIRE_MODE_KERNEL, cost, (struct shm_sample){ 16 * KIB, .cma_works = true }),
	      0);
}

TEST(without_a_core_of_its_own_a_receiver_goes_by_size_alone)
{
	const uint64_t cost[] = { 20, 1, 20 };
	struct shm_sample sample = { 32 * KIB, .cma_works = true, .oversubscribed = true };

	shm_modes_init(&modes);
	EQUAL(share_of(WIRE_MODE_CACHE, cost, sample), 100);
	sample.size = 64 * KIB;
	CHECK(share_of(WIRE_MODE_KERNEL, cost, sample) >= 99);
	sample.cma_works = false;
	CHECK(share_of(WIRE_MODE_CACHE, cost, sample) >= 99);
}

TEST(the_follower_of_a_two_way_pair_repeats_the_leaders_hint)
{
	const _Atomic uint32_t leader = (uint32_t)WIRE_MODE_KERNEL << 2 * wire_size_class(SIZE);
	const struct shm_sample sample = { SIZE, WIRE_MODE_CACHE, 1, 2, true, false, &leader };

	shm_modes_init(&modes);
	CHECK(!shm_modes_learn(&modes, &sample));
	shm_modes_send(&modes, 0, SIZE);
	CHECK(shm_modes_learn(&modes, &sample));
	EQUAL(shm_hinted_mode(modes.mode_hints, SIZE), WIRE_MODE_KERNEL);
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
