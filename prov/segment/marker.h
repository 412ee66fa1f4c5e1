/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The empty files beside a segment. All that they say is in their names, so that they take no
 * page and work on hugetlbfs, which cannot be written. Numbers are in hexadecimal.
 *
 *	.fi_shm.HASH.INODE.BIRTH.LIFE	this file, under the name with this hash, is ours
 *	.fi_shm.HASH.lock		somebody is creating that name
 *
 * A kept segment outlives releases, so this format does not change.
 */
#ifndef SEGMENT_MARKER_H
#define SEGMENT_MARKER_H

#include "segment/file.h"
#include "segment/lock.h"

#define SEG_MARKER_PREFIX ".fi_shm."

uint64_t seg_name_hash(const char *name);

int seg_marker_create(const struct seg_file *file);
enum seg_life seg_marker_read(const struct seg_file *file);
void seg_marker_remove(const char *path, const struct seg_id *id, enum seg_life life);

struct seg_marker {
	uint64_t hash;
	/* 0 for an election's file. */
	uint64_t inode;
};

bool seg_marker_parse(const char *name, struct seg_marker *marker);

/* Fills in the path of the election for a name's hash, in the directory of the path given. */
void seg_election_locate(struct seg_election *election, const char *path, uint64_t hash);

#endif
