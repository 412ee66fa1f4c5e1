/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How long after a segment's init has returned a waiting process has it open. */
#include "os/clock.h"

#include <fi_shm/segment.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 101

/* Long enough for the waiter to settle into its longest naps. */
static int init_slowly(void *mem, size_t size, void *arg)
{
	os_nap(20 * MILLISECOND + os_now() % MILLISECOND);
	*(uint64_t *)mem = os_now();
	return 0;
}

static int by_value(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

int main(void)
{
	const pid_t leader = getpid();
	const pid_t child = fork();
	uint64_t delays[ROUNDS];

	for (int i = 0; i < ROUNDS; i++) {
		char name[64];
		const struct fi_shm_seg_attr attr = { name, 4096,
						      child ? FI_SHM_SEG_OPEN_ONLY :
							      FI_SHM_SEG_KEEP,
						      5000, init_slowly };
		struct fi_shm_seg *seg;

		snprintf(name, sizeof(name), "segment_wake.%d.%d", leader, i);
		if (fi_shm_seg_open(&attr, &seg))
			return fprintf(stderr, "%s\n", fi_shm_seg_errmsg());
		delays[i] = os_now() - *(const uint64_t *)fi_shm_seg_addr(seg);
		if (child)
			fi_shm_seg_unlink(name);
		fi_shm_seg_close(seg);
	}
	if (!child)
		return 0;
	wait(NULL);
	qsort(delays, ROUNDS, sizeof(*delays), by_value);
	const uint64_t median = delays[ROUNDS / 2];

	printf("a segment's waiter wakes after %.2f ms (median), %.2f ms (worst of %d)\n",
	       (double)median / 1e6, (double)delays[ROUNDS - 1] / 1e6, ROUNDS);
	return 0;
}
