/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Named segments: create-or-wait, liveness and sweeping.
 *
 * A segment is a plain file, built unnamed and linked once it is whole. It has no header of
 * ours. That it is ours, and how long it lives, is said by a marker file beside it, or for
 * the provider's files by their names. Who uses it is said by locks on the file (file.h).
 *
 * This code can be in a process twice, in the plugin and in the library, so it has no globals.
 * Calls return 0 or a negative errno.
 */
#ifndef SEGMENT_SEGMENT_H
#define SEGMENT_SEGMENT_H

#include "base/compiler.h"
#include "os/memory.h"

#include <sys/types.h>
#include <time.h>

#define SEG_DEFAULT_DIR "/dev/shm"
/* A segment with a liveness word may have a FIFO beside it, under its name with this ending, which
 * goes with it. */
#define SEG_FIFO_SUFFIX ".wake"

/* The values are the letters that end the markers' names. */
enum seg_life {
	SEG_FOREIGN = 0,
	SEG_WHILE_USED = 'u',
	SEG_WITH_CREATOR = 'c',
	/* Goes with its creator, and its first four bytes are then zeroed for those who map it. */
	SEG_WITH_LIVENESS = 'b',
	SEG_KEPT = 'k',
};

enum seg_intent { SEG_CREATE_OR_WAIT, SEG_CREATE_ONLY, SEG_OPEN_ONLY, SEG_REPLACE };

struct seg_params {
	const char *path;
	size_t size;
	/* If not 0, only this many leading bytes are reserved, and the caller reserves the rest. */
	size_t reserve;
	/* If not 0, only this many are mapped, and the caller maps the rest through seg.ref. */
	size_t head;
	enum seg_intent intent;
	enum seg_life life;
	bool read_only;
	/* No page is reserved. */
	bool sparse;
	/* A new segment has no name until seg_publish(). */
	bool hidden;
	bool interruptible;
	/* The size may be less than the file's. */
	bool prefix;
	bool huge_pages;
	bool placed;
	int numa_node;
	bool any_owner;
	bool inherit;
	bool set_group;
	mode_t mode;
	gid_t group;
	int timeout_ms;
	int (*init)(void *mem, size_t size, void *arg);
	void *arg;
};

/* Tells one file from any other that has had its name. */
struct seg_id {
	uint64_t inode;
	uint64_t birth;
};

struct seg {
	void *mem;
	size_t size;
	size_t mapped;
	struct os_file_ref ref;
	char *path;
	struct seg_id id;
	enum seg_life life;
	bool created;
	/* What a new segment needs until it has its name. */
	struct seg_draft *draft;
	int publish_err;
	/* Keeps our locks, and exists only in the process named beside it. */
	struct os_mapping pin;
	pid_t holder;
};

/* Why a call failed, and what to do about it. */
struct seg_fault {
	char text[512];
};

/* A file that grows past this raises SIGXFSZ. */
size_t seg_size_limit(void);

int seg_open(const struct seg_params *params, struct seg *seg, struct seg_fault *fault);

/* The same for a file that is open. The path is its name, if it still has one. */
int seg_open_fd(const struct seg_params *params, int fd, struct seg *seg, struct seg_fault *fault);

/* These take a descriptor of the segment's file. */
int seg_grow(struct seg *seg, int fd, size_t size, bool sparse, struct seg_fault *fault);
int seg_seal(const struct seg *seg, int fd, struct seg_fault *fault);

/* Names a hidden segment, and lets those who wait have it. Does nothing to any other. */
int seg_publish(struct seg *seg, struct seg_fault *fault);

/* Maps the head of a segment with a liveness word, without becoming its user. -ESTALE: its creator
 * had died. */
int seg_attach(const char *path, size_t head, bool any_owner, struct seg *seg,
	       struct seg_fault *fault);

/* Stops being a user, and removes the name if that ends its life. The memory stays mapped. */
void seg_release(struct seg *seg);
void seg_close(struct seg *seg);

/* Opens the segment's file again by name. -ESTALE: the name is gone, or is another file's. */
int seg_reopen(const struct seg *seg, int flags);

/* A place is a byte far beyond a file's end, which a process locks as it does the first few. */
#define SEG_PLACE(random) ((off_t)((random) >> 3 | UINT64_C(1) << 61))

/* Holds a place for as long as the pin is mapped. */
int seg_place_hold(int fd, off_t place, struct os_mapping *pin);

enum seg_state { SEG_ALIVE, SEG_STALE, SEG_ABSENT, SEG_UNKNOWN };

/* SEG_ALIVE if a place is held, and else SEG_STALE. SEG_UNKNOWN: the descriptor is not of that
 * file. */
enum seg_state seg_place_probe(int fd, const struct seg_id *id, off_t place);

/* The same for the segment's creator. */
enum seg_state seg_creator_probe(int fd, const struct seg_id *id);

/* What a name stands for. A segment found stale is removed. Given an id, no other file counts. */
enum seg_state seg_probe(const char *path, const struct seg_id *id);

/* Whichever user's it is, if we have the right. */
bool seg_remove_if_stale(const char *path);

int seg_unlink(const char *path, struct seg_fault *fault);

struct seg_entry {
	const char *path;
	const char *name;
	enum seg_life life;
	enum seg_state state;
	uid_t owner;
	size_t size;
	size_t allocated;
	time_t born;
	uint64_t device;
	uint64_t inode;
	/* It has no name yet, and the path is that of its election. */
	bool loading;
	/* Who loads it, as that process knows itself, or 0. */
	pid_t loader;
};

typedef void seg_reporter(const struct seg_entry *entry, void *arg);

/* Reports each segment of ours in a directory, whichever user made it, and changes nothing. */
int seg_list(const char *dir, seg_reporter *report, void *arg);

enum seg_users { SEG_THIS_USER, SEG_ALL_USERS };

/* Removes stale segments, and reports each if asked to. Only root can remove other users'. */
int seg_sweep(const char *dir, enum seg_users users, seg_reporter *report, void *arg);

#endif
