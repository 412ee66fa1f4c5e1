/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "wire/port.h"

#include "os/memory.h"

#include <errno.h>

/* Brings one more claim into use. All below lanes_used are reserved, and so safe to read. */
static int extend_claims(struct wire_port *port, uint32_t used)
{
	const int err = os_reserve(&wire_claims(port)[used], sizeof(uint64_t));

	if (!err)
		atomic_compare_exchange_strong(&port->lanes_used, &used, used + 1);
	return err;
}

int wire_lane_claim(struct wire_port *port, uint64_t writer_id, const struct wire_identity *writer)
{
	for (uint32_t index = 0; index < WIRE_LANE_COUNT; index++) {
		_Atomic uint64_t *claim = &wire_claims(port)[index];
		struct wire_lane *lane = wire_lane_at(port, index);
		uint64_t none = 0;
		int err = index < wire_lanes_used(port) ? 0 : extend_claims(port, index);

		if (err)
			return err;
		/* The claim names the writer, so one that dies right here can be found dead. */
		if (load_relaxed(claim) || !atomic_compare_exchange_strong(claim, &none, writer_id))
			continue;
		err = os_reserve(lane, sizeof(*lane));
		if (err) {
			store_release(claim, 0);
			return err;
		}
		lane->writer = *writer;
		/* Pairs with the acquire after which the owner reads the identity. */
		store_release(&lane->state, WIRE_LANE_OPEN);
		return (int)index;
	}
	return -EUSERS;
}

uint64_t wire_lane_claimant(struct wire_port *port, uint32_t index)
{
	_Atomic uint64_t *claim = &wire_claims(port)[index];
	uint64_t id;

	if (os_reserve(claim, sizeof(*claim)))
		return 0;
	id = load_acquire(claim);
	return id && !os_reserve(wire_lane_at(port, index), WIRE_LANE_SIZE) ? id : 0;
}

void wire_lane_free(struct wire_port *port, uint32_t index)
{
	for (uint32_t i = 0; i < WIRE_EXTENT_COUNT; i++)
		if (load_relaxed(&port->extent_users[i]) == index + 1)
			wire_extent_free(port, i);
	os_release(wire_lane_at(port, index), WIRE_LANE_SIZE);
	/* Pairs with the exchange in wire_lane_claim(): the next writer finds zeros. */
	store_release(&wire_claims(port)[index], 0);
}

int wire_extent_claim(struct wire_port *port, uint32_t lane, bool large)
{
	const uint32_t end = large ? WIRE_EXTENT_COUNT : WIRE_SMALL_EXTENTS;

	for (uint32_t index = large ? WIRE_SMALL_EXTENTS : 0; index < end; index++) {
		_Atomic uint32_t *user = &port->extent_users[index];
		uint32_t none = 0;
		int err;

		if (load_relaxed(user) || !atomic_compare_exchange_strong(user, &none, lane + 1))
			continue;
		err = os_reserve(wire_extent_at(port, index), wire_extent_size(index));
		if (err)
			wire_extent_free(port, index);
		return err ? err : (int)index;
	}
	return -EUSERS;
}

void wire_extent_free(struct wire_port *port, uint32_t index)
{
	os_release(wire_extent_at(port, index), wire_extent_size(index));
	/* Pairs with the exchange in wire_extent_claim(). */
	store_release(&port->extent_users[index], 0);
}

void wire_ring_doorbell(struct wire_port *port, uint32_t lane)
{
	const uint32_t word = lane / 64;

	/* Sequentially consistent, like the owner's store to asleep and its load of the summary. */
	atomic_fetch_or(&port->doorbells[word], UINT64_C(1) << lane % 64);
	atomic_fetch_or(&port->summary, UINT64_C(1) << word / WIRE_WORDS_PER_SUMMARY_BIT);
}
