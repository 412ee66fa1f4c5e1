/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/remote.h"

/* NULL if the peer has none, or it cannot be mapped now. */
static struct wire_mr_table *table_of(struct shm_peer *peer)
{
	struct shm_remote *remote = &peer->remote;
	struct seg_fault fault;

	if (!remote->map &&
	    !shm_seg_map_open(&peer->iface->domain->fabric->seg_cache, WIRE_MR_MAGIC,
			      shm_peer_port(peer)->mr_table_id, &remote->map, &fault))
		remote->view = (struct wire_mr_view){ remote->map->seg.mem, &remote->map->seg.ref };
	return remote->view.table;
}

/* Whether the range's slot is open under this key. The generation is read first. */
static bool slot_has(struct shm_remote_range *range, uint64_t key)
{
	range->generation = load_acquire(&range->slot->generation);
	return (range->generation & 1) && load_acquire(&range->slot->key) == key;
}

static NOINLINE int find_slot(struct shm_peer *peer, struct shm_remote_range *range, uint64_t key)
{
	const struct wire_mr_table *table = table_of(peer);
	const uint64_t levels = table ? min_u64(load_acquire(&table->levels), WIRE_MR_LEVELS) : 0;
	struct wire_mr *slots;
	uint32_t level = 0;

	for (; level < levels && (slots = wire_mr_level(&peer->remote.view, level)); level++) {
		for (uint32_t probe = 0; probe < WIRE_MR_PROBES; probe++) {
			const uint32_t index = wire_mr_index(key, level, probe);

			range->slot = &slots[index];
			range->slot_id = wire_mr_id(level, index);
			if (slot_has(range, key))
				return 0;
		}
	}
	if (!table || level < levels)
		shm_roster_mark_table(shm_peer_port(peer)->mr_table_id);
	return -FI_ENOKEY;
}

/* The slot that the last access had is tried first. */
static int look_up(struct shm_peer *peer, struct shm_remote_range *range,
		   const struct wire_range *wanted, uint32_t rights)
{
	if ((!range->slot || !slot_has(range, wanted->key)) && find_slot(peer, range, wanted->key))
		return -FI_ENOKEY;

	wire_mr_sign(range->slot,
		     shm_peer_port(peer)->number * WIRE_LANE_COUNT + peer->tx.writer.at.index);
	range->key = wanted->key;
	range->base = load_acquire(&range->slot->base);
	range->flags = load_acquire(&range->slot->flags);
	range->address = load_acquire(&range->slot->address);
	range->region_len = load_acquire(&range->slot->len);
	range->offset = wanted->addr - range->base;
	if (!shm_remote_is_open(range))
		return -FI_ENOKEY;
	return (rights & ~range->flags) || wanted->addr < range->base ||
			       !range_fits(range->offset, wanted->len, range->region_len) ?
		       -FI_EACCES :
		       0;
}

int shm_remote_look_up(struct shm_peer *peer, const struct shm_request *request)
{
	struct shm_remote *remote = &peer->remote;
	const uint32_t rights = shm_rights_for(request->access);
	int err = 0;

	remote->flags = 0;
	remote->count = request->access.range_count;
	for (size_t i = 0; i < remote->count && !err; i++) {
		err = look_up(peer, &remote->ranges[i], &request->ranges[i], rights);
		remote->flags |= remote->ranges[i].flags;
	}
	/* A region may be missing for lack of room, so only the peer can refuse a key. */
	remote->known = !err;
	return err == -FI_EACCES ? err : 0;
}

/* Without the table, the thread finds the call when it next looks by itself: see find_slot(). */
COLD void shm_remote_ring(struct shm_peer *peer)
{
	struct wire_mr_table *table = table_of(peer);

	atomic_store(&shm_peer_port(peer)->thread, WIRE_THREAD_CALLED);
	if (table)
		os_ring(&table->wake_word);
}

void shm_remote_reset(struct shm_peer *peer)
{
	wire_mr_view_destroy(&peer->remote.view);
	if (peer->remote.map)
		shm_seg_map_close(&peer->iface->domain->fabric->seg_cache, peer->remote.map);
	peer->remote = (struct shm_remote){ 0 };
}
