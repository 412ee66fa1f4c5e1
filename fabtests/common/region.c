/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "region.h"

#include <fi_shm/segment.h>

/* So that the region does not start with its page. */
#define OFFSET 64

static char *allocate(struct region *region, enum backing backing)
{
	if (backing != SEGMENT)
		return test_buffer(OFFSET + REGION_SIZE);
	OK(fi_shm_seg_open(
		&(struct fi_shm_seg_attr){ test_path("window"), .size = OFFSET + REGION_SIZE },
		&region->seg));
	return fi_shm_seg_addr(region->seg);
}

static void expose(const struct node *node, struct region *region, enum backing backing)
{
	char *mem = allocate(region, backing) + OFFSET;
	const size_t first = backing == TWO_BUFFERS ? sizeof(uint64_t) : REGION_SIZE;
	const struct iovec buffers[] = { { mem, first }, { mem + first, REGION_SIZE - first } };

	OK(fi_mr_regv(node->domain, buffers, backing == TWO_BUFFERS ? 2 : 1, BOTH, 0, KEY, 0,
		      &region->mr, NULL));
	region->mem = mem;
	region->far->key = fi_mr_key(region->mr);
	region->far->base = node->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)mem : 0;
}

void region_start(struct node *node, int ranks, const struct setup *setup, struct region *region,
		  enum backing backing)
{
	*region = (struct region){ .far = test_shared(sizeof(*region->far)) };
	if (team_start(node, ranks, setup) == TARGET)
		expose(node, region, backing);
	else
		node->peer = TARGET;
	team_meet(NULL);
}

void region_close(struct region *region)
{
	if (region->mr)
		OK(fi_close(&region->mr->fid));
	region->mr = NULL;
}

void region_finish(struct node *node, struct region *region)
{
	team_meet(node);
	region_close(region);
	if (region->seg)
		OK(fi_shm_seg_close(region->seg));
	team_end(node);
}

uint64_t region_word(const struct region *region)
{
	return *(_Atomic uint64_t *)(void *)region->mem;
}

void node_access(const struct node *node, enum direction direction, void *buf, size_t len,
		 uint64_t key)
{
	POST(node, direction == READ ? fi_read(node->ep, buf, len, NULL, node->peer, 0, key, buf) :
				       fi_write(node->ep, buf, len, NULL, node->peer, 0, key, buf));
}

uint64_t node_increment(const struct node *node, uint64_t key)
{
	const uint64_t one = 1;
	uint64_t old;

	POST(node, fi_fetch_atomic(node->ep, &one, 1, NULL, &old, NULL, node->peer, 0, key,
				   FI_UINT64, FI_SUM, NULL));
	node_await(node, 1);
	return old;
}
