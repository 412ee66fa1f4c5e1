/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a program asks of the inbox: receives, peeks, claims and cancellations. */
#include "shm/receive.h"

static struct shm_arrival *arrival_of(struct util_arrival *base)
{
	return base ? owner_of(base, struct shm_arrival, base) : NULL;
}

static int pattern_of(struct shm_ep *ep, const struct shm_request *request,
		      struct util_pattern *pattern)
{
	struct shm_peer *peer;
	int err;

	*pattern = (struct util_pattern){ request->tag, request->ignore, UTIL_ANY_SOURCE };
	if (request->addr == FI_ADDR_UNSPEC || !(ep->caps & FI_DIRECTED_RECV))
		return 0;
	err = shm_peer_resolve(ep, request->addr, &peer);
	if (!err)
		pattern->source = peer->source;
	return err;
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
	const int err = pattern_of(ep, request, &pattern);

	if (err)
		return err;
	if (ep->port)
		ep->source.ops->poll(&ep->source);
	arrival = arrival_of(util_unexpected_find(&queues->unexpected, &pattern));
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

static ssize_t post_multi(struct util_inbox *inbox, struct util_recv *buffer)
{
	struct util_queues *queues = util_inbox_queues(inbox, buffer->flags);
	struct util_arrival *found;
	bool posted = true;

	buffer->holds = 1;
	util_posted_add(&queues->posted, buffer);
	while (posted && (found = util_unexpected_find(&queues->unexpected, &buffer->pattern))) {
		struct util_recv *piece;

		/* To pass a message over would break the order, so the buffer ends here. */
		if (!util_pool_ready(&inbox->recvs)) {
			struct fi_cq_tagged_entry entry;

			if (util_inbox_withdraw(inbox, buffer, &entry))
				shm_fail_rx(arrival_of(found)->peer->ep, &entry, FI_ENOMEM);
			break;
		}
		piece = util_inbox_carve(inbox, buffer, found->message.size);
		posted = list_linked(&buffer->node.link);
		util_inbox_dequeue(inbox, found);
		shm_arrival_deliver(arrival_of(found), piece);
	}
	return 0;
}

ssize_t shm_post_recv(struct shm_ep *ep, const struct shm_request *request)
{
	struct util_queues *queues = util_inbox_queues(ep->inbox, request->flags);
	struct util_pattern pattern;
	struct util_arrival *found;
	struct util_recv *recv;
	int err;

	if (ep->owner)
		return util_refuse(FI_ENOSYS, FI_LOG_EP_DATA,
				   "with FI_PEER, post receives to the owner");
	if (request->flags & FI_PEEK)
		return peek(ep, request);
	if (request->flags & FI_CLAIM)
		return take_claimed(ep, request);
	err = pattern_of(ep, request, &pattern);
	if (err)
		return err;
	recv = recv_of(ep, request);
	if (!recv)
		return util_no_memory(FI_LOG_EP_DATA);
	recv->pattern = pattern;
	if (recv->flags & FI_MULTI_RECV)
		return post_multi(ep->inbox, recv);
	found = util_unexpected_find(&queues->unexpected, &pattern);
	if (found) {
		util_inbox_dequeue(ep->inbox, found);
		shm_arrival_deliver(arrival_of(found), recv);
	} else {
		util_posted_add(&queues->posted, recv);
	}
	return 0;
}

struct cancellation {
	struct shm_ep *ep;
	const void *context;
};

static bool cancel_if_named(struct util_recv *recv, void *arg)
{
	const struct cancellation *cancellation = arg;
	struct fi_cq_tagged_entry entry;

	if (recv->context != cancellation->context)
		return false;
	if (util_inbox_withdraw(cancellation->ep->inbox, recv, &entry))
		shm_fail_rx(cancellation->ep, &entry, FI_ECANCELED);
	return true;
}

bool shm_recv_cancel(struct shm_ep *ep, const void *context)
{
	return util_inbox_visit(ep->inbox, cancel_if_named, &(struct cancellation){ ep, context });
}
