/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/peer_srx.h"

#include "shm/transport/lane_io.h"

#include <errno.h>

struct util_recv *shm_peer_srx_recv(struct shm_unexp *unexp, struct abi_rx_entry *entry)
{
	struct util_recv *recv = unexp->spare;

	unexp->spare = NULL;
	*recv = (struct util_recv){
		.flags = (entry->flags & FI_COMPLETION) | unexp->peer->iface->comp.rx_implied,
		.context = entry->context,
		.iov_count = (uint8_t)min_u64(entry->count, UTIL_IOV_MAX),
		.owners_entry = entry,
	};
	for (size_t i = 0; i < recv->iov_count; i++) {
		recv->iov[i] = entry->iov[i];
		if (unexp->peer->iface->domain->util.has_hmem && entry->desc)
			recv->iov[i].iov_base = hmem_mark(entry->iov[i].iov_base, entry->desc[i]);
		recv->len += entry->iov[i].iov_len;
	}
	return recv;
}

static int match_by_owner(struct shm_peer *peer, const struct util_message *message, size_t bytes,
			  uint16_t ticket, struct shm_match *found)
{
	/* The owner matches later without telling us, so a message cannot be cancelled from here
	 * on. */
	if (!shm_lane_take_ticket(peer, ticket))
		return -ECANCELED;

	struct abi_peer_srx *owner = peer->iface->match.peer_srx;
	const bool tagged = message->flags & FI_TAGGED;
	struct abi_match match = { shm_peer_address(peer), message->size, message->tag };
	/* The owner's answer cannot be taken back, so all that may be needed is allocated first. */
	struct shm_unexp *unexp = shm_unexp_new(peer, message, bytes);
	struct abi_rx_entry *entry;
	int err;

	if (!unexp)
		return -EAGAIN;
	unexp->spare = util_pool_take(&peer->iface->match.queues->recvs);
	err = unexp->spare ? owner->owner_ops->get[tagged](owner, &match, &entry) : -FI_ENOMEM;
	if (err != -FI_ENOENT) {
		if (!err)
			found->recv = shm_peer_srx_recv(unexp, entry);
		shm_unexp_free(unexp);
		return err ? -EAGAIN : 0;
	}
	unexp->owners_entry = entry;
	entry->peer_context = unexp;
	entry->msg_size = message->size;
	entry->cq_data = message->data;
	entry->flags |= message->flags & FI_REMOTE_CQ_DATA;
	owner->owner_ops->queue[tagged](entry);
	found->unexp = unexp;
	return 0;
}

static void release_entry(struct shm_iface *iface, struct abi_rx_entry *entry)
{
	iface->match.peer_srx->owner_ops->free_entry(entry);
}

static void drop_entry(struct shm_unexp *unexp)
{
	release_entry(unexp->peer->iface, unexp->owners_entry);
}

const struct shm_matcher shm_peer_srx_matcher = { match_by_owner, drop_entry, release_entry };
