/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a program asks of the receive queues: receives, peeks, claims and cancellations. */
#include "shm/core/comp.h"
#include "shm/proto/message.h"
#include "shm/proto/post.h"
#include "shm/proto/session.h"

static struct shm_unexp *unexp_of(struct util_unexp *base)
{
	return base ? container_of(base, struct shm_unexp, base) : NULL;
}

/* The peer is NULL for any source. */
static int pattern_of(struct shm_iface *iface, const struct shm_request *request,
		      struct util_pattern *pattern, struct shm_peer **peer)
{
	int err;

	*pattern = (struct util_pattern){ request->tag, request->ignore, UTIL_ANY_SOURCE };
	*peer = NULL;
	if (request->addr == FI_ADDR_UNSPEC || !(iface->caps & FI_DIRECTED_RECV))
		return 0;
	err = shm_peer_resolve(iface, request->addr, peer);
	if (!err)
		pattern->source = (*peer)->source;
	return err;
}

/* The oldest message that a pattern accepts, which its sender can then no longer cancel. */
static struct shm_unexp *find_message(struct util_match_kind *kind,
				      const struct util_pattern *pattern)
{
	struct shm_unexp *unexp;

	do
		unexp = unexp_of(util_unexpected_find(&kind->unexpected, pattern));
	while (unexp && shm_unexp_commit(unexp));
	return unexp;
}

void shm_recv_fail(struct shm_iface *iface, struct util_recv *recv, int err)
{
	struct fi_cq_tagged_entry entry;

	if (util_match_withdraw(iface->match.queues, recv, &entry))
		shm_fail_rx(iface, &entry, err);
}

/* Completes a call that has looked at a message without receiving it. */
static void report(const struct shm_unexp *unexp, void *context)
{
	const struct util_message *message = &unexp->base.message;
	const struct fi_cq_tagged_entry entry = { context, message->flags, message->size,
						  NULL,	   message->data,  message->tag };

	shm_report_rx(unexp->peer, &entry, 0, 0);
}

/* Takes a message out of its queue, into a receive or with NULL into nothing. */
static void deliver(struct shm_iface *iface, struct shm_unexp *unexp, struct util_recv *recv)
{
	util_match_dequeue(iface->match.queues, &unexp->base);
	shm_unexp_deliver(unexp, recv);
}

static int take_buffered(struct util_unexp *found, const struct shm_request *call)
{
	const struct util_message *message = &found->message;
	struct shm_unexp *unexp = unexp_of(found);
	void *buf = call->buffer.iov[0].iov_base;
	struct fi_cq_tagged_entry *entry = unexp->op || unexp->err || message->size > call->len ?
						   NULL :
						   shm_place_rx(unexp->peer, call->flags);

	if (!entry)
		return -FI_EAGAIN;
	copy_bytes(buf, unexp->bytes, message->size);
	*entry = (struct fi_cq_tagged_entry){ call->context, message->flags, message->size,
					      buf,	     message->data,  message->tag };
	util_match_dequeue(unexp->peer->iface->match.queues, found);
	shm_unexp_free(unexp);
	return 0;
}

int shm_recv_plain(struct shm_iface *iface, const struct shm_request *call)
{
	struct util_unexp *found = NULL;
	const int err = shm_recv_fast(iface, call, &found);

	return found ? take_buffered(found, call) : err;
}

static ssize_t peek(struct shm_iface *iface, const struct shm_request *request)
{
	struct util_match_kind *kind = util_match_kind(iface->match.queues, request->flags);
	struct util_pattern pattern;
	struct shm_unexp *unexp;
	struct shm_peer *peer;
	const int err = pattern_of(iface, request, &pattern, &peer);

	if (err)
		return err;
	unexp = find_message(kind, &pattern);
	if (!unexp) {
		shm_fail_rx(iface,
			    &(struct fi_cq_tagged_entry){ request->context,
							  request->flags & SHM_KIND_FLAGS,
							  .tag = request->tag },
			    -FI_ENOMSG);
		return 0;
	}
	report(unexp, request->context);
	if (request->flags & FI_DISCARD)
		deliver(iface, unexp, NULL);
	else if (request->flags & FI_CLAIM)
		util_match_claim(iface->match.queues, &unexp->base, request->context);
	return 0;
}

