/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "trial.h"

#include "os/clock.h"

#define WINDOW 64
#define FAN_IN_WINDOW 16
/* Each trial is a warm-up and then a timed run, of about this many bytes. */
#define BYTES_PER_RUN (64 * MIB)
#define BYTES_PER_MESSAGE_OVERHEAD (4 * KIB)
/* A device takes this many times as long to start a copy, and is this much faster at it. */
#define DEVICE_FACTOR 32

size_t trial_buffer_len(const struct trial *trial, size_t ranks)
{
	return trial->size * (trial->pattern == FAN_IN || trial->pattern == ALL_TO_ALL ? ranks : 1);
}

/* With an odd count, the last rank has no partner. */
static bool has_partner(const struct rank *rank)
{
	return (rank->me ^ 1) < rank->meeting->ranks;
}

/* Messages from the even rank of a pair, and then one back. */
static void exchange(struct rank *rank, size_t count, size_t size, size_t back)
{
	const size_t partner = rank->me ^ 1;

	if (rank->me % 2) {
		for (size_t i = 0; i < count; i++)
			rank_receive(rank, partner, 0, size);
		rank_finish(rank);
		rank_send(rank, partner, back);
	} else {
		rank_receive(rank, partner, 0, back);
		for (size_t i = 0; i < count; i++)
			rank_send(rank, partner, size);
	}
}

/* The first rank lets each of the others send a window, once it has posted their receives. */
static void fan_in(struct rank *rank, size_t size)
{
	if (rank->me) {
		rank_receive(rank, 0, 0, 0);
		rank_finish(rank);
		for (size_t i = 0; i < FAN_IN_WINDOW; i++)
			rank_send(rank, 0, size);
		return;
	}
	for (size_t from = 1; from < rank->meeting->ranks; from++) {
		for (size_t i = 0; i < FAN_IN_WINDOW; i++)
			rank_receive(rank, from, from * size, size);
		rank_send(rank, from, 0);
	}
}

static void all_to_all(struct rank *rank, size_t size)
{
	const size_t ranks = rank->meeting->ranks;

	for (size_t i = 1; i < ranks; i++) {
		const size_t from = (rank->me + ranks - i) % ranks;

		rank_receive(rank, from, from * size, size);
	}
	for (size_t i = 1; i < ranks; i++)
		rank_send(rank, (rank->me + i) % ranks, size);
}

void trial_step(const struct trial *trial, struct rank *rank)
{
	switch (trial->pattern) {
	case PING_PONG:
	case PAIRS:
		if (has_partner(rank))
			exchange(rank, 1, trial->size, trial->size);
		break;
	case WINDOWS:
		exchange(rank, WINDOW, trial->size, 0);
		break;
	case PUT:
	case GET:
		if (!rank->me)
			rank_access(rank, 1, trial->pattern == PUT, trial->size);
		break;
	case COPY:
		if (!rank->me)
			rank_copy(rank, rank->in, rank->out, trial->size);
		break;
	case FAN_IN:
		fan_in(rank, trial->size);
		break;
	default:
		all_to_all(rank, trial->size);
	}
	rank_finish(rank);
}

static size_t messages_per_step(enum pattern pattern, size_t ranks)
{
	switch (pattern) {
	case PING_PONG:
	case PAIRS:
		return 2;
	case WINDOWS:
		return WINDOW;
	case FAN_IN:
		return FAN_IN_WINDOW * (ranks - 1);
	case ALL_TO_ALL:
		return ranks - 1;
	default:
		return 1;
	}
}

static void check_payloads(const struct trial *trial, const struct rank *rank)
{
	const enum pattern pattern = trial->pattern;

	if (pattern == ALL_TO_ALL || (pattern == FAN_IN && !rank->me)) {
		for (size_t from = 0; from < rank->meeting->ranks; from++)
			if (from != rank->me)
				rank_check_payload(rank, from * trial->size, trial->size);
	} else if (pattern == PAIRS ? has_partner(rank) : rank->me == (pattern <= PUT)) {
		rank_check_payload(rank, 0, trial->size);
	}
}

double trial_time(const struct trial *trial, struct rank *rank)
{
	const struct meeting *meeting = rank->meeting;
	const size_t factor = meeting->on_device ? DEVICE_FACTOR : 1;
	const size_t messages = messages_per_step(trial->pattern, meeting->ranks);
	const size_t weight = trial->size / factor + BYTES_PER_MESSAGE_OVERHEAD * factor;
	const size_t steps =
		BYTES_PER_RUN / weight / messages / (meeting->crowded ? meeting->ranks : 1) + 2;
	uint64_t start = 0;

	rank_clear(rank, trial_buffer_len(trial, meeting->ranks));
	for (size_t i = 0; i < 2 * steps; i++) {
		if (i % steps == 0) {
			rank_meet(rank);
			start = os_now();
		}
		trial_step(trial, rank);
	}
	/* The slowest rank counts. */
	rank_meet(rank);

	const double ns = (double)(os_now() - start) / (double)(steps * messages);

	check_payloads(trial, rank);
	return ns;
}
