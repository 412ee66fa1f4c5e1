/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls that an owner makes on its unexpected messages (fi_peer(3)). */
#include "shm/proto/peer_srx.h"
#include "shm/api/ep.h"
#include "shm/api/objects.h"
#include "shm/proto/rx.h"

static int hand_over(struct abi_rx_entry *entry, bool wanted)
{
	struct shm_unexp *unexp = entry->peer_context;
	struct util_biased_lock *lock =
		util_lock(&shm_ep_from_iface(unexp->peer->iface)->handle.group);

	shm_unexp_deliver(unexp, wanted ? shm_peer_srx_recv(unexp, entry) : NULL);
	util_unlock(lock);
	return 0;
}

static int start(struct abi_rx_entry *entry)
{
	return hand_over(entry, true);
}

static int discard(struct abi_rx_entry *entry)
{
	return hand_over(entry, false);
}

const struct abi_srx_peer_ops shm_peer_srx_ops = {
	sizeof(shm_peer_srx_ops),
	{ start, start },
	{ discard, discard },
};

static fi_addr_t address_of(struct abi_rx_entry *entry)
{
	/* lnx shows us the entries of its other links too. */
	if (entry->srx && entry->srx->peer_ops != &shm_peer_srx_ops)
		return FI_ADDR_UNSPEC;
	return shm_peer_address(((const struct shm_unexp *)entry->peer_context)->peer);
}

void shm_peer_srx_resolve_sources(struct shm_iface *iface)
{
	iface->match.peer_srx->owner_ops->foreach_unspec_addr(iface->match.peer_srx, address_of);
}
