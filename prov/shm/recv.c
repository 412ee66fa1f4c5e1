/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a program asks of the inbox: receives, peeks, claims and cancellations. */
#include "shm/receive.h"

static struct shm_arrival *arrival_of(struct util_arrival *base)
{
	return base ? owner_of(base, struct shm_arrival, base) : NULL;
}

/* The peer is NULL for any source. */
static int pattern_of(struct shm_ep *ep, const struct shm_request *request,
		      struct util_pattern *pattern, struct shm_peer **peer)
{
	int err;

	*pattern = (struct util_pattern){ request->tag, request->ignore, UTIL_ANY_SOURCE };
	*peer = NULL;
	if (request->addr == FI_ADDR_UNSPEC || !(ep->caps & FI_DIRECTED_RECV))
		return 0;
	err = shm_peer_resolve(ep, request->addr, peer);
	if (!err)
		pattern->source = (*peer)->source;
	return err;
}

/* The oldest message that a pattern accepts, which its sender can then no longer cancel. */
static struct shm_arrival *find_message(struct util_queues *queues,
					const struct util_pattern *pattern)
{
	struct shm_arrival *arrival;

	do
		arrival = arrival_of(util_unexpected_find(&queues->unexpected, pattern));
	while (arrival && !shm_arrival_commit(arrival));
	return arrival;
}

void shm_recv_fail(struct shm_ep *ep, struct util_recv *recv, int err)
{
	struct fi_cq_tagged_entry entry;

	if (util_inbox_withdraw(ep->inbox, recv, &entry))
		shm_fail_rx(ep, &entry, err);
}

/* Completes a call that has looked at a message without receiving it. */
static void report(const struct shm_arrival *arrival, void *context)
{
	const struct util_message *message = &arrival->base.message;
	const struct fi_cq_tagged_entry entry = { context, message->flags, message->size,
						  NULL,	   message->data,  message->tag };

	shm_report_rx(arrival->peer, &entry, 0, 0);
}

static void discard(struct shm_ep *ep, struct shm_arrival *arrival)
{
	util_inbox_dequeue(ep->inbox, &arrival->base);
	shm_arrival_deliver(arrival, NULL);
}

static ssize_t peek(struct shm_ep *ep, const struct shm_request *request)
{
	struct util_queues *queues = util_inbox_queues(ep->inbox, request->flags);
	struct util_pattern pattern;
	struct shm_arrival *arrival;
	struct shm_peer *peer;
	const int err = pattern_of(ep, request, &pattern, &peer);

	if (err)
		return err;
	arrival = find_message(queues, &pattern);
	if (!arrival) {
		shm_fail_rx(ep,
			    &(struct fi_cq_tagged_entry){ request->context,
							  request->flags & SHM_KIND_FLAGS,
							  .tag = request->tag },
			    FI_ENOMSG);
		return 0;
	}
	report(arrival, request->context);
	if (request->flags & FI_DISCARD)
		discard(ep, arrival);
	else if (request->flags & FI_CLAIM)
		util_inbox_claim(ep->inbox, &arrival->base, request->context);
	return 0;
}

static struct util_recv *recv_of(struct shm_ep *ep, const struct shm_request *request)
{
	struct util_recv *recv = util_pool_take(&ep->inbox->recvs);

	if (!recv)
		return NULL;
	recv->flags = request->flags;
	recv->context = request->context;
	recv->len = request->len;
	recv->iov_count = (uint8_t)request->buffer.count;
	recv->whole = NULL;
	recv->iov[0] = (struct iovec){ 0 };
	for (size_t i = 0; i < request->buffer.count; i++)
		recv->iov[i] = request->buffer.iov[i];
	return recv;
}

