/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/source.h"

#include "os/process.h"
#include "util/core.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

/* While some sources are active, a look at the parked costs as much as many polls. */
#define POLLS_PER_LOOK 64
#define EVENTS_PER_LOOK 8
#define VISIT_PERIOD (1250 * MILLISECOND)
#define TIME_PER_TICK (200 * MICROSECOND)
/* A program that polls this seldom would be slow to get round, so a late round is finished. */
#define SELDOM (16 * MILLISECOND)
#define LATE (300 * MILLISECOND)
/* How often sources are polled that can wake nobody. */
#define UNWATCHED_PERIOD (2 * MILLISECOND)

static struct util_watch *watch_of(struct list *link)
{
	return container_of(link, struct util_watch, link);
}

void util_sources_init(struct util_sources *set, void (*notify)(struct util_sources *set))
{
	*set = (struct util_sources){ .epoll_fd = -1, .notify = notify };
	list_init(&set->active);
	list_init(&set->parked);
	list_init(&set->unvisited);
}

void util_sources_destroy(const struct util_sources *set)
{
	OS_UNCANCELLED;

	ASSERT(!set->count);
	if (set->epoll_fd >= 0)
		close(set->epoll_fd);
}

int util_sources_open_descriptor(struct util_sources *set)
{
	if (set->epoll_fd < 0)
		set->epoll_fd = os_above_stdio(epoll_create1(EPOLL_CLOEXEC));
	return set->epoll_fd < 0 ? -errno : 0;
}

static int watch_descriptor(struct util_watch *watch)
{
	struct epoll_event event = { EPOLLIN, { watch } };
	const int err = util_sources_open_descriptor(watch->set);
	const int fd = err ? err : watch->source->ops->descriptor(watch->source);

	if (fd < 0 || epoll_ctl(watch->set->epoll_fd, EPOLL_CTL_ADD, fd, &event))
		return fd < 0 ? fd : -errno;
	watch->fd = fd;
	return 0;
}

/* A source without a descriptor is never parked, which costs only time. */
static void watch_if_affordable(struct util_watch *watch)
{
	if (watch->fd < 0 && !watch->set->short_of_descriptors)
		watch->set->short_of_descriptors =
			watch_descriptor(watch) || !os_can_spare(watch->fd);
}

static bool can_be_rung(const struct util_watch *watch)
{
	return watch->fd >= 0 && watch->source->ops->can_be_rung(watch->source);
}

bool util_sources_watch_all(struct util_sources *set)
{
	bool all = true;

	set->short_of_descriptors = false;
	list_for_each (at, &set->active) {
		watch_if_affordable(watch_of(at));
		all = all && can_be_rung(watch_of(at));
	}
	return all;
}

static struct util_watch *find_watch(const struct util_sources *set, struct util_source *source)
{
	list_for_each (at, &source->watches)
		if (container_of(at, struct util_watch, member)->set == set)
			return container_of(at, struct util_watch, member);
	return NULL;
}

int util_sources_add(struct util_sources *set, struct util_source *source, bool needs_descriptor)
{
	struct util_watch *watch;
	int err;

	if (find_watch(set, source))
		return 0;
	watch = malloc(sizeof(*watch));
	if (!watch)
		return util_no_memory(FI_LOG_CORE);
	*watch = (struct util_watch){ .source = source, .worked = true, .fd = -1, .set = set };
	err = needs_descriptor ? watch_descriptor(watch) : 0;
	if (err) {
		free(watch);
		return util_err(-err, FI_LOG_CORE,
				"cannot watch an endpoint for FI_WAIT_FD (%s): check ulimit -n and "
				"FI_SHM_DIR",
				util_core.strerror(-err));
	}
	list_append(&set->active, &watch->link);
	list_append(&source->watches, &watch->member);
	if (++set->count == UTIL_FEW_SOURCES + 1)
		util_sources_watch_all(set);
	else if (set->count > UTIL_FEW_SOURCES)
		watch_if_affordable(watch);
	set->next_tick = 0;
	/* Those who wait have not armed it. */
	set->notify(set);
	return 0;
}

static void unpark(struct util_watch *watch)
{
	struct util_sources *set = watch->set;

	if (!watch->parked)
		return;
	watch->parked = false;
	watch->worked = true;
	set->parked_count--;
	set->next_tick = min_u64(set->next_tick, set->last_tick + UNWATCHED_PERIOD);
	list_move(&set->active, &watch->link);
}

static void unpark_all(struct util_sources *set)
{
	list_splice(&set->parked, &set->unvisited);
	list_for_each (at, &set->parked)
		unpark(watch_of(at));
}

