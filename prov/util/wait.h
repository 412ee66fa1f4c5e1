/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What CQs, counters and EQs have in common: sources that they drive, and ways to wait for them.
 * Unless a call says otherwise, the caller holds the lock.
 */
#ifndef UTIL_WAIT_H
#define UTIL_WAIT_H

#include "os/clock.h"
#include "os/wake.h"
#include "util/container.h"
#include "util/domain.h"
#include "util/source.h"

/* Gives -FI_EAGAIN to go on waiting. Runs with the lock held. */
typedef ssize_t util_wait_check(void *arg);

/* Who asks an object for news. Each hears of a counter's change once. */
enum util_asker { UTIL_WAITER, UTIL_POLLER, UTIL_ASKERS };

struct util_wait;
typedef bool util_news_check(struct util_wait *wait, enum util_asker asker);

/* An object's place in a poll set, under that set's mutex. */
struct util_polled {
	struct list in_set;
	struct list in_wait;
	pthread_mutex_t *mutex;
	struct util_wait *wait;
	struct fid *fid;
};

struct util_wait {
	struct util_lock_group group;
	struct util_sources sources;
	/* Whether news has to be told: to a sleeping leader, an armed descriptor or a wait set. */
	_Atomic bool watched;
	unsigned int idle_polls;
	uint64_t clock_read_at;
	unsigned int unclocked_calls;
	/* Whether our last yield found another thread wanting this core. */
	_Atomic bool crowded;
	/* How many of the last blocking calls in a row have been idle for long. */
	_Atomic uint8_t long_waits;
	/* An eventfd for the next thread that sleeps on descriptors, or -1. */
	_Atomic int spare_bell;

	/* Under this mutex alone, so that any thread can wake the others. */
	pthread_mutex_t watch_mutex;
	/* Blocking calls that got no prompt answer, by rising threshold. The first is the leader.
	 */
	struct list waiters;
	bool descriptor_armed;

	util_news_check *has_news;
	/* The wait set that it belongs to, whose members are a list under the lock. */
	struct util_wait *set;
	struct list members;
	struct list polled;
	/* The provider's, among the waits that drive every endpoint of a domain. */
	struct list in_domain;

	enum fi_wait_obj kind;
	int epoll_fd;
	int event_fd;
	int timer_fd;
};

struct util_wait_set {
	struct fid_wait fid;
	struct util_wait wait;
	struct util_fabric *fabric;
};

#define UTIL_HAS_WAIT(type) \
	static_assert(offsetof(type, wait) == offsetof(struct util_wait_set, wait), "")

/* The wait of a CQ, a counter, an EQ or a wait set, which all have it in one place. Or NULL. */
struct util_wait *util_wait_of(struct fid *fid);

/* These three are called without the lock. The set counts only with FI_WAIT_SET. */
int util_wait_init(struct util_wait *wait, struct util_fabric *fabric, enum fi_wait_obj kind,
		   struct fid_wait *set, util_news_check *has_news);
void util_wait_destroy(struct util_wait *wait);
void util_polled_free(struct util_polled *polled);

static inline int util_wait_add(struct util_wait *wait, struct util_source *source)
{
	struct util_wait *set = wait->set;
	const int err = set ? util_sources_add(&set->sources, source, set->kind == FI_WAIT_FD) : 0;

	return err ? err : util_sources_add(&wait->sources, source, wait->kind == FI_WAIT_FD);
}

/* Calls with results that may skip the clock, if the program is calling all the time. */
#define UTIL_UNCLOCKED_CALLS 7

/* For a call that finds nothing, which may be the last for a long time. True if timers have run. */
static ALWAYS_INLINE bool util_wait_tick(struct util_wait *wait)
{
	const uint64_t now = os_coarse_now();
	const bool due = now >= wait->sources.next_tick;

	wait->unclocked_calls = now == wait->clock_read_at && !due ? UTIL_UNCLOCKED_CALLS : 0;
	wait->clock_read_at = now;
	if (unlikely(due))
		util_sources_tick(&wait->sources, now);
	return due;
}

/* For a call that has a result. */
static ALWAYS_INLINE void util_wait_tick_if_slow(struct util_wait *wait)
{
	if (unlikely(!wait->unclocked_calls--))
		util_wait_tick(wait);
}

/*
 * Idle polls between yields, for a program that polls in a loop. If the peer it waits for shares
 * its core, it would otherwise wait out a time slice.
 */
#define UTIL_IDLE_POLLS_ALONE 2048
#define UTIL_IDLE_POLLS_CROWDED 16

/* Counts a poll, and says whether to call util_wait_yield() after unlocking. */
static ALWAYS_INLINE bool util_wait_is_idling(struct util_wait *wait, bool worked)
{
	if (!worked &&
	    ++wait->idle_polls < (load_relaxed(&wait->crowded) ? UTIL_IDLE_POLLS_CROWDED :
								 UTIL_IDLE_POLLS_ALONE))
		return false;
	wait->idle_polls = 0;
	return !worked;
}

/* Whether the program's last poll found nothing, it has its core to itself, and polls are cheap. */
static ALWAYS_INLINE bool util_wait_is_spun_on(const struct util_wait *wait)
{
	return wait->idle_polls && !load_relaxed(&wait->crowded) &&
	       wait->sources.count <= UTIL_FEW_SOURCES;
}

void util_wait_yield(struct util_wait *wait);

/* For what ends a wait whatever its threshold. It may be called without the lock. */
void util_wait_wake(struct util_wait *wait);

void util_wait_wake_leader(struct util_wait *wait);

/* For news that ends no wait unless it ends that with the lowest threshold. */
static ALWAYS_INLINE void util_wait_notify(struct util_wait *wait)
{
	if (unlikely(load_relaxed(&wait->watched)))
		util_wait_wake_leader(wait);
}

enum util_signals { UTIL_OUTLASTS_SIGNALS, UTIL_ENDS_AT_SIGNAL };

/*
 * These are called without the lock. This one gives what check gave, or -FI_ETIMEDOUT if the time
 * or a signal handler has ended the wait. The thread may be cancelled in it. The threshold is how
 * much the check asks for, if the object's waiters can differ in that.
 */
ssize_t util_wait_for(struct util_wait *wait, util_wait_check *check, void *arg, uint64_t threshold,
		      int timeout_ms, enum util_signals on_signal);

/* fi_trywait(): 0 if the caller may sleep on the descriptor. */
int util_wait_try(struct util_wait *wait);
int util_wait_control(struct fid *fid, int command, void *arg);

int util_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **set);

int util_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set);

#endif
