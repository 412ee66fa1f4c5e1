/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's peers: finding, making and freeing them. */
#include "shm/core/addr.h"
#include "shm/core/av.h"
#include "shm/core/comp.h"
#include "shm/proto/session.h"

#include <stdlib.h>

#define RECENT_PEERS ((size_t)1 << SHM_RECENT_PEER_BITS)

static struct shm_peer *find_peer(const struct shm_iface *iface, uint64_t id)
{
	struct util_node *node = util_table_find(&iface->peers.by_id, id, NULL);

	return node ? container_of(node, struct shm_peer, node) : NULL;
}

struct shm_peer *shm_peer_new(struct shm_iface *iface, uint64_t id, uint64_t source,
			      const char *name)
{
	struct shm_peer *peer = aligned_alloc(CACHE_LINE, round_up(sizeof(*peer), CACHE_LINE));

	if (!peer)
		return NULL;
	*peer = (struct shm_peer){
		.source = source, .iface = iface, .address = FI_ADDR_NOTAVAIL, .node.hash = id
	};
	list_init(&peer->node.link);
	list_init(&peer->directed);
	list_init(&peer->pending_link);
	list_init(&peer->active.link);
	list_init(&peer->windows.list);
	util_table_init(&peer->windows.by_slot);
	list_init(&peer->unexp.msgs);
	shm_peer_ops_init(peer);
	memcpy(peer->name, name, strlen(name) + 1);
	shm_session_forget(peer);
	shm_peer_update_can_send(peer);
	list_append(&iface->peers.all, &peer->link);
	iface->peers.count++;
	return peer;
}

struct shm_peer *shm_peer_get(struct shm_iface *iface, uint64_t id, uint64_t source,
			      const char *name)
{
	struct shm_peer *peer = find_peer(iface, id);

	if (peer)
		return peer;
	peer = shm_peer_new(iface, id, source, name);
	if (peer)
		util_table_insert(&iface->peers.by_id, &peer->node, id);
	return peer;
}

void shm_peer_free(struct shm_peer *peer)
{
	struct shm_iface *iface = peer->iface;

	if (list_linked(&peer->node.link))
		util_table_remove(&iface->peers.by_id, &peer->node);
	ASSERT(list_empty(&peer->ops.all) && !peer->session.map && !shm_rx_lane(peer));
	for (size_t i = 0; iface->peers.recent && i < RECENT_PEERS; i++)
		if (iface->peers.recent[i].peer == peer)
			iface->peers.recent[i].peer = NULL;
	shm_peer_unschedule(peer, false);
	list_remove(&peer->link);
	list_remove(&peer->directed);
	iface->peers.count--;
	free(peer->label);
	free(peer);
}

int shm_peer_put_in_slot(struct shm_peer *peer, size_t slot)
{
	struct shm_iface *iface = peer->iface;
	struct shm_peer **slots = util_array_cover(iface->peers.slots, sizeof(void *),
						   &iface->peers.slot_count, slot);

	if (!slots)
		return util_no_memory(FI_LOG_EP_DATA);
	iface->peers.slots = slots;
	slots[slot] = peer;
	peer->slot_count++;
	return 0;
}

static int resolve_entry(struct shm_iface *iface, size_t index, struct shm_peer **peer)
{
	const struct shm_av_entry *entry = shm_av_lock_entry(iface->av, index);

	if (!entry)
		return -FI_EINVAL;
	*peer = shm_peer_get(iface, entry->node.hash, entry->node.hash, entry->name);
	if (*peer && entry->was_alive)
		shm_session_expect(*peer);
	pthread_mutex_unlock(&iface->av->mutex);
	if (!*peer)
		return util_no_memory(FI_LOG_EP_DATA);
	(*peer)->removed = false;
	/* Another process may change a named AV at any time, so no slot stays true. */
	return iface->av->shared ? 0 : shm_peer_put_in_slot(*peer, index);
}

