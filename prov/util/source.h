/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The sources that a wait drives. With many of them, those that are idle are parked: they are not
 * polled until their descriptor rings, and their timers seldom run. The caller holds the
 * lock.
 */
#ifndef UTIL_SOURCE_H
#define UTIL_SOURCE_H

#include "base/list.h"
#include "os/clock.h"
#include "os/wake.h"

/* Up to this many are always polled. */
#define UTIL_FEW_SOURCES OS_ALARM_MAX

struct util_source;

struct util_source_ops {
	/* Does bounded work, and says whether there was any. */
	bool (*poll)(struct util_source *source);
	/* Does what is due by the coarse clock, and returns when it has to be called again. */
	uint64_t (*tick)(struct util_source *source, uint64_t now);
	/*
	 * Asks to be woken by the next event: through the alarm, or without one through the
	 * descriptor. Returns when the source has to be polled anyway, or 0 if that is now.
	 */
	uint64_t (*arm)(struct util_source *source, struct os_alarm *alarm);
	/* Whether it is still armed for its descriptor, and waits for nothing else. */
	bool (*is_idle)(const struct util_source *source);
	/* A descriptor that stays the source's, or a negative errno. */
	int (*descriptor)(struct util_source *source);
	/* Whether all who have events for it are able to make that descriptor readable. */
	bool (*can_be_rung)(struct util_source *source);
};

struct util_source {
	const struct util_source_ops *ops;
	struct list watches;
};

/* One source in one set. */
struct util_watch {
	struct list link;
	struct util_source *source;
	bool worked;
	bool parked;
	/* The source's descriptor once the set watches it, or -1. */
	int fd;
	struct util_sources *set;
	struct list member;
};

struct util_sources {
	struct list active;
	struct list parked;
	/* Parked too, and yet to be visited in this round. */
	struct list unvisited;
	size_t count;
	size_t parked_count;
	unsigned int polls_until_look;
	uint64_t next_tick;
	uint64_t last_tick;
	uint64_t next_visit;
	/* Since the last tick, so a long gap does not mean that the program polls seldom. */
	bool slept;
	/* Watches the sources' descriptors, or is -1. */
	int epoll_fd;
	/* Half of the process's descriptors are in use, so the rest are left to the program. */
	bool short_of_descriptors;
	/* Wakes whoever sleeps on the set. */
	void (*notify)(struct util_sources *set);
};

void util_sources_init(struct util_sources *set, void (*notify)(struct util_sources *set));
void util_sources_destroy(const struct util_sources *set);

/* Opens epoll_fd if that has not been done, or gives a negative errno. */
int util_sources_open_descriptor(struct util_sources *set);

/* Has epoll_fd watch the sources while none is parked, and says whether each can wake it. */
bool util_sources_watch_all(struct util_sources *set);

/* Adding a source again changes nothing, and nor does removing one that is not there. */
int util_sources_add(struct util_sources *set, struct util_source *source, bool needs_descriptor);
void util_sources_remove(struct util_sources *set, struct util_source *source);

/* Takes a source out of all its sets, or all sources out of a set. */
void util_source_leave_all(struct util_source *source);
void util_sources_clear(struct util_sources *set);

/* Has all its sets poll it again. */
void util_source_unpark(struct util_source *source);

/* Unparks some sources whose descriptors have rung. False if there may be more. */
bool util_sources_look(struct util_sources *set);

static ALWAYS_INLINE bool util_sources_poll(struct util_sources *set)
{
	bool worked = false;

	if (unlikely(set->parked_count) && (!set->polls_until_look-- || list_empty(&set->active)))
		util_sources_look(set);
	for (struct list *at = set->active.next; at != &set->active; at = at->next) {
		struct util_watch *watch = container_of(at, struct util_watch, link);

		if (watch->source->ops->poll(watch->source))
			worked = watch->worked = true;
	}
	return worked;
}

/* Runs the timers that are due, for a bounded time. */
void util_sources_tick(struct util_sources *set, uint64_t now);

/*
 * Arms the sources for these alarms, one each, or with NULL for the set's descriptor. Returns the
 * time until which they can do without a poll, or 0.
 */
uint64_t util_sources_arm(struct util_sources *set, struct os_alarm *alarms);

#endif
