/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/lock.h"

#include "os/clock.h"
#include "os/cpu.h"
#include "util/core.h"

#include <stdlib.h>

/* Revoking a bias costs about as much as this many biased acquisitions save. */
#define STREAK_FOR_BIAS 1024
/* An owner that is running leaves within this time, as a rule. */
#define OWNERS_STAY (20 * MICROSECOND)

/* NULL unless the program runs under ThreadSanitizer. */
extern void thread_sanitizer_hook(void *address) __asm__("__tsan_acquire") __attribute__((weak));

void util_locks_init(struct util_locks *locks, const uint64_t *fork_guard)
{
	*locks = (struct util_locks){ PTHREAD_MUTEX_INITIALIZER, .fork_guard = fork_guard };
}

void util_locks_destroy(struct util_locks *locks)
{
	while (locks->spares) {
		struct util_biased_lock *lock = locks->spares;

		locks->spares = lock->next_spare;
		pthread_mutex_destroy(&lock->mutex);
		free(lock);
	}
	pthread_mutex_destroy(&locks->mutex);
}

static void revoke_bias(struct util_biased_lock *lock)
{
	void *biased_to = load_relaxed(&lock->biased_to);

	if (!biased_to)
		return;
	store_relaxed(&lock->biased_to, NULL);
	if (biased_to == thread_id())
		return;
	os_heavy_thread_fence();
	/* Under SCHED_FIFO, only a sleep gives the core to an owner of lower priority. */
	for (const uint64_t end = os_now() + OWNERS_STAY; load_acquire(&lock->owner_inside);)
		if (os_now() > end)
			os_nap(OWNERS_STAY);
}

/* ThreadSanitizer sees our mutexes and copies, but not our atomics unless we are built with it. */
static bool bias_is_visible(void)
{
#ifdef __SANITIZE_THREAD__
	return true;
#else
	return !thread_sanitizer_hook;
#endif
}

static void consider_bias(struct util_biased_lock *lock)
{
	void *self = thread_id();

	lock->streak = lock->last_thread == self ? lock->streak + 1 : 0;
	lock->last_thread = self;
	if (lock->streak != STREAK_FOR_BIAS)
		return;
	if (!lock->bias_owner && bias_is_visible() && !os_thread_fence_enrol())
		lock->bias_owner = self;
	if (lock->bias_owner == self)
		store_relaxed(&lock->biased_to, self);
}

static void seize(struct util_biased_lock *lock)
{
	pthread_mutex_lock(&lock->mutex);
	revoke_bias(lock);
}

struct util_biased_lock *util_lock_slow(struct util_lock_group *group)
{
	for (;;) {
		struct util_biased_lock *lock = load_acquire(&group->lock);

		/* A child is about to be refused, and lacks the thread that may have held it. */
		if (unlikely(!*group->locks->fork_guard))
			*lock = (struct util_biased_lock){ .mutex = PTHREAD_MUTEX_INITIALIZER };
		seize(lock);
		if (lock == load_relaxed(&group->lock)) {
			lock->by_mutex = true;
			consider_bias(lock);
			return lock;
		}
		pthread_mutex_unlock(&lock->mutex);
	}
}

struct util_biased_lock *util_lock_as_guest(struct util_lock_group *group)
{
	struct util_biased_lock *lock = util_lock_slow(group);

	lock->streak = 0;
	return lock;
}

static void retire(struct util_locks *locks, struct util_biased_lock *lock)
{
	lock->next_spare = locks->spares;
	locks->spares = lock;
}

int util_lock_group_init(struct util_lock_group *group, struct util_locks *locks)
{
	struct util_biased_lock *lock;

	pthread_mutex_lock(&locks->mutex);
	lock = locks->spares;
	if (lock)
		locks->spares = lock->next_spare;
	pthread_mutex_unlock(&locks->mutex);
	if (!lock) {
		lock = aligned_alloc(alignof(struct util_biased_lock), sizeof(*lock));
		if (!lock)
			return util_no_memory(FI_LOG_CORE);
		*lock = (struct util_biased_lock){ .mutex = PTHREAD_MUTEX_INITIALIZER };
	}
	atomic_init(&group->lock, lock);
	list_init(&group->ring);
	group->locks = locks;
	return 0;
}

void util_lock_group_destroy(struct util_lock_group *group)
{
	pthread_mutex_lock(&group->locks->mutex);
	if (!list_linked(&group->ring))
		retire(group->locks, load_relaxed(&group->lock));
	list_remove(&group->ring);
	pthread_mutex_unlock(&group->locks->mutex);
}

/* Walks both rings in step, so it takes as long as the smaller one. */
static bool is_smaller(const struct list *a, const struct list *b)
{
	const struct list *in_a = a->next;

	for (const struct list *in_b = b->next; in_a != a && in_b != b; in_b = in_b->next)
		in_a = in_a->next;
	return in_a == a;
}

static void merge(struct util_lock_group *keeper, struct util_lock_group *joiner)
{
	struct util_biased_lock *kept = load_relaxed(&keeper->lock);
	struct util_biased_lock *dropped = load_relaxed(&joiner->lock);
	struct list *keeper_last = keeper->ring.prev;
	struct list *at = &joiner->ring;

	/* Whoever follows a changed pointer finds the group's state as its last holder left it. */
	seize(dropped);
	do {
		store_release(&container_of(at, struct util_lock_group, ring)->lock, kept);
		at = at->next;
	} while (at != &joiner->ring);
	dropped->last_thread = NULL;
	pthread_mutex_unlock(&dropped->mutex);
	retire(keeper->locks, dropped);

	joiner->ring.prev->next = &keeper->ring;
	keeper->ring.prev = joiner->ring.prev;
	keeper_last->next = &joiner->ring;
	joiner->ring.prev = keeper_last;
}

void util_lock_group_join(struct util_lock_group *a, struct util_lock_group *b)
{
	pthread_mutex_lock(&a->locks->mutex);
	if (load_relaxed(&a->lock) != load_relaxed(&b->lock)) {
		if (is_smaller(&a->ring, &b->ring))
			merge(b, a);
		else
			merge(a, b);
	}
	pthread_mutex_unlock(&a->locks->mutex);
}