static ssize_t take_claimed(struct shm_iface *iface, const struct shm_request *request)
{
	struct shm_unexp *unexp =
		unexp_of(util_match_claimed_by(iface->match.queues, request->context));
	struct util_recv *recv;

	if (!unexp)
		return util_err(FI_EINVAL, FI_LOG_EP_DATA,
				"no message is claimed: pass the context of a FI_PEEK | FI_CLAIM");
	if (request->flags & FI_DISCARD) {
		report(unexp, request->context);
		deliver(iface, unexp, NULL);
		return 0;
	}
	recv = shm_recv_of(iface->match.queues, request, request->buffer.count);
	if (!recv)
		return util_no_memory(FI_LOG_EP_DATA);
	deliver(iface, unexp, recv);
	return 0;
}

static void post_multi(struct shm_iface *iface, struct util_recv *buffer, struct list *directed)
{
	struct util_match_queues *queues = iface->match.queues;
	struct util_match_kind *kind = util_match_kind(queues, buffer->flags);
	struct shm_unexp *found;
	bool posted = true;

	buffer->holds = 1;
	util_posted_add(&kind->posted, buffer, directed);
	while (posted && (found = find_message(kind, &buffer->pattern))) {
		struct util_recv *piece;

		/* To pass a message over would break the order, so the buffer ends here. */
		if (util_pool_reserve(&queues->recvs)) {
			shm_recv_fail(iface, buffer, -FI_ENOMEM);
			break;
		}
		piece = util_match_carve(queues, buffer, found->base.message.size);
		posted = list_linked(&buffer->node.link);
		deliver(iface, found, piece);
	}
}

ssize_t shm_post_recv(struct shm_iface *iface, const struct shm_request *request)
{
	struct util_match_kind *kind = util_match_kind(iface->match.queues, request->flags);
	struct util_pattern pattern;
	struct shm_unexp *found;
	struct shm_peer *peer;
	struct util_recv *recv;
	int err;

	if (iface->match.peer_srx)
		return util_err(FI_ENOSYS, FI_LOG_EP_DATA,
				"with FI_PEER, post receives to the owner");
	if (request->flags & FI_PEEK)
		return peek(iface, request);
	if (request->flags & FI_CLAIM)
		return take_claimed(iface, request);
	err = pattern_of(iface, request, &pattern, &peer);
	if (err)
		return err;
	found = request->flags & FI_MULTI_RECV ? NULL : find_message(kind, &pattern);
	/* It is meant for whoever has the name now, and fails with that one. */
	if (!found && peer && shm_session_watch(peer))
		return -FI_EBUSY;
	recv = shm_recv_of(iface->match.queues, request, request->buffer.count);
	if (!recv)
		return util_no_memory(FI_LOG_EP_DATA);
	recv->pattern = pattern;
	if (found)
		deliver(iface, found, recv);
	else if (recv->flags & FI_MULTI_RECV)
		post_multi(iface, recv, peer ? &peer->directed : NULL);
	else
		util_posted_add(&kind->posted, recv, peer ? &peer->directed : NULL);
	return 0;
}

void shm_recvs_hand_over(struct shm_iface *from, struct shm_iface *to)
{
	list_for_each (at, &from->peers.all) {
		struct shm_peer *peer = container_of(at, struct shm_peer, link);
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

int shm_recv_cancel(struct shm_iface *iface, const void *context)
{
	struct util_match_kind *kinds = iface->match.queues->kinds;
	struct util_recv *recv = util_posted_find_context(&kinds[0].posted, context);

	if (!recv)
		recv = util_posted_find_context(&kinds[1].posted, context);
	if (recv)
		shm_recv_fail(iface, recv, -FI_ECANCELED);
	return recv ? 0 : -FI_ENOENT;
}

static void cancel(struct util_recv *recv, void *iface)
{
	shm_recv_fail(iface, recv, -FI_ECANCELED);
}

void shm_recvs_cancel(struct shm_iface *iface)
{
	for (size_t tagged = 0; tagged < 2 && !list_linked(&iface->match.sharers); tagged++)
		util_posted_visit(&iface->match.queues->kinds[tagged].posted, cancel, iface);
}
