/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/shuttle.h"

#include <errno.h>

static int take_turn(struct wire_lane *lane, struct shm_shuttle *shuttle)
{
	uint32_t turn = shuttle->turn;

	if (!atomic_compare_exchange_strong(&lane->shuttle_turn, &turn, turn + 1))
		return -FI_EAGAIN;
	shuttle->turn++;
	return 0;
}

/* After a failure, it is not tried again until the next scan. */
static struct shm_shuttle *claim(struct shm_peer *peer)
{
	const struct lane_cursor *at = &peer->tx.writer.at;
	struct shm_shuttle *own = &peer->tx.shuttle;
	struct wire_part extent = { at->port, at->ref };

	own->was_refused = !shm_extents_are_left() || !shm_files_have_room() ||
			   wire_extent_claim(&extent, at->index, false, 0);
	if (own->was_refused)
		return NULL;
	shm_extents_count(1);
	own->extent = extent;
	own->is_here = true;
	return own;
}

struct shm_shuttle *shm_shuttle_find(struct shm_peer *peer)
{
	struct shm_shuttle *own = &peer->tx.shuttle;
	struct shm_shuttle *lent = &peer->rx.shuttle;

	if (lent->is_here && (lent->came_last || !own->is_here))
		return lent;
	if (own->is_here)
		return own;
	return own->extent.start || own->was_refused ? NULL : claim(peer);
}

int shm_shuttle_depart(struct shm_peer *peer, struct shm_shuttle *shuttle)
{
	shuttle->is_here = false;
	return shuttle == &peer->tx.shuttle ? 0 : take_turn(shm_rx_lane(peer), shuttle);
}

uint64_t shm_shuttle_name(const struct shm_peer *peer, const struct shm_shuttle *shuttle)
{
	return shuttle == &peer->tx.shuttle ? shuttle->extent.index + 1 : 0;
}

static int map_lent(struct shm_peer *peer, uint64_t name)
{
	const struct lane_cursor *at = &peer->rx.cursor;
	struct shm_shuttle *lent = &peer->rx.shuttle;
	struct wire_part extent = { at->port, at->ref, (uint32_t)name - 1 };

	if (name > WIRE_SMALL_EXTENTS || name == at->extent)
		return -EPROTO;

	const int err = wire_extent_join(&extent, at->index);

	if (err)
		return err;
	shm_extents_count(1);
	lent->extent = extent;
	/* Its writer cannot retire it before we have read this message. */
	lent->turn = load_acquire(&at->lane->shuttle_turn);
	return 0;
}

int shm_shuttle_expect(struct shm_peer *peer, uint64_t name, struct shm_shuttle **shuttle)
{
	struct shm_shuttle *named = name ? &peer->rx.shuttle : &peer->tx.shuttle;

	*shuttle = named;
	if (!named->extent.start)
		return name ? map_lent(peer, name) : -EPROTO;
	return named->is_here || (name && name != named->extent.index + 1) ? -EPROTO : 0;
}

void shm_shuttle_arrive(struct shm_peer *peer, struct shm_shuttle *shuttle)
{
	struct shm_shuttle *lent = &peer->rx.shuttle;

	shuttle->is_here = true;
	shuttle->turn += shuttle != lent;
	lent->came_last = shuttle == lent;
}

void shm_shuttle_unmap(struct shm_shuttle *shuttle)
{
	if (shuttle->extent.start) {
		os_unmap_part(shuttle->extent.start, WIRE_SMALL_EXTENT_SIZE);
		shm_extents_count(-1);
	}
	*shuttle = (struct shm_shuttle){ .turn = shuttle->turn };
}

int shm_shuttle_retire(struct shm_peer *peer)
{
	struct shm_shuttle *own = &peer->tx.shuttle;

	if (own->extent.start && !own->is_here && take_turn(shm_tx_lane(peer), own))
		return -FI_EAGAIN;
	shm_shuttle_unmap(own);
	return 0;
}

void shm_shuttle_free(struct shm_peer *peer)
{
	struct shm_shuttle *lent = &peer->rx.shuttle;

	if (!lent->extent.start)
		return;
	wire_extent_free(&lent->extent);
	shm_extents_count(-1);
	*lent = (struct shm_shuttle){ 0 };
}
