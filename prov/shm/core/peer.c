/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/addr.h"
#include "shm/transport/lane_io.h"

#include <stdlib.h>

static const _Atomic uint32_t zero_word;

struct shm_peer *shm_peer_find(const struct shm_ep *ep, uint64_t id)
{
	struct util_node *node = util_table_find(&ep->peers_by_id, id, NULL);

	return node ? container_of(node, struct shm_peer, node) : NULL;
}

static struct shm_session session_for(const char *name)
{
	return (struct shm_session){ shm_name_is_made_up(name) ? SHM_SESSION_EXPECTED :
								 SHM_SESSION_UNSEEN };
}

struct shm_peer *shm_peer_new(struct shm_ep *ep, uint64_t id, uint64_t source, const char *name)
{
	struct shm_peer *peer = aligned_alloc(CACHE_LINE, round_up(sizeof(*peer), CACHE_LINE));

	if (!peer)
		return NULL;
	*peer = (struct shm_peer){
		.gate = &zero_word,
		.alive = &zero_word,
		.source = source,
		.ep = ep,
		.address = FI_ADDR_NOTAVAIL,
		.session = session_for(name),
		.node.hash = id,
	};
	struct list *const lists[] = { &peer->hot,     &peer->busy,    &peer->backlog,
				       &peer->replies, &peer->pulls,   &peer->ops,
				       &peer->unexps,  &peer->windows, &peer->node.link,
				       &peer->directed };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_init(lists[i]);
	util_table_init(&peer->windows_by_key);
	memcpy(peer->name, name, strlen(name) + 1);
	list_append(&ep->peers, &peer->link);
	ep->peer_count++;
	return peer;
}

struct shm_peer *shm_peer_get(struct shm_ep *ep, uint64_t id, uint64_t source, const char *name)
{
	struct shm_peer *peer = shm_peer_find(ep, id);

	if (peer)
		return peer;
	peer = shm_peer_new(ep, id, source, name);
	if (peer)
		util_table_insert(&ep->peers_by_id, &peer->node, id);
	return peer;
}

void shm_peer_free(struct shm_peer *peer)
{
	struct shm_ep *ep = peer->ep;

	if (list_linked(&peer->node.link))
		util_table_remove(&ep->peers_by_id, &peer->node);
	ep->busy_count -= list_linked(&peer->busy);
	list_remove(&peer->busy);
	list_remove(&peer->link);
	list_remove(&peer->directed);
	ep->peer_count--;
	free(peer);
}

int shm_peer_put_in_slot(struct shm_peer *peer, size_t slot)
{
	struct shm_ep *ep = peer->ep;
	struct shm_peer **slots = util_array_cover(ep->slots, &ep->slot_count, slot);

	if (!slots)
		return util_no_memory(FI_LOG_EP_DATA);
	ep->slots = slots;
	slots[slot] = peer;
	peer->slot_count++;
	return 0;
}

static int resolve_entry(struct shm_ep *ep, size_t index, struct shm_peer **peer)
{
	struct shm_address address;
	const int err = shm_av_get(ep->av, index, &address);

	if (err)
		return err;
	*peer = shm_peer_get(ep, address.id, address.id, address.name);
	if (!*peer)
		return util_no_memory(FI_LOG_EP_DATA);
	if (address.was_alive)
		shm_session_expect(*peer);
	/* Another process may change a named AV at any time, so that is asked each time. */
	return shm_av_is_named(ep->av) ? 0 : shm_peer_put_in_slot(*peer, index);
}

int shm_peer_resolve(struct shm_ep *ep, fi_addr_t addr, struct shm_peer **peer)
{
	const struct shm_peer *first;
	int err;

	*peer = shm_peer_if_known(ep, addr);
	if (*peer)
		return 0;
	if (ep->type == FI_EP_MSG)
		return util_err(FI_ENOTCONN, FI_LOG_EP_DATA, "wait for FI_CONNECTED first");
	if (!ep->av)
		return util_err(FI_ENOAV, FI_LOG_EP_DATA, "bind the context to an endpoint first");
	*peer = shm_peer_if_known(ep, shm_av_index(ep->av, addr));
	err = *peer ? 0 : resolve_entry(ep, shm_av_index(ep->av, addr), peer);
	if (err || !shm_av_context(ep->av, addr))
		return err;

	first = *peer;
	*peer = shm_peer_get(ep, shm_context_id(first->source, shm_av_context(ep->av, addr)),
			     first->source, first->name);
	if (!*peer)
		return util_no_memory(FI_LOG_EP_DATA);
	if (first->session.state != SHM_SESSION_UNSEEN)
		shm_session_expect(*peer);
	return 0;
}

/* What waits for a name to appear was not meant for whoever takes it next. */
static void forget_history(struct shm_peer *peer)
{
	if (!peer || peer->session.state == SHM_SESSION_OPEN ||
	    peer->session.state == SHM_SESSION_CLOSING)
		return;
	for (; peer->backlog_len; peer->backlog_len--)
		shm_op_finish(list_first(&peer->backlog, struct shm_op, link), FI_ECANCELED);
	if (peer->session.state != SHM_SESSION_LINGERING)
		peer->session = session_for(peer->name);
}

void shm_peers_forget(struct shm_ep *ep, size_t index, uint64_t id)
{
	const size_t contexts = min_u64((size_t)1 << ep->av->context_bits, SHM_CONTEXTS_MAX);
	fi_addr_t other;

	if (index < ep->slot_count && ep->slots[index]) {
		ep->slots[index]->slot_count--;
		ep->slots[index] = NULL;
	}
	if (shm_av_reverse(ep->av, id, &other))
		return;
	for (size_t context = 0; context < contexts; context++)
		forget_history(shm_peer_find(ep, shm_context_id(id, context)));
}

void shm_peer_look_up_address(struct shm_peer *peer)
{
	peer->av_epoch = peer->ep->av->epoch;
	shm_av_reverse(peer->ep->av, peer->source, &peer->address);
}

void shm_peer_update_can_send(struct shm_peer *peer)
{
	const bool attached = peer->map && peer->session.state == SHM_SESSION_OPEN;

	peer->alive = attached ? &shm_peer_port(peer)->header.alive : &zero_word;
	/* The count includes a request that is being issued, which the list does not. */
	peer->gate = peer->out.at.lane && !peer->backlog_len && !peer->barrier &&
				     !shm_peer_has_xoff(peer) ?
			     peer->alive :
			     &zero_word;
}

void shm_iface_wake(struct shm_ep *ep)
{
	if (unlikely(load_relaxed(&ep->port->asleep)))
		shm_wake_port(ep->port, ep->id);
}

void shm_peer_schedule(struct shm_peer *peer)
{
	struct shm_ep *ep = peer->ep;

	shm_peer_update_can_send(peer);
	if (!list_linked(&peer->busy)) {
		list_append(&ep->busy, &peer->busy);
		ep->busy_count++;
	}
	shm_iface_wake(ep);
}
