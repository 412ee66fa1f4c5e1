/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Tickets settle the race between a writer that cancels a request and its reader, which may be
 * stopped for any length of time. Its first record has a ticket, which the reader takes to act.
 *
 *	reader				writer
 *	flips the bit in taken		sets the bit in cancelled
 *	light fence			heavy fence
 *	looks at cancelled		looks at taken
 *	flips the bit in returned
 *
 * At least one sees the other. Where both may have, whoever clears the bit in cancelled decides.
 * A ticket is issued again only once it is returned: a reader that is stopped before its look would
 * otherwise see the cancellation of a later request.
 * Without a cancellation, neither side takes a line from the other.
 */
#ifndef WIRE_TICKET_H
#define WIRE_TICKET_H

#include "os/cpu.h"

#include <errno.h>

#define WIRE_TICKETS 1024
#define WIRE_TICKET_WORDS (WIRE_TICKETS / 64)

/* Tickets count from 1. A request with ticket 0 cannot be cancelled. */
struct wire_tickets {
	alignas(LINE_PAIR) _Atomic uint64_t taken[WIRE_TICKET_WORDS];
	_Atomic uint64_t returned[WIRE_TICKET_WORDS];
	alignas(LINE_PAIR) _Atomic uint64_t cancelled[WIRE_TICKET_WORDS];
};

/* The writer's own state. Zeros go with a new lane. */
struct ticket_issuer {
	/* The tickets of one word that are known to be free. */
	uint64_t free;
	uint32_t word;
	struct {
		/* Flipped with each use, so equal to taken unless the reader has yet to take it. */
		uint64_t issued;
		uint64_t held;
	} words[WIRE_TICKET_WORDS];
};

static inline uint32_t ticket_word(uint16_t ticket)
{
	return (ticket - 1U) / 64;
}

static inline uint64_t ticket_bit(uint16_t ticket)
{
	return UINT64_C(1) << (ticket - 1U) % 64;
}

/* A ticket for a record that is sure to be published, or 0 if all are in use. */
static inline uint16_t ticket_issue(struct ticket_issuer *issuer, const struct wire_tickets *shared)
{
	for (uint32_t tries = 0; !issuer->free; tries++) {
		const uint32_t word = (issuer->word + 1) % WIRE_TICKET_WORDS;

		if (tries == WIRE_TICKET_WORDS)
			return 0;
		issuer->word = word;
		/* Pairs with the release in ticket_take(). */
		issuer->free =
			~((load_acquire(&shared->returned[word]) ^ issuer->words[word].issued) |
			  issuer->words[word].held);
	}
	const uint16_t ticket =
		(uint16_t)(issuer->word * 64 + (uint32_t)__builtin_ctzll(issuer->free) + 1);

	issuer->free ^= ticket_bit(ticket);
	issuer->words[issuer->word].issued ^= ticket_bit(ticket);
	issuer->words[issuer->word].held |= ticket_bit(ticket);
	return ticket;
}

/* The writer will not cancel it. It is issued again once the reader has returned it. */
static inline void ticket_release(struct ticket_issuer *issuer, uint16_t ticket)
{
	issuer->words[ticket_word(ticket)].held &= ~ticket_bit(ticket);
}

static inline bool ticket_clear_cancelled(struct wire_tickets *shared, uint16_t ticket)
{
	return atomic_fetch_and(&shared->cancelled[ticket_word(ticket)], ~ticket_bit(ticket)) &
	       ticket_bit(ticket);
}

/* Gives 0 if the reader will never act on the request, and else -EALREADY. */
static inline int ticket_cancel(const struct ticket_issuer *issuer, struct wire_tickets *shared,
				uint16_t ticket, bool needs_heavy_fence)
{
	const uint32_t word = ticket_word(ticket);

	atomic_fetch_or(&shared->cancelled[word], ticket_bit(ticket));
	if ((!needs_heavy_fence || !os_heavy_fence()) &&
	    ((atomic_load(&shared->taken[word]) ^ issuer->words[word].issued) & ticket_bit(ticket)))
		return 0;
	return ticket_clear_cancelled(shared, ticket) ? -EALREADY : 0;
}

static inline bool ticket_is_cancelled(const struct wire_tickets *shared, uint16_t ticket)
{
	return load_relaxed(&shared->cancelled[ticket_word(ticket)]) & ticket_bit(ticket);
}

/* The reader's, once for each ticket. Gives 0 or -ECANCELED. */
static inline int ticket_take(struct wire_tickets *shared, uint16_t ticket, bool writer_fences)
{
	const uint32_t word = ticket_word(ticket);
	const uint64_t taken = load_relaxed(&shared->taken[word]) ^ ticket_bit(ticket);
	bool cancelled;

	store_release(&shared->taken[word], taken);
	os_light_fence(writer_fences);
	cancelled = unlikely(ticket_is_cancelled(shared, ticket)) &&
		    ticket_clear_cancelled(shared, ticket);
	store_release(&shared->returned[word], taken);
	return cancelled ? -ECANCELED : 0;
}

#endif
