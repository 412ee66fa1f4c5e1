/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A team in which rank 1 is the target of the others' one-sided operations. */
#ifndef FABTESTS_COMMON_REGION_H
#define FABTESTS_COMMON_REGION_H

#include "node.h"

#define TARGET 1
#define KEY 77
/* Far more than a lane holds, or one poll copies. */
#define REGION_SIZE (16 * MIB)
#define BOTH (FI_REMOTE_READ | FI_REMOTE_WRITE)

enum backing {
	PRIVATE_MEMORY,
	/* Registered as its first word and the rest. */
	TWO_BUFFERS,
	/* A window, if the setup allows those. */
	SEGMENT,
};

enum direction { READ, WRITE };

/* Only the target has the memory. The others name it by base and key. */
struct region {
	struct fi_shm_seg *seg;
	struct fid_mr *mr;
	char *mem;
	struct {
		uint64_t base;
		uint64_t key;
	} * far;
};

/* Starts the team. The target is the peer of all the others, and has not polled yet. */
void region_start(struct node *node, int ranks, const struct setup *setup, struct region *region,
		  enum backing backing);

/* Does nothing in a rank that has no open region. */
void region_close(struct region *region);
void region_finish(struct node *node, struct region *region);

/* The first word of the target's memory. */
uint64_t region_word(const struct region *region);

/* Posts a read or a write at the start of the peer's region, with its buffer as the context. */
void node_access(const struct node *node, enum direction direction, void *buf, size_t len,
		 uint64_t key);

/* Adds 1 to the first word of the peer's region, and returns what that was. */
uint64_t node_increment(const struct node *node, uint64_t key);

#endif