static struct shm_peer *peer_in_slot(const struct shm_iface *iface, size_t slot)
{
	return slot < iface->peers.slot_count ? iface->peers.slots[slot] : NULL;
}

static int resolve_context(struct shm_iface *iface, size_t context, struct shm_peer **peer)
{
	const struct shm_peer *first = *peer;

	*peer = shm_peer_get(iface, shm_context_id(first->source, context), first->source,
			     first->name);
	if (!*peer)
		return util_no_memory(FI_LOG_EP_DATA);
	(*peer)->removed = false;
	if (first->session.state != SHM_SESSION_UNSEEN)
		shm_session_expect(*peer);
	return 0;
}

/* Without memory for the cache, each request resolves its address again. */
static void remember(struct shm_iface *iface, const struct shm_recent_peer *recent)
{
	if (!iface->peers.recent)
		iface->peers.recent = calloc(RECENT_PEERS, sizeof(*recent));
	if (iface->peers.recent)
		*shm_recent_peer(iface, recent->addr) = *recent;
}

int shm_peer_resolve(struct shm_iface *iface, fi_addr_t addr, struct shm_peer **peer)
{
	*peer = peer_in_slot(iface, addr & iface->peers.addr_mask);
	if (*peer)
		return 0;
	if (iface->type == FI_EP_MSG)
		return util_err(FI_ENOTCONN, FI_LOG_EP_DATA, "wait for FI_CONNECTED first");
	if (!iface->av)
		return util_err(FI_ENOAV, FI_LOG_EP_DATA, "bind the context to an endpoint first");

	const uint64_t epoch = shm_av_epoch(iface->av);
	const size_t index = shm_av_index(iface->av, addr);
	const size_t context = shm_av_context(iface->av, addr);

	*peer = peer_in_slot(iface, index);
	int err = *peer ? 0 : resolve_entry(iface, index, peer);

	if (!err && context)
		err = resolve_context(iface, context, peer);
	if (!err && (context || iface->av->shared))
		remember(iface, &(struct shm_recent_peer){ addr, epoch, *peer });
	return err;
}

/* What waits for a name to appear was not meant for whoever takes it next. */
static void forget_history(struct shm_peer *peer)
{
	if (!peer)
		return;
	peer->removed = true;
	shm_session_let_go(peer);
	if (peer->session.state == SHM_SESSION_OPEN || peer->session.state == SHM_SESSION_CLOSING)
		return;
	while (peer->ops.backlog_len)
		shm_op_finish(list_first(&peer->ops.backlog, struct shm_op, link), -FI_ECANCELED);
	if (peer->session.state != SHM_SESSION_LINGERING)
		shm_session_forget(peer);
}

void shm_peers_forget(struct shm_iface *iface, size_t index, uint64_t id)
{
	const size_t contexts = min_u64((size_t)1 << iface->av->context_bits, SHM_CONTEXTS_MAX);
	fi_addr_t other;

	if (peer_in_slot(iface, index)) {
		iface->peers.slots[index]->slot_count--;
		iface->peers.slots[index] = NULL;
	}
	if (shm_av_reverse(iface->av, id, &other))
		return;
	for (size_t context = 0; context < contexts; context++)
		forget_history(find_peer(iface, shm_context_id(id, context)));
}

void shm_peers_init(struct shm_iface *iface)
{
	/* A connection has one peer, whatever address a verb names. */
	iface->peers.addr_mask = iface->type == FI_EP_MSG ? 0 : UINT64_MAX;
	list_init(&iface->peers.all);
	util_table_init(&iface->peers.by_id);
}

void shm_peers_destroy(struct shm_iface *iface)
{
	ASSERT(!iface->peers.count && !iface->pending.count);
	util_table_clear(&iface->peers.by_id);
	free(iface->peers.slots);
	free(iface->peers.recent);
}

struct shm_peer *shm_peers_rotate(struct shm_iface *iface)
{
	struct shm_peer *peer = list_first(&iface->peers.all, struct shm_peer, link);

	list_move(&iface->peers.all, &peer->link);
	return peer;
}
