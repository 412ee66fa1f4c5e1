/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Objects that are bound together, such as an endpoint and its CQs, form a group with one lock.
 * So a call takes one lock, and there is no order among them to get wrong. Objects that the
 * program serialises itself have none.
 *
 * A lock that one thread keeps taking comes to favour it. That thread then enters with plain
 * stores: an atomic instruction would wait for its stores to lanes, which are cache misses. Any
 * other thread ends the favour with a heavy fence.
 */
#ifndef UTIL_GUARD_H
#define UTIL_GUARD_H

#include "base/list.h"

#include <pthread.h>

struct util_lock {
	alignas(LINE_PAIR) void *_Atomic favoured;
	/* Written by the favourite alone. */
	_Atomic bool favourite_inside;
	bool by_mutex;
	/* The one thread that may ever be favoured: another would race with its late stores. */
	void *favourite;
	void *last_thread;
	unsigned int streak;
	pthread_mutex_t mutex;
	struct util_lock *next_spare;
};

/* Locks are recycled and not freed: a thread may be about to take one that was just merged. */
struct util_locks {
	pthread_mutex_t mutex;
	struct util_lock *spares;
};

struct util_guard {
	struct util_lock *_Atomic lock;
	/* A ring of the group's guards, under the mutex of the locks. */
	struct list group;
	struct util_locks *locks;
};

void util_locks_init(struct util_locks *locks);
void util_locks_destroy(struct util_locks *locks);

int util_guard_init(struct util_guard *guard, struct util_locks *locks, bool locked);
void util_guard_destroy(struct util_guard *guard);

/* Makes one group of two. The caller has entered neither. */
void util_guard_join(struct util_guard *a, struct util_guard *b);

struct util_lock *util_enter_by_mutex(struct util_guard *guard);

/* Enters if that takes no mutex: the guard has no lock, or its lock favours this thread. */
static ALWAYS_INLINE bool util_enter_at_once(struct util_guard *guard, struct util_lock **entered)
{
	struct util_lock *lock = load_acquire(&guard->lock);
	void *self;

	*entered = lock;
	if (!lock)
		return true;
	self = __builtin_thread_pointer();
	if (unlikely(load_relaxed(&lock->favoured) != self))
		return false;
	store_relaxed(&lock->favourite_inside, true);
	/* Pairs with the heavy fence in end_favour(). */
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(load_acquire(&lock->favoured) == self))
		return true;
	store_release(&lock->favourite_inside, false);
	return false;
}

static ALWAYS_INLINE void util_leave_at_once(struct util_lock *lock)
{
	/* Pairs with the acquire in end_favour(). */
	if (lock)
		store_release(&lock->favourite_inside, false);
}

/* Returns what to hand to util_leave(). */
static ALWAYS_INLINE struct util_lock *util_enter(struct util_guard *guard)
{
	struct util_lock *lock;

	return likely(util_enter_at_once(guard, &lock)) ? lock : util_enter_by_mutex(guard);
}

static ALWAYS_INLINE void util_leave(struct util_lock *lock)
{
	if (likely(!lock || !lock->by_mutex)) {
		util_leave_at_once(lock);
		return;
	}
	lock->by_mutex = false;
	pthread_mutex_unlock(&lock->mutex);
}

#endif
