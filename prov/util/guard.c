/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/guard.h"

#include "shm/os/fence.h"
#include "util/log.h"

#include <sched.h>
#include <stdlib.h>

/* Ending a favour costs about as much as this many entries save. */
#define STREAK_FOR_FAVOUR 1024

void util_locks_init(struct util_locks *locks)
{
	pthread_mutex_init(&locks->mutex, NULL);
	locks->spares = NULL;
}

void util_locks_destroy(struct util_locks *locks)
{
	while (locks->spares) {
		struct util_lock *lock = locks->spares;

		locks->spares = lock->next_spare;
		pthread_mutex_destroy(&lock->mutex);
		free(lock);
	}
	pthread_mutex_destroy(&locks->mutex);
}

static void end_favour(struct util_lock *lock)
{
	void *favoured = load_relaxed(&lock->favoured);

	if (!favoured)
		return;
	store_relaxed(&lock->favoured, NULL);
	if (favoured == __builtin_thread_pointer())
		return;
	os_heavy_thread_fence();
	while (load_acquire(&lock->favourite_inside))
		sched_yield();
}

static void consider_favour(struct util_lock *lock)
{
	void *self = __builtin_thread_pointer();

	lock->streak = lock->last_thread == self ? lock->streak + 1 : 0;
	lock->last_thread = self;
	if (lock->streak != STREAK_FOR_FAVOUR)
		return;
	if (!lock->favourite && os_thread_fence_enrol())
		lock->favourite = self;
	if (lock->favourite == self)
		store_relaxed(&lock->favoured, self);
}

static void seize(struct util_lock *lock)
{
	pthread_mutex_lock(&lock->mutex);
	end_favour(lock);
}

struct util_lock *util_enter_by_mutex(struct util_guard *guard)
{
	for (;;) {
		struct util_lock *lock = load_acquire(&guard->lock);

		seize(lock);
		if (lock == load_relaxed(&guard->lock)) {
			lock->by_mutex = true;
			consider_favour(lock);
			return lock;
		}
		pthread_mutex_unlock(&lock->mutex);
	}
}

static void retire(struct util_locks *locks, struct util_lock *lock)
{
	lock->next_spare = locks->spares;
	locks->spares = lock;
}

int util_guard_init(struct util_guard *guard, struct util_locks *locks, bool locked)
{
	struct util_lock *lock = NULL;

	if (locked) {
		pthread_mutex_lock(&locks->mutex);
		lock = locks->spares;
		if (lock)
			locks->spares = lock->next_spare;
		pthread_mutex_unlock(&locks->mutex);
	}
	if (locked && !lock) {
		lock = aligned_alloc(alignof(struct util_lock), sizeof(*lock));
		if (!lock)
			return util_no_memory(FI_LOG_CORE);
		*lock = (struct util_lock){ .mutex = PTHREAD_MUTEX_INITIALIZER };
	}
	atomic_init(&guard->lock, lock);
	list_init(&guard->group);
	guard->locks = locks;
	return 0;
}

void util_guard_destroy(struct util_guard *guard)
{
	struct util_lock *lock;

	pthread_mutex_lock(&guard->locks->mutex);
	lock = load_relaxed(&guard->lock);
	if (lock && !list_linked(&guard->group))
		retire(guard->locks, lock);
	list_remove(&guard->group);
	pthread_mutex_unlock(&guard->locks->mutex);
}

/* Walks both rings in step, so it takes as long as the smaller one. */
static enum {
	SAME_GROUP,
	A_IS_SMALLER,
	B_IS_SMALLER
} compare(const struct list *a, const struct list *b)
{
	for (const struct list *in_a = a, *in_b = b; in_a != b && in_b != a;) {
		in_a = in_a->next;
		in_b = in_b->next;
		if (in_a == a || in_b == b)
			return in_a == a ? A_IS_SMALLER : B_IS_SMALLER;
	}
	return SAME_GROUP;
}

static void absorb(struct util_guard *keeper, struct util_guard *joiner)
{
	struct util_lock *kept = load_relaxed(&keeper->lock);
	struct util_lock *dropped = load_relaxed(&joiner->lock);
	struct list *keeper_last = keeper->group.prev;
	struct list *at = &joiner->group;

	/* Whoever follows a changed pointer finds the group's state as its last holder left it. */
	if (dropped)
		seize(dropped);
	do {
		store_release(&owner_of(at, struct util_guard, group)->lock, kept);
		at = at->next;
	} while (at != &joiner->group);
	if (dropped) {
		dropped->last_thread = NULL;
		pthread_mutex_unlock(&dropped->mutex);
		retire(keeper->locks, dropped);
	}

	joiner->group.prev->next = &keeper->group;
	keeper->group.prev = joiner->group.prev;
	keeper_last->next = &joiner->group;
	joiner->group.prev = keeper_last;
}

void util_guard_join(struct util_guard *a, struct util_guard *b)
{
	pthread_mutex_lock(&a->locks->mutex);
	const bool a_locked = load_relaxed(&a->lock);
	const bool b_locked = load_relaxed(&b->lock);
	const int order = (int)compare(&a->group, &b->group);

	if (order != SAME_GROUP) {
		if (a_locked == b_locked ? order == B_IS_SMALLER : a_locked)
			absorb(a, b);
		else
			absorb(b, a);
	}
	pthread_mutex_unlock(&a->locks->mutex);
}
