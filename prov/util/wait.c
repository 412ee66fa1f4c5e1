/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Threads that wait for one object stand in line. Only the first, the leader, drives the sources
 * and hears of news. It asks for the least, so no other can be done before it is. The others sleep
 * until they lead, and an event thus costs the same however many there are.
 */
#include "util/wait.h"

#include "os/process.h"
#include "os/wake.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* A wait spins, then yields, then sleeps. Sleeping and waking cost some tens of microseconds. */
#define PROMPT_TIME (2 * MICROSECOND)
#define SPIN_TIME (15 * MICROSECOND)
#define AWAKE_TIME (100 * MICROSECOND)
/* After so many waits in a row that spinning has not shortened, the next one sleeps at once. */
#define LONG_WAITS_BEFORE_DROWSY 2
#define LONG_WAIT (2 * AWAKE_TIME)
#define POLLS_PER_CLOCK_READ 32
/* A yield that takes longer has let another thread run. */
#define SLOW_YIELD (2 * MICROSECOND)
#define NAP_WITHOUT_DESCRIPTORS (2 * MILLISECOND)
/*
 * A futex is the quickest to wake, but a wait that ends at a signal has to hold signals back on it.
 * So it only dozes there, and then sleeps on descriptors. If it gets none, it stays, in long naps.
 */
#define DOZE_TIME (10 * MILLISECOND)
#define LONGEST_HOLD (50 * MILLISECOND)

/* One blocking call. */
struct waiter {
	struct util_wait *wait;
	util_wait_check *check;
	void *arg;
	uint64_t threshold;
	int timeout_ms;
	bool ends_at_signal;

	bool drowsy;
	bool spinning;
	bool relaxed;
	bool in_line;
	/* These are set when it first reads the clock. */
	uint64_t start;
	uint64_t deadline;
	uint64_t last_work;

	/* The rest are set when it lines up. */
	uint64_t next_look_for_signals;
	struct os_signals signals;
	/* Others use these, under the wait's mutex. */
	struct list link;
	_Atomic bool leads;
	bool asleep;
	/* What wakes it: an eventfd that it has for one sleep, or with -1 a word. */
	int bell;
	_Atomic uint32_t *word;
	_Atomic uint32_t own_word;
};

static struct waiter *waiter_of(struct list *link)
{
	return container_of(link, struct waiter, link);
}