static void remove_watch(struct util_watch *watch)
{
	struct util_sources *set = watch->set;

	if (watch->fd >= 0)
		epoll_ctl(set->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	set->parked_count -= watch->parked;
	list_cut(&watch->link);
	list_cut(&watch->member);
	free(watch);
	if (--set->count == UTIL_FEW_SOURCES)
		unpark_all(set);
	/* Somebody may sleep on its alarm. */
	set->notify(set);
}

void util_sources_remove(struct util_sources *set, struct util_source *source)
{
	struct util_watch *watch = find_watch(set, source);

	if (watch)
		remove_watch(watch);
}

void util_source_leave_all(struct util_source *source)
{
	list_for_each (at, &source->watches)
		remove_watch(container_of(at, struct util_watch, member));
}

void util_sources_clear(struct util_sources *set)
{
	unpark_all(set);
	list_for_each (at, &set->active)
		remove_watch(watch_of(at));
}

void util_source_unpark(struct util_source *source)
{
	list_for_each (at, &source->watches)
		unpark(container_of(at, struct util_watch, member));
}

NOINLINE bool util_sources_look(struct util_sources *set)
{
	OS_UNCANCELLED;
	struct epoll_event events[EVENTS_PER_LOOK];
	const int count = epoll_wait(set->epoll_fd, events, EVENTS_PER_LOOK, 0);

	set->polls_until_look = POLLS_PER_LOOK;
	for (int i = 0; i < count; i++) {
		const struct util_watch *rung = events[i].data.ptr;

		os_drain(rung->fd);
		util_source_unpark(rung->source);
		/* Others who watch that descriptor will not see what we have taken out of it. */
		list_for_each (at, &rung->source->watches) {
			struct util_sources *other =
				container_of(at, struct util_watch, member)->set;

			other->notify(other);
		}
	}
	return count < EVENTS_PER_LOOK;
}

/* Follows the arming of its source. */
static bool park_if_idle(struct util_watch *watch)
{
	if (watch->set->count <= UTIL_FEW_SOURCES || watch->fd < 0 ||
	    !watch->source->ops->is_idle(watch->source))
		return false;
	watch->parked = true;
	watch->set->parked_count++;
	watch->set->next_tick = min_u64(watch->set->next_tick, watch->set->next_visit);
	list_move(&watch->set->parked, &watch->link);
	return true;
}

static void tick_active(struct util_sources *set, uint64_t now, uint64_t end)
{
	const bool parks = set->count > UTIL_FEW_SOURCES && now != set->last_tick;

	for (size_t left = set->count - set->parked_count; left; left--) {
		struct util_watch *watch = watch_of(set->active.next);
		struct util_source *source = watch->source;
		const uint64_t due = source->ops->tick(source, now);

		list_move(&set->active, &watch->link);
		if (!parks || watch->worked || watch->fd < 0 || !source->ops->arm(source, NULL) ||
		    !park_if_idle(watch))
			set->next_tick = min_u64(set->next_tick, due);
		watch->worked &= !parks;
		if (left > 1 && os_now() > end) {
			set->next_tick = min_u64(set->next_tick, now + 1);
			return;
		}
	}
}

static void visit_parked(struct util_sources *set, uint64_t now, uint64_t end)
{
	/* Rounds start at the same times in all sets, which then share their wake-ups. */
	if (now >= set->next_visit && list_empty(&set->unvisited)) {
		list_splice(&set->unvisited, &set->parked);
		set->next_visit = now - now % VISIT_PERIOD + VISIT_PERIOD;
	}
	if (now - set->last_tick > SELDOM &&
	    max_u64(now + VISIT_PERIOD - set->next_visit, now - set->last_tick) > LATE &&
	    !set->slept)
		end = NEVER;
	while (!list_empty(&set->unvisited)) {
		struct util_watch *watch = watch_of(set->unvisited.next);

		list_move(&set->parked, &watch->link);
		watch->source->ops->tick(watch->source, now);
		if (!watch->source->ops->is_idle(watch->source))
			unpark(watch);
		if (os_now() > end)
			break;
	}
	set->next_tick =
		min_u64(set->next_tick, list_empty(&set->unvisited) ? set->next_visit : now);
}

void util_sources_tick(struct util_sources *set, uint64_t now)
{
	const uint64_t end = set->count > 1 ? os_now() + TIME_PER_TICK : NEVER;

	set->next_tick = NEVER;
	if (set->parked_count)
		util_sources_look(set);
	tick_active(set, now, end);
	if (set->parked_count)
		visit_parked(set, now, end);
	set->last_tick = now;
	set->slept = false;
}

uint64_t util_sources_arm(struct util_sources *set, struct os_alarm *alarms)
{
	const uint64_t now = os_coarse_now();
	uint64_t until = NEVER;

	if (now >= set->next_tick)
		util_sources_tick(set, now);
	if (!alarms && !util_sources_look(set))
		return 0;
	list_for_each (at, &set->active) {
		struct util_watch *watch = watch_of(at);
		const uint64_t due = watch->source->ops->arm(watch->source, alarms);

		if (!due)
			return 0;
		if (alarms)
			alarms++;
		else if (watch->fd < 0)
			until = min_u64(until, os_now() + UNWATCHED_PERIOD);
		if (!park_if_idle(watch))
			until = min_u64(until, due);
	}
	if (!list_empty(&set->unvisited))
		return 0;
	set->slept = true;
	set->polls_until_look = 0;
	/* The coarse clock must have got there too. */
	return set->parked_count ? min_u64(until, max_u64(set->next_visit, now) + SELDOM) : until;
}
