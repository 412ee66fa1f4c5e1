/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The random tester's mixes of traffic and harm. */
#include "episode.h"

#include <sys/uio.h>

/* What any correct program may do. */
#define HABITS (INJECTS | CANCELS | FENCES | UNMAPS | EARLY_CLOSES | REMOVALS | SPELLS)

static bool accesses_can_bypass_lanes(void)
{
	const char *mode = getenv("FI_SHM_COPY_MODE");
	char byte = 0;
	const struct iovec iov = { &byte, 1 };

	if (mode && (!strcmp(mode, "cache") || !strcmp(mode, "memory") || !strcmp(mode, "shuttle")))
		return false;
	return !getenv("FI_SHM_DISABLE_CMA") &&
	       process_vm_readv(getpid(), &iov, 1, &iov, 1, 0) == 1;
}

TEST(random_dense_traffic_never_hangs)
{
	episodes_run(4, DENSE, INJECTS, STOPS | CANCELS | FENCES | REMOVALS);
	episodes_run(2, DENSE, KILLS | INJECTS, STOPS | CANCELS | FENCES | REMOVALS);
}

TEST(random_bursts_wake_their_sleepers)
{
	episodes_run(4, BURSTY, INJECTS | CANCELS | FENCES, UNMAPS);
}

TEST(random_kills_leave_no_wrong_byte)
{
	episodes_run(6, BULKY, KILLS, STOPS | ACCESSES | HABITS);
}

TEST(random_traffic_without_descriptors_loses_nothing)
{
	episodes_run(2, TRICKLING, NO_DESCRIPTORS, STOPS | KILLS | ACCESSES | HABITS);
}

TEST(random_traffic_in_a_full_directory_loses_nothing)
{
	test_mount("size=96m");
	episodes_run(2, TRICKLING, FULL_DIRECTORY, STOPS | KILLS | ACCESSES | HABITS);
}

TEST(random_accesses_take_effect_once)
{
	episodes_run(4, DENSE, ACCESSES | HURRY, STOPS | KILLS | HABITS);
	episodes_run(8, BULKY, ACCESSES, STOPS | HURRY | HABITS);
}

TEST(random_accesses_reach_a_target_that_computes)
{
	OK(unsetenv("FI_SHM_PASSIVE_PROGRESS"));
	episodes_run(2, DENSE, ACCESSES | PASSIVE_TARGET | HURRY, KILLS | HABITS);
	episodes_run(4, BULKY, ACCESSES | PASSIVE_TARGET, KILLS | HURRY | HABITS);
}

TEST(random_accesses_need_no_thread)
{
	const unsigned int passive = accesses_can_bypass_lanes() ? PASSIVE_TARGET : 0;

	OK(setenv("FI_SHM_PASSIVE_PROGRESS", "no", 1));
	episodes_run(2, DENSE, ACCESSES | NO_THREAD | HURRY | passive, KILLS | HABITS);
	episodes_run(4, BULKY, ACCESSES | NO_THREAD | SPELLS, passive | KILLS | HURRY | HABITS);
}