static ssize_t take_claimed(struct shm_ep *ep, const struct shm_request *request)
{
	struct shm_arrival *arrival =
		arrival_of(util_inbox_claimed_by(ep->inbox, request->context));
	struct util_recv *recv;

	if (!arrival)
		return util_refuse(
			FI_EINVAL, FI_LOG_EP_DATA,
			"no message is claimed: pass the context of a FI_PEEK | FI_CLAIM");
	if (request->flags & FI_DISCARD) {
		report(arrival, request->context);
		discard(ep, arrival);
		return 0;
	}
	recv = recv_of(ep, request);
	if (!recv)
		return util_no_memory(FI_LOG_EP_DATA);
	util_inbox_dequeue(ep->inbox, &arrival->base);
	shm_arrival_deliver(arrival, recv);
	return 0;
}

static void post_multi(struct shm_ep *ep, struct util_recv *buffer, struct list *directed)
{
	struct util_inbox *inbox = ep->inbox;
	struct util_queues *queues = util_inbox_queues(inbox, buffer->flags);
	struct shm_arrival *found;
	bool posted = true;

	buffer->holds = 1;
	util_posted_add(&queues->posted, buffer, directed);
	while (posted && (found = find_message(queues, &buffer->pattern))) {
		struct util_recv *piece;

		/* To pass a message over would break the order, so the buffer ends here. */
		if (!util_pool_ready(&inbox->recvs)) {
			shm_recv_fail(ep, buffer, FI_ENOMEM);
			break;
		}
		piece = util_inbox_carve(inbox, buffer, found->base.message.size);
		posted = list_linked(&buffer->node.link);
		util_inbox_dequeue(inbox, &found->base);
		shm_arrival_deliver(found, piece);
	}
}

ssize_t shm_post_recv(struct shm_ep *ep, const struct shm_request *request)
{
	struct util_queues *queues = util_inbox_queues(ep->inbox, request->flags);
	struct util_pattern pattern;
	struct shm_arrival *found;
	struct shm_peer *peer;
	struct util_recv *recv;
	int err;

	if (ep->owner)
		return util_refuse(FI_ENOSYS, FI_LOG_EP_DATA,
				   "with FI_PEER, post receives to the owner");
	if (request->flags & FI_PEEK)
		return peek(ep, request);
	if (request->flags & FI_CLAIM)
		return take_claimed(ep, request);
	err = pattern_of(ep, request, &pattern, &peer);
	if (err)
		return err;
	found = request->flags & FI_MULTI_RECV ? NULL : find_message(queues, &pattern);
	/* It is meant for whoever has the name now, and fails with that one. */
	if (!found && peer && shm_session_watch(peer))
		return -FI_EBUSY;
	recv = recv_of(ep, request);
	if (!recv)
		return util_no_memory(FI_LOG_EP_DATA);
	recv->pattern = pattern;
	if (found) {
		util_inbox_dequeue(ep->inbox, &found->base);
		shm_arrival_deliver(found, recv);
	} else if (recv->flags & FI_MULTI_RECV) {
		post_multi(ep, recv, peer ? &peer->directed : NULL);
	} else {
		util_posted_add(&queues->posted, recv, peer ? &peer->directed : NULL);
	}
	return 0;
}

void shm_recvs_hand_over(struct shm_ep *from, struct shm_ep *to)
{
	list_for_each (at, &from->peers) {
		struct shm_peer *peer = owner_of(at, struct shm_peer, link);
		struct shm_peer *heir =
			list_empty(&peer->directed) ?
				NULL :
				shm_peer_get(to, peer->node.hash, peer->source, peer->name);

		if (!heir)
			continue;
		list_splice(&heir->directed, &peer->directed);
		if (peer->session.state != SHM_SESSION_UNSEEN)
			shm_session_expect(heir);
	}
}

struct cancellation {
	struct shm_ep *ep;
	const void *context;
};

static bool cancel_if_named(struct util_recv *recv, void *arg)
{
	const struct cancellation *cancellation = arg;

	if (recv->context != cancellation->context)
		return false;
	shm_recv_fail(cancellation->ep, recv, FI_ECANCELED);
	return true;
}

bool shm_recv_cancel(struct shm_ep *ep, const void *context)
{
	return util_inbox_visit(ep->inbox, cancel_if_named, &(struct cancellation){ ep, context });
}
