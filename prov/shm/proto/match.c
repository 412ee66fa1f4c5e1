/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/match.h"

#include "shm/proto/unexpected.h"
#include "shm/transport/lane_io.h"

#include <errno.h>

static int match_own(struct shm_peer *peer, const struct util_message *message, size_t bytes,
		     uint16_t ticket, struct shm_match *found)
{
	struct util_match_queues *queues = peer->iface->match.queues;
	struct util_match_kind *kind = util_match_kind(queues, message->flags);
	struct util_recv *recv = util_posted_find(&kind->posted, message->tag, message->source);

	if (!recv) {
		found->unexp = shm_unexp_new(peer, message, bytes);
		if (found->unexp)
			util_unexpected_add(&kind->unexpected, &found->unexp->base);
		return found->unexp ? 0 : -EAGAIN;
	}
	if ((recv->flags & FI_MULTI_RECV) && !util_pool_ready(&queues->recvs))
		return -EAGAIN;
	if (!shm_lane_take_ticket(peer, ticket))
		return -ECANCELED;
	if (recv->flags & FI_MULTI_RECV)
		recv = util_match_carve(queues, recv, message->size);
	else
		util_posted_remove(&kind->posted, recv);
	found->recv = recv;
	return 0;
}

static void drop_own(struct shm_unexp *unexp)
{
	util_match_dequeue(unexp->peer->iface->match.queues, &unexp->base);
}

static const struct shm_matcher own_matcher = { match_own, drop_own };

void shm_match_init(struct shm_iface *iface)
{
	iface->match.matcher = &own_matcher;
	iface->match.queues = &iface->match.own_queues;
	util_match_init(&iface->match.own_queues);
	list_init(&iface->match.sharers);
}

void shm_match_import(struct shm_iface *iface, const struct shm_matcher *matcher,
		      struct abi_peer_srx *owner)
{
	iface->match.matcher = matcher;
	iface->match.peer_srx = owner;
}

void shm_match_share(struct shm_iface *iface, struct shm_iface *srx)
{
	list_append(&srx->match.sharers, &iface->match.sharers);
	iface->match.queues = srx->match.queues;
}

void shm_match_unshare(struct shm_iface *iface)
{
	list_remove(&iface->match.sharers);
}
