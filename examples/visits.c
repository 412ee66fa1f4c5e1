/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Counts its own runs in a kept segment. Build: cc visits.c $(pkg-config --cflags --libs fi_shm) */
#include <fi_shm/segment.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
	struct fi_shm_seg_attr attr;
	struct fi_shm_seg *seg;

	memset(&attr, 0, sizeof(attr));
	attr.name = argc > 1 ? argv[1] : "visits";
	attr.size = sizeof(uint64_t);
	attr.flags = FI_SHM_SEG_KEEP;
	attr.timeout_ms = 1000;
	if (fi_shm_seg_open(&attr, &seg)) {
		fprintf(stderr, "%s\n", fi_shm_seg_errmsg());
		return 1;
	}
	printf("visit %" PRIu64 "\n",
	       __atomic_add_fetch((uint64_t *)fi_shm_seg_addr(seg), 1, __ATOMIC_RELAXED));
	return fi_shm_seg_close(seg);
}
