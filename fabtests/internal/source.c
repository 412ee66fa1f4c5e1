/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Parking the idle sources of a wait. */
#include "util/source.h"

#include "test.h"
#include "util/core.h"

#include <sys/eventfd.h>

#define SOURCES 500

static struct fake {
	struct util_source source;
	int fd;
	bool has_work;
} fakes[SOURCES];
static size_t calls;

static struct fake *fake_of(const struct util_source *source)
{
	return container_of(unconst(source), struct fake, source);
}

static bool poll_fake(struct util_source *source)
{
	const bool worked = fake_of(source)->has_work;

	calls++;
	fake_of(source)->has_work = false;
	return worked;
}

static uint64_t tick(struct util_source *source, uint64_t now)
{
	return now + SECOND;
}

static uint64_t arm(struct util_source *source, struct os_alarm *alarm)
{
	return poll_fake(source) ? 0 : NEVER;
}

static bool is_idle(const struct util_source *source)
{
	return !fake_of(source)->has_work;
}

static int descriptor(struct util_source *source)
{
	return fake_of(source)->fd;
}

static bool can_be_rung(struct util_source *source)
{
	return true;
}

static void notify(struct util_sources *set)
{
}

TEST(a_request_costs_nothing_for_the_idle_sources)
{
	static const struct util_source_ops ops = { poll_fake, tick,	   arm,
						    is_idle,   descriptor, can_be_rung };
	struct util_sources set;

	util_sources_init(&set, notify);
	for (size_t i = 0; i < SOURCES; i++) {
		fakes[i] = (struct fake){ { &ops }, eventfd(0, EFD_NONBLOCK) };
		list_init(&fakes[i].source.watches);
		OK(util_sources_add(&set, &fakes[i].source, true));
	}
	while (!util_sources_arm(&set, NULL))
		continue;
	EQUAL(set.parked_count, SOURCES);
	calls = 0;
	for (int i = 0; i < 100; i++) {
		struct fake *fake = &fakes[test_random(SOURCES)];

		fake->has_work = true;
		OK(eventfd_write(fake->fd, 1));
		CHECK(util_sources_poll(&set));
		while (!util_sources_arm(&set, NULL))
			continue;
	}
	CHECK(calls <= 300);
	util_sources_clear(&set);
	util_sources_destroy(&set);
}

__attribute__((constructor)) static void bind_core(void)
{
	CHECK(util_core_bind(NULL));
}
