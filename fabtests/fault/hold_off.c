/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A message that comes while its reader holds off. A clock that stands still makes that last. */
#include "node.h"

#include <dlfcn.h>

#define BURST 8
/* Enough for the lane to be polled, so that its writer no longer rings. */
#define BURSTS 6
#define ROUNDS 100

static _Thread_local struct timespec stopped_at;
static struct node reader;
static struct node writer;
static fi_addr_t to_reader;
static char message[100];

int clock_gettime(clockid_t clock, struct timespec *now)
{
	static __typeof__(clock_gettime) *_Atomic real;

	if (clock == CLOCK_MONOTONIC && stopped_at.tv_sec) {
		*now = stopped_at;
		return 0;
	}
	if (!real)
		real = dlsym(RTLD_NEXT, "clock_gettime");
	return real(clock, now);
}

static void send_some(size_t count)
{
	for (size_t i = 0; i < count; i++)
		POST(&writer, fi_tinject(writer.ep, message, sizeof(message), to_reader, 0));
}

/* A read with room for all of them takes them as one batch. */
static void receive_some(size_t count)
{
	struct fi_cq_tagged_entry entries[BURST];

	for (size_t i = 0; i < count; i++)
		OK(fi_trecv(reader.ep, message, sizeof(message), NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	while (count) {
		const ssize_t got = fi_cq_sread(reader.cq, entries, BURST, NULL, 5000);

		CHECK(got > 0);
		count -= (size_t)got;
	}
}

static void with_a_message_held_off(void (*check)(void))
{
	struct fi_cq_tagged_entry entry;
	struct timespec now;

	node_open(&reader, SETUP(.wait = FI_WAIT_FD));
	node_open(&writer, PLAIN);
	to_reader = node_insert(&writer, reader.name);
	for (size_t round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < BURSTS; i++) {
			send_some(BURST);
			receive_some(BURST);
		}
		OK(clock_gettime(CLOCK_MONOTONIC, &now));
		stopped_at = now;
		EQUAL(fi_cq_read(reader.cq, &entry, 1), -FI_EAGAIN);
		send_some(1);
		check();
		stopped_at.tv_sec = 0;
	}
	node_close(&writer);
	node_close(&reader);
}

static void peek(void)
{
	OK(fi_trecvmsg(reader.ep, &(struct fi_msg_tagged){ .addr = FI_ADDR_UNSPEC }, FI_PEEK));
	EQUAL(cq_next(reader.cq).err, 0);
	receive_some(1);
}

TEST(a_peek_finds_a_message_that_came_just_after_a_burst)
{
	with_a_message_held_off(peek);
}

static void try_to_wait(void)
{
	OK(fi_trecv(reader.ep, message, sizeof(message), NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	EQUAL(fi_trywait(reader.fabric, &(struct fid *){ &reader.cq->fid }, 1), -FI_EAGAIN);
	node_await(&reader, 1);
}

TEST(a_message_just_after_a_burst_keeps_its_reader_awake)
{
	with_a_message_held_off(try_to_wait);
}

static void keep_polling(void)
{
	struct fi_cq_tagged_entry entry;

	OK(fi_trecv(reader.ep, message, sizeof(message), NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	for (size_t polls = 0; fi_cq_read(reader.cq, &entry, 1) != 1; polls++)
		CHECK(polls < 1000);
}

TEST(a_hold_off_ends_though_the_clock_stands_still)
{
	with_a_message_held_off(keep_polling);
}
