/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An open segment file, its locks, and the markers beside it. */
#ifndef SEGMENT_FILE_H
#define SEGMENT_FILE_H

#include "os/memory.h"
#include "segment/segment.h"

#include <sys/types.h>

/* Alive means holding a lock. The locks belong to an open file description, and a mapping keeps
 * that description open: so a lock costs no descriptor, lasts through SIGSTOP, is seen from other
 * PID namespaces, and ends with its process even while a forked child lives on. Each is one byte of
 * the segment's file. The locks are advisory, and its data is not concerned. */
enum seg_lock {
	SEG_LOCK_USERS, /* shared by all who have it open */
	SEG_LOCK_CREATOR, /* shared, by its creator alone */
	/* Exclusive, from checking what the name means until unlinking it. Shared by one who makes
	 * a stale file anew in its place. */
	SEG_LOCK_REMOVAL,
	SEG_LOCK_ENTRY, /* shared, from finding the file alive until being its user */
};

/* Every file is opened here: close-on-exec, and never as a standard stream. Gives -errno. */
int seg_open_path(const char *path, int flags);

/* Gives -EAGAIN rather than wait. */
int seg_lock_exclusive(int fd, enum seg_lock lock);
int seg_lock_shared(int fd, enum seg_lock lock);
bool seg_lock_is_shared(int fd, off_t lock);
bool seg_lock_is_exclusive(int fd, enum seg_lock lock);
void seg_unlock(int fd);

/* Shares a range of the file's locks, for as long as the pin is mapped. */
int seg_lock_hold(int fd, off_t first, off_t last, struct os_mapping *pin);

/* The right to create a name: an exclusive lock on a file that exists only meanwhile. */
struct seg_election {
	char *path;
	struct os_mapping pin;
	bool described;
};

/* Takes the election whose path is filled in, for a segment with that mode and group.
 * -EBUSY: it is taken. -EAGAIN: it has just ended. */
int seg_election_win(struct seg_election *election, const struct seg_params *params);
/* Writes the name and our pid into its file, each with a NUL, if there is room for that. */
void seg_election_describe(struct seg_election *election, const char *name);
void seg_election_end(const struct seg_election *election);

/* Sleeps, and says whether the end of a described election has cut that short. */
bool seg_election_await(const char *path, uint64_t nap);

struct seg_loader {
	char name[NAME_MAX + sizeof("\0-2147483648")];
	pid_t pid;
};

/* False unless the election behind the descriptor is held, and described. */
bool seg_election_read(int fd, struct seg_loader *loader);

/* A path that leads to the file behind a descriptor, even if it has no name. */
struct seg_fd_path {
	char chars[sizeof("/proc/thread-self/fd/-2147483648")];
};

struct seg_fd_path seg_path_of_fd(int fd);
int seg_link(int fd, const char *path);

struct seg_file {
	const char *path;
	int fd;
	struct seg_id id;
	enum seg_life life;
	uid_t owner;
	size_t size;
	size_t allocated;
	time_t born;
	time_t written;
	uint64_t device;
	bool sealed;
};

/* Opens a regular file, never through a link, and reads its marker. */
int seg_file_open(struct seg_file *file, const char *path, int flags);

/* Fills in all but the life, from the descriptor, or from the path if there is none. */
int seg_file_describe(struct seg_file *file);

/* -ESTALE: the path does not lead to this file any more. */
int seg_file_check_name(const struct seg_file *file);

/* Whether its life has ended: nobody holds it, or its creator does not. */
bool seg_file_is_stale(const struct seg_file *file);

enum seg_removal { SEG_IF_STALE, SEG_REGARDLESS };

/* Removes the name, if it still is this file's. -EAGAIN: the file is held, or being removed. */
int seg_file_remove(const struct seg_file *file, enum seg_removal removal);

/* Removes the FIFO beside a segment's path, if it is this user's. */
int seg_fifo_remove(const char *path, uid_t owner);

/* Gives a new file the name, whatever has it now. The caller has won the name's election. */
int seg_file_replace(const struct seg_file *file, const struct seg_election *election);

/* Removes the second name that a killed seg_file_replace() has left. */
void seg_file_undo_replace(const struct seg_election *election);

/* The part of a path up to its last slash, as printf arguments for "%.*s". */
#define SEG_DIR_OF(path) (int)(seg_name_of(path) - (path)), (path)
const char *seg_name_of(const char *path);

/* Refuses to reserve more for a file than the cgroup allows, for which the kernel would kill us. */
int seg_check_memory(int fd, size_t size, struct seg_fault *fault);

/* Removes this user's stale segments from the directory of a path. */
void seg_make_room(const char *path);

int seg_fail(struct seg_fault *fault, int err, const char *format, ...) PRINTF_LIKE(3, 4);

/* The same for a system call on the name, with the remedy that its errno suggests. */
int seg_fail_call(struct seg_fault *fault, int err, const char *doing);

/*
 * The hidden files beside a segment. All that they say is in their names, so that they take no
 * page and work on hugetlbfs, which cannot be written. Numbers are in hexadecimal.
 *
 *	.fi_shm.HASH.INODE.BIRTH.LIFE	this file, under the name with this hash, is ours
 *	.fi_shm.HASH.lock		somebody is creating that name, which the file may hold
 *	.fi_shm.HASH.lock.new		for a moment, the file that is to replace that name's
 *
 * A kept segment outlives releases, so this format does not change.
 */
#define SEG_MARKER_PREFIX ".fi_shm."

uint64_t seg_name_hash(const char *name);

/* The life of a file that is named as the provider's are (wire/header.h), and else SEG_FOREIGN.
 * Such a file has no marker, so no cleaner can hide its owner's death. */
enum seg_life seg_life_by_name(const char *name);

int seg_marker_create(const struct seg_file *file);
/* Puts back a marker that has been deleted, if the segment has its name still, and is this user's.
 */
void seg_marker_restore(const struct seg *seg);
/* Fills in the life. */
int seg_marker_read(struct seg_file *file);
void seg_marker_remove(const char *path, const struct seg_id *id, enum seg_life life);

struct seg_marker {
	uint64_t hash;
	/* 0 for an election's file. */
	uint64_t inode;
};

bool seg_marker_parse(const char *name, struct seg_marker *marker);

/* On the heap, or NULL. */
char *seg_election_path(const char *path, uint64_t hash);

/* Tries to win the election for a name's hash, in the directory of the path given. */
int seg_election_enter(struct seg_election *election, const char *path, uint64_t hash,
		       const struct seg_params *params);

#endif
