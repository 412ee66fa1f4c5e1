/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Alive means holding a lock. The locks belong to an open file description, and a mapping keeps
 * that description open: so a lock costs no descriptor, lasts through SIGSTOP, is seen from other
 * PID namespaces, and ends with its process even while a forked child lives on.
 */
#ifndef SEGMENT_LOCK_H
#define SEGMENT_LOCK_H

#include "os/memory.h"

#include <sys/types.h>

/* Each is one byte of the segment's file. The locks are advisory, and its data is not concerned. */
enum seg_lock {
	SEG_LOCK_USERS, /* shared by all who have it open */
	SEG_LOCK_CREATOR, /* shared, by its creator alone */
	SEG_LOCK_REMOVAL, /* exclusive, from checking what the name means until unlinking it */
};

/* Gives -EAGAIN rather than wait. */
int seg_lock_exclusive(int fd, enum seg_lock lock);
bool seg_lock_is_shared(int fd, enum seg_lock lock);
bool seg_lock_is_exclusive(int fd, enum seg_lock lock);
void seg_unlock(int fd);

/* Shares the file's locks up to the one given, for as long as the pin is mapped. */
int seg_lock_hold(int fd, enum seg_lock last, struct os_mapping *pin);

/* The right to create a name: an exclusive lock on a file that exists only meanwhile. */
struct seg_election {
	char *path;
	struct os_mapping pin;
};

/* Takes the election whose path is filled in. -EBUSY: it is taken. -EAGAIN: it has just ended. */
int seg_election_win(struct seg_election *election, mode_t mode);
/* Says whose election it is, for `fi_shm ls`, if there is room for that. */
void seg_election_describe(const struct seg_election *election, const char *name);
void seg_election_end(const struct seg_election *election);

/* A path that leads to the file behind a descriptor, even if it has no name. */
struct seg_fd_path {
	char chars[sizeof("/proc/thread-self/fd/-2147483648")];
};

struct seg_fd_path seg_path_of_fd(int fd);

#endif
