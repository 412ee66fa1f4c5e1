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

/* A ring goes on its reader's NUMA node, as only the reader waits for each miss. */
static int reserve_ring(const struct wire_part *part, void *start, size_t size)
{
	os_place_beside(start, size, part->port);
	return os_reserve(start, size);
}

static int map_part(struct wire_part *part, size_t offset, size_t size)
{
	void *start = os_map_part(part->ref, offset, size);
	const int err = start ? reserve_ring(part, start, size) : -ENOMEM;

	if (err && start)
		os_unmap_part(start, size);
	part->start = err ? NULL : start;
	return err;
}

int wire_lane_map(struct wire_part *lane)
{
	return map_part(lane, wire_lane_offset(lane->index), WIRE_LANE_SIZE);
}

/* Reserves none of it. */
static void *reach_extent(struct wire_part *extent)
{
	extent->start = os_map_part(extent->ref, wire_extent_offset(extent->index),
				    wire_extent_size(extent->index));
	return extent->start;
}

int wire_extent_join(struct wire_part *extent, uint32_t lane)
{
	if (load_relaxed(&extent->port->extent_users[extent->index]) != lane + 1)
		return -EPROTO;

	const int err = map_part(extent, wire_extent_offset(extent->index),
				 wire_extent_size(extent->index));

	/* The writer should have reserved it. */
	if (err == -ENOSPC)
		return -EPROTO;
	return err ? -EAGAIN : 0;
}

int wire_lane_claim(struct wire_part *lane, uint64_t writer_id, const struct wire_identity *writer)
{
	struct wire_port *port = lane->port;

	for (lane->index = 0; lane->index < wire_banks(port) * WIRE_LANES_PER_BANK; lane->index++) {
		_Atomic uint64_t *claim = &wire_claims(port)[lane->index];
		uint64_t none = 0;
		int err =
			lane->index < wire_lanes_used(port) ? 0 : extend_claims(port, lane->index);

		if (err)
			return err;
		/* The claim names the writer, so one that dies right here can be found dead. */
		if (load_relaxed(claim) || !atomic_compare_exchange_strong(claim, &none, writer_id))
			continue;
		err = wire_lane_map(lane);
		if (err) {
			store_release(claim, 0);
			return err;
		}
		((struct wire_lane *)lane->start)->writer = *writer;
		/* Pairs with the acquire after which the owner reads the identity. */
		store_release(&((struct wire_lane *)lane->start)->state, WIRE_LANE_OPEN);
		return 0;
	}
	return -EUSERS;
}

uint64_t wire_lane_claimant(struct wire_port *port, uint32_t index)
{
	_Atomic uint64_t *claim = &wire_claims(port)[index];

	return os_reserve(claim, sizeof(*claim)) ? 0 : load_acquire(claim);
}

void wire_extent_free(const struct wire_part *extent)
{
	const size_t size = wire_extent_size(extent->index);

	os_release(extent->start, size);
	os_unmap_part(extent->start, size);
	/* Pairs with the exchange in wire_extent_claim(). */
	store_release(&extent->port->extent_users[extent->index], 0);
}

void wire_lane_free(const struct wire_part *lane)
{
	for (struct wire_part extent = { lane->port, lane->ref }; extent.index < WIRE_EXTENT_COUNT;
	     extent.index++) {
		if (load_relaxed(&lane->port->extent_users[extent.index]) == lane->index + 1 &&
		    reach_extent(&extent))
			wire_extent_free(&extent);
	}
	os_release(lane->start, WIRE_LANE_SIZE);
	/* Pairs with the exchange in wire_lane_claim(): the next writer finds zeros. */
	store_release(&wire_claims(lane->port)[lane->index], 0);
}

static size_t bytes_lent(const struct wire_port *port)
{
	size_t total = 0;

	for (uint32_t i = 0; i < WIRE_EXTENT_COUNT; i++)
		total += atomic_load(&port->extent_users[i]) ? wire_extent_size(i) : 0;
	return total;
}

int wire_extent_claim(struct wire_part *extent, uint32_t lane, bool large, size_t returned)
{
	const uint32_t end = large ? WIRE_EXTENT_COUNT : wire_banks(extent->port);

	for (extent->index = large ? WIRE_SMALL_EXTENTS : 0; extent->index < end; extent->index++) {
		_Atomic uint32_t *user = &extent->port->extent_users[extent->index];
		uint32_t none = 0;
		int err;

		if (load_relaxed(user) || !atomic_compare_exchange_strong(user, &none, lane + 1))
			continue;
		if (bytes_lent(extent->port) - returned > extent->port->extent_budget ||
		    !reach_extent(extent)) {
			store_release(user, 0);
			return -EDQUOT;
		}
		err = reserve_ring(extent, extent->start, wire_extent_size(extent->index));
		if (err)
			wire_extent_free(extent);
		return err;
	}
	return -EUSERS;
}

void wire_ring_doorbells(struct wire_port *port, uint32_t word, uint64_t lanes)
{
	/* Sequentially consistent, like the owner's store to asleep and its load of the summary. */
	atomic_fetch_or(&port->doorbells[word], lanes);
	atomic_fetch_or(&port->summary, UINT64_C(1) << word / WIRE_WORDS_PER_SUMMARY_BIT);
}