static int open_eventfd(void)
{
	return os_above_stdio(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

static void close_if_open(int fd)
{
	OS_UNCANCELLED;

	if (fd >= 0)
		close(fd);
}

static int watch_descriptor(const struct util_wait *wait, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(wait->epoll_fd, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

static int open_descriptors(struct util_wait *wait)
{
	wait->epoll_fd = os_above_stdio(epoll_create1(EPOLL_CLOEXEC));
	wait->event_fd = open_eventfd();
	wait->timer_fd =
		os_above_stdio(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (wait->epoll_fd < 0 || wait->event_fd < 0 || wait->timer_fd < 0 ||
	    util_sources_open_descriptor(&wait->sources) ||
	    watch_descriptor(wait, wait->sources.epoll_fd) ||
	    watch_descriptor(wait, wait->event_fd) || watch_descriptor(wait, wait->timer_fd)) {
		const int err = errno;

		return util_err(err, FI_LOG_CORE,
				"cannot open descriptors for FI_WAIT_FD (%s): raise ulimit -n",
				util_core.strerror(err));
	}
	/* The first event wakes even a program that polls without fi_trywait(). */
	wait->descriptor_armed = true;
	wait->watched = true;
	return 0;
}

static void notify(struct util_sources *sources)
{
	util_wait_notify(container_of(sources, struct util_wait, sources));
}

static void join(struct util_wait *wait, struct util_wait *set)
{
	struct util_biased_lock *lock;

	util_lock_group_join(&wait->group, &set->group);
	lock = util_lock(&set->group);
	wait->set = set;
	wait->watched = true;
	list_append(&set->members, &wait->members);
	util_unlock(lock);
}

int util_wait_init(struct util_wait *wait, struct util_fabric *fabric, enum fi_wait_obj kind,
		   struct fid_wait *set_fid, util_news_check *has_news)
{
	struct util_wait_set *set =
		kind == FI_WAIT_SET && set_fid && set_fid->fid.fclass == FI_CLASS_WAIT ?
			container_of(set_fid, struct util_wait_set, fid) :
			NULL;
	int err;

	if (kind == FI_WAIT_SET && (!set || set->fabric != fabric))
		return util_err(FI_EINVAL, FI_LOG_CORE,
				"FI_WAIT_SET needs a wait_set of this fabric: see fi_wait_open");

	if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && kind != FI_WAIT_YIELD &&
	    kind != FI_WAIT_FD && !set)
		return util_err(FI_ENOSYS, FI_LOG_CORE,
				"wait object %d is not offered: use FI_WAIT_NONE, FI_WAIT_UNSPEC, "
				"FI_WAIT_YIELD, FI_WAIT_FD or FI_WAIT_SET",
				(int)kind);
	*wait = (struct util_wait){
		.watch_mutex = PTHREAD_MUTEX_INITIALIZER,
		.spare_bell = -1,
		.has_news = has_news,
		.kind = kind == FI_WAIT_UNSPEC ? FI_WAIT_YIELD : kind,
	};
	list_init(&wait->waiters);
	list_init(&wait->members);
	list_init(&wait->polled);
	list_init(&wait->in_domain);
	util_sources_init(&wait->sources, notify);
	err = util_lock_group_init(&wait->group, &fabric->locks);
	if (!err && set)
		join(wait, &set->wait);
	if (err || kind != FI_WAIT_FD)
		return err;
	err = open_descriptors(wait);
	if (err)
		util_wait_destroy(wait);
	return err;
}

void util_polled_free(struct util_polled *polled)
{
	list_cut(&polled->in_set);
	list_cut(&polled->in_wait);
	free(polled);
}

static void leave_sets(struct util_wait *wait)
{
	list_for_each (at, &wait->polled) {
		struct util_polled *polled = container_of(at, struct util_polled, in_wait);
		pthread_mutex_t *mutex = polled->mutex;

		pthread_mutex_lock(mutex);
		util_polled_free(polled);
		pthread_mutex_unlock(mutex);
	}
	if (wait->set) {
		struct util_biased_lock *lock = util_lock(&wait->group);

		list_remove(&wait->members);
		util_unlock(lock);
	}
}

void util_wait_destroy(struct util_wait *wait)
{
	if (wait->kind == FI_WAIT_FD) {
		close_if_open(wait->epoll_fd);
		close_if_open(wait->event_fd);
		close_if_open(wait->timer_fd);
	}
	leave_sets(wait);
	util_lock_group_destroy(&wait->group);
	pthread_mutex_destroy(&wait->watch_mutex);
	close_if_open(wait->spare_bell);
	util_sources_destroy(&wait->sources);
}

static struct waiter *leader_of(const struct util_wait *wait)
{
	return list_empty(&wait->waiters) ? NULL : waiter_of(wait->waiters.next);
}

static void unlock_waiters(struct util_wait *wait)
{
	const struct waiter *leader = leader_of(wait);

	store_relaxed(&wait->watched,
		      (leader && leader->asleep) || wait->descriptor_armed || wait->set);
	pthread_mutex_unlock(&wait->watch_mutex);
}

static void rouse(struct waiter *waiter)
{
	OS_UNCANCELLED;

	if (!waiter->asleep)
		return;
	waiter->asleep = false;
	if (waiter->bell >= 0)
		eventfd_write(waiter->bell, 1);
	else
		os_ring(waiter->word);
}

static void wake(struct util_wait *wait, bool all)
{
	OS_UNCANCELLED;

	for (; wait; wait = wait->set) {
		pthread_mutex_lock(&wait->watch_mutex);
		list_for_each (at, &wait->waiters) {
			rouse(waiter_of(at));
			if (!all)
				break;
		}
		if (wait->descriptor_armed)
			eventfd_write(wait->event_fd, 1);
		wait->descriptor_armed = false;
		unlock_waiters(wait);
	}
}

void util_wait_wake(struct util_wait *wait)
{
	wake(wait, true);
}

void util_wait_wake_leader(struct util_wait *wait)
{
	wake(wait, false);
}

void util_wait_yield(struct util_wait *wait)
{
	const uint64_t before = os_now();

	sched_yield();
	store_relaxed(&wait->crowded, os_now() - before > SLOW_YIELD);
}

/* A leader sleeps on other things than the rest do, so it has to lie down anew. */
static void set_leads(struct waiter *waiter, bool leads)
{
	if (!waiter)
		return;
	waiter->leads = leads;
	rouse(waiter);
}

/* A newcomer passes all its equals but the leader, so threads that are not needed stay asleep. */
static struct list *place_in_line(struct list *waiters, uint64_t threshold)
{
	struct list *at = waiters->next;

	if (list_empty(waiters) || threshold > waiter_of(waiters->prev)->threshold)
		return waiters;
	if (threshold == waiter_of(at)->threshold)
		return at->next;
	while (threshold > waiter_of(at)->threshold)
		at = at->next;
	return at;
}

static void line_up(struct waiter *waiter, uint64_t now)
{
	struct util_wait *wait = waiter->wait;
	struct list *place;

	waiter->signals.held = false;
	if (waiter->ends_at_signal)
		os_signals_hold(&waiter->signals);
	waiter->next_look_for_signals = now + MILLISECOND;
	waiter->in_line = true;
	waiter->asleep = false;
	waiter->bell = -1;
	atomic_init(&waiter->own_word, 0);
	pthread_mutex_lock(&wait->watch_mutex);
	place = place_in_line(&wait->waiters, waiter->threshold);
	atomic_init(&waiter->leads, place == wait->waiters.next);
	if (waiter->leads)
		set_leads(leader_of(wait), false);
	list_append(place, &waiter->link);
	unlock_waiters(wait);
}

static int take_bell(struct util_wait *wait)
{
	const int bell = atomic_exchange(&wait->spare_bell, -1);

	if (bell < 0)
		return open_eventfd();
	os_drain(bell);
	return bell;
}

/* One is kept, since closing it would delay the answer by microseconds. */
static void return_bell(struct waiter *waiter)
{
	if (waiter->bell >= 0)
		close_if_open(atomic_exchange(&waiter->wait->spare_bell, waiter->bell));
	waiter->bell = -1;
}

static void leave_line(void *arg)
{
	struct waiter *waiter = arg;
	struct util_wait *wait = waiter->wait;

	if (!waiter->in_line)
		return;
	pthread_mutex_lock(&wait->watch_mutex);
	list_cut(&waiter->link);
	if (waiter->leads)
		set_leads(leader_of(wait), true);
	unlock_waiters(wait);
	return_bell(waiter);
	os_signals_release(&waiter->signals);
}

static void set_asleep(struct waiter *waiter, bool asleep)
{
	pthread_mutex_lock(&waiter->wait->watch_mutex);
	waiter->asleep = asleep;
	unlock_waiters(waiter->wait);
}

static bool is_interrupted(struct waiter *waiter, uint64_t now)
{
	if (now < waiter->next_look_for_signals)
		return false;
	waiter->next_look_for_signals = now + MILLISECOND;
	return os_signals_came(&waiter->signals);
}

/* One sleep: on the waiter's bell and this descriptor if it has a bell, and else on the alarms. */
struct sleep {
	uint64_t until;
	int sources_fd;
	size_t alarm_count;
	struct os_alarm alarms[OS_ALARM_MAX];
};

/* A sleep that takes descriptors only for the sake of signals can do without. */
static int take_bell_if_affordable(struct util_wait *wait, bool leads)
{
	const int bell = take_bell(wait);

	if (bell >= 0 && os_can_spare(bell) && (!leads || util_sources_watch_all(&wait->sources)))
		return bell;
	close_if_open(bell);
	return -1;
}

static void prepare_sleep(struct waiter *waiter, bool leads, uint64_t now, struct sleep *sleep)
{
	struct util_sources *sources = &waiter->wait->sources;
	const uint64_t end_of_doze = waiter->last_work + DOZE_TIME;
	const bool too_many_for_futexes = leads && sources->count > UTIL_FEW_SOURCES;
	uint64_t due = NEVER;

	if (too_many_for_futexes)
		waiter->bell = take_bell(waiter->wait);
	else if (waiter->ends_at_signal && now >= end_of_doze)
		waiter->bell = take_bell_if_affordable(waiter->wait, leads);

	sleep->sources_fd = -1;
	sleep->alarm_count = 1;
	sleep->alarms[0] = (struct os_alarm){ &waiter->own_word, waiter->own_word };
	if (too_many_for_futexes || (leads && waiter->bell >= 0)) {
		due = util_sources_arm(sources, NULL);
		sleep->sources_fd = sources->epoll_fd;
	} else if (leads && sources->count) {
		due = util_sources_arm(sources, sleep->alarms);
		sleep->alarm_count = sources->count;
	}
	waiter->word = sleep->alarms[0].word;

	if (waiter->bell < 0 && too_many_for_futexes)
		due = min_u64(due, now + NAP_WITHOUT_DESCRIPTORS);
	else if (waiter->bell < 0 && waiter->ends_at_signal)
		due = min_u64(due, now < end_of_doze ? end_of_doze : now + LONGEST_HOLD);
	sleep->until = min_u64(due, waiter->deadline);
}

/* True if a signal handler has ended the wait. */
static bool sleep_cancellably(const struct waiter *waiter, const struct sleep *sleep)
{
	const int fds[] = { waiter->bell, sleep->sources_fd };
	int type;

	if (waiter->bell >= 0)
		return os_sleep_on_descriptors(fds, sleep->until, &waiter->signals);
	/* NOLINTNEXTLINE(cert-pos47-c): libc has no futex call that can be cancelled. */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
	os_sleep(sleep->alarms, sleep->alarm_count, sleep->until);
	pthread_setcanceltype(type, NULL);
	return false;
}

/* Sleeps once, unless the sources or the check object. */
static NOINLINE ssize_t block(struct waiter *waiter, uint64_t now)
{
	struct util_biased_lock *lock = util_lock(&waiter->wait->group);
	const bool leads = waiter->leads;
	struct sleep sleep;
	ssize_t result;

	prepare_sleep(waiter, leads, now, &sleep);
	/* What happens from here on rouses it. What has happened before, it looks at next. */
	set_asleep(waiter, true);
	result = waiter->check(waiter->arg);
	util_unlock(lock);
	if (result == -FI_EAGAIN && sleep.until && leads == waiter->leads &&
	    sleep_cancellably(waiter, &sleep))
		result = -FI_ETIMEDOUT;
	set_asleep(waiter, false);
	return_bell(waiter);
	/* What has ended the last leader's wait is likely to go on. */
	if (!leads && waiter->leads)
		waiter->last_work = os_now();
	return result;
}

/* Reads the clock, and spins on, yields or sleeps by it. Gives -FI_EAGAIN to go on waiting. */
static NOINLINE ssize_t pass_time(struct waiter *waiter, bool worked)
{
	const uint64_t now = os_now();

	pthread_testcancel();
	if (!waiter->start) {
		waiter->start = waiter->last_work = now;
		waiter->deadline = waiter->timeout_ms < 0 ?
					   NEVER :
					   now + (uint64_t)waiter->timeout_ms * MILLISECOND;
	}
	if (now >= waiter->deadline)
		return -FI_ETIMEDOUT;
	if (worked)
		waiter->last_work = now;
	waiter->drowsy &= !worked;

	const uint64_t idle_time = now - waiter->last_work;

	waiter->relaxed = idle_time > PROMPT_TIME;
	waiter->spinning =
		idle_time < SPIN_TIME && !waiter->drowsy && !load_relaxed(&waiter->wait->crowded);
	if (waiter->spinning && now - waiter->start < SPIN_TIME)
		return -FI_EAGAIN;
	if (!waiter->in_line)
		line_up(waiter, now);
	if (is_interrupted(waiter, now))
		return -FI_ETIMEDOUT;
	if (!waiter->leads || waiter->drowsy || idle_time >= AWAKE_TIME)
		return block(waiter, now);
	if (!waiter->spinning && !worked)
		util_wait_yield(waiter->wait);
	return -FI_EAGAIN;
}

static NOINLINE ssize_t pass_time_cancellably(struct waiter *waiter, bool worked)
{
	ssize_t result;

	pthread_cleanup_push(leave_line, waiter);
	result = pass_time(waiter, worked);
	pthread_cleanup_pop(false);
	return result;
}

static ssize_t keep_waiting(struct util_wait *wait, struct waiter *waiter)
{
	bool worked = false;

	for (unsigned int polls = 1;; polls++) {
		struct util_biased_lock *lock = util_lock(&wait->group);
		/* Polls that find work may be long, and a signal must not wait for many. */
		const bool reads_clock = !waiter->spinning || polls % POLLS_PER_CLOCK_READ == 0 ||
					 (worked && waiter->ends_at_signal);
		ssize_t result;

		if (reads_clock)
			util_wait_tick(wait);
		worked |= util_sources_poll(&wait->sources);
		result = waiter->check(waiter->arg);
		if (result != -FI_EAGAIN)
			util_wait_tick_if_slow(wait);
		util_unlock(lock);
		if (result != -FI_EAGAIN)
			return result;
		/* An answer that is not prompt can wait while the core's other thread runs. */
		if (waiter->relaxed && !worked)
			cpu_relax();
		if (!reads_clock)
			continue;
		result = pass_time_cancellably(waiter, worked);
		if (result != -FI_EAGAIN)
			return result;
		worked = false;
	}
}

static void note_length(const struct waiter *waiter)
{
	_Atomic uint8_t *long_waits = &waiter->wait->long_waits;

	if (!waiter->in_line || os_now() - waiter->last_work < LONG_WAIT)
		store_relaxed(long_waits, 0);
	else
		store_relaxed(long_waits, (uint8_t)min_u64(load_relaxed(long_waits) + 1U,
							   LONG_WAITS_BEFORE_DROWSY));
}

ssize_t util_wait_for(struct util_wait *wait, util_wait_check *check, void *arg, uint64_t threshold,
		      int timeout_ms, enum util_signals on_signal)
{
	struct waiter waiter;
	ssize_t result;

	/* To clear all of it would take as long as a prompt call does. */
	waiter.wait = wait;
	waiter.check = check;
	waiter.arg = arg;
	waiter.threshold = threshold;
	waiter.timeout_ms = timeout_ms;
	waiter.ends_at_signal = on_signal == UTIL_ENDS_AT_SIGNAL;
	waiter.drowsy = load_relaxed(&wait->long_waits) >= LONG_WAITS_BEFORE_DROWSY;
	waiter.spinning = timeout_ms && !waiter.drowsy && !load_relaxed(&wait->crowded);
	waiter.relaxed = false;
	waiter.in_line = false;
	waiter.start = 0;
	result = keep_waiting(wait, &waiter);
	leave_line(&waiter);
	if (timeout_ms && (waiter.start || !waiter.drowsy))
		note_length(&waiter);
	return result;
}

int util_wait_try(struct util_wait *wait)
{
	struct itimerspec timer = { 0 };
	struct util_biased_lock *lock;
	uint64_t until;

	wait = wait->set ? wait->set : wait;
	if (wait->kind != FI_WAIT_FD)
		return util_err(FI_EINVAL, FI_LOG_CORE,
				"fi_trywait needs an object opened with FI_WAIT_FD");
	lock = util_lock(&wait->group);
	until = util_sources_arm(&wait->sources, NULL);
	pthread_mutex_lock(&wait->watch_mutex);
	os_drain(wait->event_fd);
	wait->descriptor_armed = true;
	wait->watched = true;
	pthread_mutex_unlock(&wait->watch_mutex);
	if (wait->has_news(wait, UTIL_WAITER))
		until = 0;
	if (until) {
		if (until != NEVER)
			timer.it_value = os_timespec(until);
		timerfd_settime(wait->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
	}
	util_unlock(lock);
	return until ? 0 : -FI_EAGAIN;
}

struct util_wait *util_wait_of(struct fid *fid)
{
	const size_t fclass = fid ? fid->fclass : FI_CLASS_UNSPEC;

	if (fclass != FI_CLASS_CQ && fclass != FI_CLASS_CNTR && fclass != FI_CLASS_EQ &&
	    fclass != FI_CLASS_WAIT)
		return NULL;
	return &container_of(fid, struct util_wait_set, fid.fid)->wait;
}

int util_wait_control(struct fid *fid, int command, void *arg)
{
	struct util_wait *wait = util_wait_of(fid);

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return (int)util_not_offered();
	if (!arg)
		return util_err(FI_EINVAL, FI_LOG_CORE, "fi_control needs a place for its answer");
	wait = wait->set ? wait->set : wait;
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)arg = wait->kind;
	else if (wait->kind == FI_WAIT_FD)
		*(int *)arg = wait->epoll_fd;
	else
		return util_err(FI_ENODATA, FI_LOG_CORE,
				"there is no descriptor: open the object with FI_WAIT_FD");
	return 0;
}
