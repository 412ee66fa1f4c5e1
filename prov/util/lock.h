/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Objects that are bound together, such as an endpoint and its CQs, form a group with one lock.
 * So a call takes one lock, and there is no order among them to get wrong. Every group has one,
 * whatever the threading model: any thread may make a control call, and ours may poll.
 *
 * A lock that one thread keeps taking becomes biased to it. That thread then locks with plain
 * stores: an atomic instruction would wait for its stores to lanes, which are cache misses. Any
 * other thread revokes the bias with a heavy fence.
 */
#ifndef UTIL_LOCK_H
#define UTIL_LOCK_H

#include "base/list.h"

#include <pthread.h>

struct util_biased_lock {
	alignas(LINE_PAIR) void *_Atomic biased_to;
	/* Written by the owner of the bias alone. */
	_Atomic bool owner_inside;
	bool by_mutex;
	/* The one thread that may ever have the bias: another would race with its late stores. */
	void *bias_owner;
	void *last_thread;
	unsigned int streak;
	pthread_mutex_t mutex;
	struct util_biased_lock *next_spare;
};

/* Locks are recycled and not freed: a thread may be about to take one that was just merged. */
struct util_locks {
	pthread_mutex_t mutex;
	struct util_biased_lock *spares;
	/* A word that is zero in a forked child, where none of the locks' objects works. */
	const uint64_t *fork_guard;
};

struct util_lock_group {
	struct util_biased_lock *_Atomic lock;
	/* A ring of the group's members, under the mutex of the locks. */
	struct list ring;
	struct util_locks *locks;
};

void util_locks_init(struct util_locks *locks, const uint64_t *fork_guard);
void util_locks_destroy(struct util_locks *locks);

int util_lock_group_init(struct util_lock_group *group, struct util_locks *locks);
void util_lock_group_destroy(struct util_lock_group *group);

/* Makes one group of two. The caller holds neither lock. */
void util_lock_group_join(struct util_lock_group *a, struct util_lock_group *b);

struct util_biased_lock *util_lock_slow(struct util_lock_group *group);

/* For a thread that leaves the bias to others. */
struct util_biased_lock *util_lock_as_guest(struct util_lock_group *group);

/* Locks if the lock is biased to this thread, and says whether it is. */
static ALWAYS_INLINE bool util_trylock_fast(struct util_lock_group *group,
					    struct util_biased_lock **entered)
{
	struct util_biased_lock *lock = load_acquire(&group->lock);
	void *self = thread_id();

	*entered = lock;
	if (unlikely(load_relaxed(&lock->biased_to) != self))
		return false;
	store_relaxed(&lock->owner_inside, true);
	/* Pairs with the heavy fence in revoke_bias(). */
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(load_acquire(&lock->biased_to) == self))
		return true;
	store_release(&lock->owner_inside, false);
	return false;
}

static ALWAYS_INLINE void util_unlock_fast(struct util_biased_lock *lock)
{
	/* Pairs with the acquire in revoke_bias(). */
	store_release(&lock->owner_inside, false);
}

/* Returns what to hand to util_unlock(). */
static ALWAYS_INLINE struct util_biased_lock *util_lock(struct util_lock_group *group)
{
	struct util_biased_lock *lock;

	return likely(util_trylock_fast(group, &lock)) ? lock : util_lock_slow(group);
}

static ALWAYS_INLINE void util_unlock(struct util_biased_lock *lock)
{
	if (likely(!lock->by_mutex)) {
		util_unlock_fast(lock);
		return;
	}
	ASSERT(lock->last_thread == thread_id());
	lock->by_mutex = false;
	pthread_mutex_unlock(&lock->mutex);
}

#endif
