/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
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
#define POLLS_PER_CLOCK_READ 32
/* A yield that takes longer has let another thread run. */
#define SLOW_YIELD (2 * MICROSECOND)
#define NAP_WITHOUT_DESCRIPTORS (2 * MILLISECOND)

struct sleeper {
	struct util_wait *wait;
	struct list link;
	/* NULL if it sleeps on descriptors. */
	_Atomic uint32_t *word;
};

static int watch_descriptor(const struct util_wait *wait, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(wait->epoll_fd, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

static int open_descriptors(struct util_wait *wait)
{
	wait->epoll_fd = os_above_stdio(epoll_create1(EPOLL_CLOEXEC));
	wait->event_fd = os_above_stdio(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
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
	wait->watchers = 1;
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
	wait->watchers = 1;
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
		.wake_fd = -1,
		.has_news = has_news,
		.kind = kind == FI_WAIT_UNSPEC ? FI_WAIT_YIELD : kind,
	};
	list_init(&wait->sleepers);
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
	OS_UNCANCELLED;
	const int fds[] = { wait->epoll_fd, wait->event_fd, wait->timer_fd };

	for (size_t i = 0; wait->kind == FI_WAIT_FD && i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	leave_sets(wait);
	util_lock_group_destroy(&wait->group);
	pthread_mutex_destroy(&wait->watch_mutex);
	if (wait->wake_fd >= 0)
		close(wait->wake_fd);
	util_sources_destroy(&wait->sources);
}

static void wake_own(struct util_wait *wait)
{
	OS_UNCANCELLED;

	pthread_mutex_lock(&wait->watch_mutex);
	list_for_each (at, &wait->sleepers) {
		_Atomic uint32_t *word = container_of(at, struct sleeper, link)->word;

		if (word)
			os_ring(word);
		else
			wait->wake_fd_rung = !eventfd_write(wait->wake_fd, 1);
		list_remove(at);
	}
	if (wait->descriptor_armed)
		eventfd_write(wait->event_fd, 1);
	wait->descriptor_armed = false;
	store_relaxed(&wait->watchers, !!wait->set);
	pthread_mutex_unlock(&wait->watch_mutex);
}

void util_wait_wake(struct util_wait *wait)
{
	wake_own(wait);
	if (wait->set)
		wake_own(wait->set);
}

void util_wait_yield(struct util_wait *wait)
{
	const uint64_t before = os_now();

	sched_yield();
	store_relaxed(&wait->crowded, os_now() - before > SLOW_YIELD);
}

static void set_asleep(struct util_wait *wait, struct sleeper *sleeper, bool asleep)
{
	pthread_mutex_lock(&wait->watch_mutex);
	if (asleep && !wait->on_descriptors && wait->wake_fd_rung) {
		os_drain(wait->wake_fd);
		wait->wake_fd_rung = false;
	}
	if (!sleeper->word)
		wait->on_descriptors += asleep ? 1 : -1U;
	if (asleep) {
		list_append(&wait->sleepers, &sleeper->link);
		wait->watchers++;
	} else if (list_linked(&sleeper->link)) {
		list_remove(&sleeper->link);
		wait->watchers--;
	}
	pthread_mutex_unlock(&wait->watch_mutex);
}

/* One blocking call. */
struct waiter {
	util_wait_check *check;
	void *arg;
	uint64_t deadline;
	bool ends_at_signal;
	uint64_t next_look_for_signals;
	struct os_signals signals;
};

static bool is_interrupted(struct waiter *waiter, uint64_t now)
{
	if (!waiter->ends_at_signal)
		return false;
	if (!waiter->signals.held) {
		os_signals_hold(&waiter->signals);
	} else if (now < waiter->next_look_for_signals) {
		return false;
	} else if (os_signals_came(&waiter->signals)) {
		return true;
	}
	waiter->next_look_for_signals = now + MILLISECOND;
	return false;
}

static void get_up(void *arg)
{
	struct sleeper *sleeper = arg;

	set_asleep(sleeper->wait, sleeper, false);
}

/* Without alarms, it sleeps on descriptors. */
static NOINLINE int sleep_cancellably(const struct util_wait *wait, const struct os_alarm *alarms,
				      size_t count, uint64_t until)
{
	const int fds[] = { wait->sources.epoll_fd, wait->wake_fd };
	int type;
	int err;

	if (!count)
		return os_sleep_on_descriptors(fds, until);
	/* NOLINTNEXTLINE(cert-pos47-c): libc has no futex call that can be cancelled. */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
	err = os_sleep(alarms, count, until);
	pthread_setcanceltype(type, NULL);
	return err;
}

/* -EINTR: a signal handler has ended the wait. */
static int sleep_until(struct sleeper *sleeper, struct waiter *waiter,
		       const struct os_alarm *alarms, size_t count, uint64_t until)
{
	int err;

	if (os_signals_came(&waiter->signals))
		return -EINTR;
	os_signals_release(&waiter->signals);
	pthread_cleanup_push(get_up, sleeper);
	err = sleep_cancellably(sleeper->wait, alarms, count, until);
	pthread_cleanup_pop(false);
	if (err)
		return waiter->ends_at_signal ? -EINTR : 0;
	return is_interrupted(waiter, 0) ? -EINTR : 0;
}

/* Sleeps once, unless the sources or the check object. */
static NOINLINE ssize_t block(struct util_wait *wait, struct waiter *waiter)
{
	struct util_biased_lock *lock = util_lock(&wait->group);
	const bool many = wait->sources.count > UTIL_FEW_SOURCES;
	size_t count = max_u64(wait->sources.count, 1);
	struct os_alarm alarms[OS_ALARM_MAX];
	struct sleeper sleeper = { wait };
	uint64_t until;
	ssize_t result;

	alarms[0] = (struct os_alarm){ &wait->own_word, wait->own_word };
	until = util_sources_arm(&wait->sources, many ? NULL : alarms);
	if (many && wait->wake_fd < 0)
		wait->wake_fd = os_above_stdio(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (many)
		count = wait->wake_fd < 0;
	if (many && count)
		until = min_u64(until, os_now() + NAP_WITHOUT_DESCRIPTORS);
	sleeper.word = count ? alarms[0].word : NULL;
	set_asleep(wait, &sleeper, true);
	result = waiter->check(waiter->arg);
	util_unlock(lock);

	if (result == -FI_EAGAIN && until &&
	    sleep_until(&sleeper, waiter, alarms, count, min_u64(until, waiter->deadline)))
		result = -FI_ETIMEDOUT;
	get_up(&sleeper);
	return result;
}

static ssize_t keep_waiting(struct util_wait *wait, struct waiter *waiter, int timeout_ms)
{
	uint64_t start = 0;
	uint64_t last_work = 0;
	bool worked = true;
	bool relaxed = false;
	bool spinning = timeout_ms && !load_relaxed(&wait->crowded);

	for (unsigned int polls = 0;; polls++) {
		struct util_biased_lock *lock = util_lock(&wait->group);
		ssize_t result;
		uint64_t now;

		if (!spinning || polls % POLLS_PER_CLOCK_READ == POLLS_PER_CLOCK_READ - 1)
			util_wait_tick(wait);
		worked |= util_sources_poll(&wait->sources);
		result = waiter->check(waiter->arg);
		if (result != -FI_EAGAIN)
			util_wait_tick_if_slow(wait);
		util_unlock(lock);
		if (result != -FI_EAGAIN)
			return result;
		/* An answer that is not prompt can wait while the core's other thread runs. */
		if (relaxed && !worked)
			cpu_relax();
		if (spinning && (polls + 1) % POLLS_PER_CLOCK_READ)
			continue;

		pthread_testcancel();
		now = os_now();
		if (!start) {
			start = now;
			waiter->deadline =
				timeout_ms < 0 ? NEVER : now + (uint64_t)timeout_ms * MILLISECOND;
		}
		if (worked)
			last_work = now;
		relaxed = now - last_work > PROMPT_TIME;
		spinning = now - last_work < SPIN_TIME && !load_relaxed(&wait->crowded);
		if (now >= waiter->deadline ||
		    ((!spinning || now - start >= SPIN_TIME) && is_interrupted(waiter, now)))
			return -FI_ETIMEDOUT;
		if (now - last_work >= AWAKE_TIME)
			result = block(wait, waiter);
		else if (!spinning && !worked)
			util_wait_yield(wait);
		if (result != -FI_EAGAIN)
			return result;
		worked = false;
	}
}

ssize_t util_wait_for(struct util_wait *wait, util_wait_check *check, void *arg, int timeout_ms,
		      enum util_signals on_signal)
{
	struct waiter waiter;
	ssize_t result;

	waiter.check = check;
	waiter.arg = arg;
	waiter.ends_at_signal = on_signal == UTIL_ENDS_AT_SIGNAL;
	waiter.signals.held = false;
	result = keep_waiting(wait, &waiter, timeout_ms);
	os_signals_release(&waiter.signals);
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
	wait->watchers += !wait->descriptor_armed;
	wait->descriptor_armed = true;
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
