/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/peer_srx.h"

#include <errno.h>

/* Turns an arrival's spare receive into the one that an entry describes. */
static struct util_recv *recv_for(struct shm_unexp *unexp, struct abi_rx_entry *entry)
{
	struct util_recv *recv = unexp->spare;

	unexp->spare = NULL;
	*recv = (struct util_recv){
		.flags = (entry->flags & FI_COMPLETION) | unexp->peer->ep->rx_implied,
		.context = entry->context,
		.iov_count = (uint8_t)min_u64(entry->count, UTIL_IOV_MAX),
		.owners_entry = entry,
	};
	for (size_t i = 0; i < recv->iov_count; i++) {
		recv->iov[i] = entry->iov[i];
		recv->len += entry->iov[i].iov_len;
	}
	return recv;
}

int shm_owner_meet(struct shm_peer *peer, const struct util_message *message, size_t bytes,
		   struct util_recv **recv, struct shm_unexp **queued)
{
	struct abi_peer_srx *owner = peer->ep->owner;
	const bool tagged = message->flags & FI_TAGGED;
	struct abi_match match = { shm_peer_address(peer), message->size, message->tag };
	/* The owner's answer cannot be taken back, so all that may be needed is allocated first. */
	struct shm_unexp *unexp = shm_unexp_new(peer, message, bytes);
	struct abi_rx_entry *entry;
	int err;

	if (!unexp)
		return -EAGAIN;
	unexp->spare = util_pool_take(&peer->ep->queues->recvs);
	err = unexp->spare ? owner->owner_ops->get[tagged](owner, &match, &entry) : -FI_ENOMEM;
	if (err != -FI_ENOENT) {
		if (!err)
			*recv = recv_for(unexp, entry);
		shm_unexp_free(unexp);
		return err ? -EAGAIN : 0;
	}
	unexp->owners_entry = entry;
	entry->peer_context = unexp;
	entry->msg_size = message->size;
	entry->cq_data = message->data;
	entry->flags |= message->flags & FI_REMOTE_CQ_DATA;
	owner->owner_ops->queue[tagged](entry);
	*queued = unexp;
	return 0;
}

static int hand_over(struct abi_rx_entry *entry, bool wanted)
{
	struct shm_unexp *unexp = entry->peer_context;
	struct util_biased_lock *lock = util_lock(&unexp->peer->ep->handle.group);

	shm_unexp_deliver(unexp, wanted ? recv_for(unexp, entry) : NULL);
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

void shm_peer_srx_resolve_sources(struct shm_ep *ep)
{
	ep->owner->owner_ops->foreach_unspec_addr(ep->owner, address_of);
}
