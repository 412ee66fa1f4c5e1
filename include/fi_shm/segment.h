/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Named shared-memory segments that come up whole, never raise SIGBUS for lack of room, and go
 * away with their users. See fi_shm_seg(3).
 *
 * A call that returns int gives 0 or a negative errno, unless it says otherwise, and leaves a
 * message for fi_shm_seg_errmsg(). Any thread may make any call.
 */
#ifndef FI_SHM_SEGMENT_H
#define FI_SHM_SEGMENT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Without either of these, the segment is created, or waited for if another caller creates it. */
#define FI_SHM_SEG_CREATE_ONLY (UINT64_C(1) << 0)
#define FI_SHM_SEG_OPEN_ONLY (UINT64_C(1) << 1)
#define FI_SHM_SEG_READ_ONLY (UINT64_C(1) << 2)
/* Without either of these, the name goes when its last user closes it or dies. */
#define FI_SHM_SEG_TIE_TO_CREATOR (UINT64_C(1) << 3)
#define FI_SHM_SEG_KEEP (UINT64_C(1) << 4)
/* Give a new segment attr.group. */
#define FI_SHM_SEG_GROUP (UINT64_C(1) << 5)
/* Accept a file of another user, if its permissions allow. */
#define FI_SHM_SEG_ANY_OWNER (UINT64_C(1) << 6)
/* Reserve no pages. Touching a hole then raises SIGBUS if there is no room. */
#define FI_SHM_SEG_NO_RESERVE (UINT64_C(1) << 7)
/* A signal handler ends the wait for another process, with -EINTR. */
#define FI_SHM_SEG_INTERRUPTIBLE (UINT64_C(1) << 8)
/* Ask for transparent huge pages. */
#define FI_SHM_SEG_HUGE_PAGES (UINT64_C(1) << 9)
/* Spread a new segment's pages over all NUMA nodes, or put them on attr.numa_node. */
#define FI_SHM_SEG_INTERLEAVE (UINT64_C(1) << 10)
#define FI_SHM_SEG_ON_NODE (UINT64_C(1) << 11)
/* Create it even if the name exists, and take the name over at a stroke. */
#define FI_SHM_SEG_REPLACE (UINT64_C(1) << 12)
/* Map only the first attr.size bytes of a segment that is larger. */
#define FI_SHM_SEG_PREFIX (UINT64_C(1) << 13)

struct fi_shm_seg;

struct fi_shm_seg_attr {
	/* "key" or "/key" in /dev/shm, or an absolute path. */
	const char *name;
	/* 0 takes the size of a segment that exists. */
	size_t size;
	uint64_t flags;
	/* How long to wait for another process: 0 not at all, negative for ever. */
	int timeout_ms;
	/* Run by the creator, on zeroed memory, before others can see it. 0 means success. */
	int (*init)(void *mem, size_t size, void *arg);
	void *arg;
	/* Permissions of a new segment; 0 means 0600, or 0660 with a group. */
	mode_t mode;
	gid_t group;
	/* Read only with FI_SHM_SEG_ON_NODE. */
	int numa_node;
};

int fi_shm_seg_open(const struct fi_shm_seg_attr *attr, struct fi_shm_seg **seg);
int fi_shm_seg_close(struct fi_shm_seg *seg);

/* The same as an open, but a segment that it creates stays hidden. A close before then aborts. */
int fi_shm_seg_begin(const struct fi_shm_seg_attr *attr, struct fi_shm_seg **seg);
int fi_shm_seg_publish(struct fi_shm_seg *seg);

/* Opens the segment behind a descriptor, which stays the caller's. */
int fi_shm_seg_open_fd(int fd, uint64_t flags, struct fi_shm_seg **seg);
/* Makes it at least this large, and maps all that it then has. Its address may change. */
int fi_shm_seg_grow(struct fi_shm_seg *seg, size_t size);
/* Makes it read-only, for this caller and for all who open it later. */
int fi_shm_seg_seal(struct fi_shm_seg *seg);

void *fi_shm_seg_addr(const struct fi_shm_seg *seg);
size_t fi_shm_seg_size(const struct fi_shm_seg *seg);
const char *fi_shm_seg_name(const struct fi_shm_seg *seg);
/* 1 if this caller created the segment, else 0. */
int fi_shm_seg_created(const struct fi_shm_seg *seg);
/* A descriptor that belongs to the segment and is closed with it, or a negative errno. */
int fi_shm_seg_fd(struct fi_shm_seg *seg);

/* A window on len bytes at any offset, which lasts until it is unmapped or the segment closed. */
int fi_shm_seg_map(struct fi_shm_seg *seg, size_t offset, size_t len, void **addr);
int fi_shm_seg_unmap(struct fi_shm_seg *seg, void *addr, size_t len);

/* 1 if the name exists, 0 if not, or a negative errno. */
int fi_shm_seg_exists(const char *name);
int fi_shm_seg_unlink(const char *name);
/* Removes this user's stale segments from a directory (NULL: /dev/shm), and returns how many. */
int fi_shm_seg_sweep(const char *dir);

/* Names the segment and the cause of this thread's last failure. */
const char *fi_shm_seg_errmsg(void);

#ifdef __cplusplus
}
#endif

#endif
