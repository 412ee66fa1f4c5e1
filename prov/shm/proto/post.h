/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Posting requests. Receives go to the matching queues. Sends and accesses go to their peer in
 * order, or queue until they can. With FI_TRIGGER, any request first waits for a counter.
 */
#ifndef SHM_PROTO_POST_H
#define SHM_PROTO_POST_H

#include "shm/core/op.h"

/* Takes a checked request: a receive, a peek or a claim. -FI_EBUSY: see peer.h. */
ssize_t shm_post_recv(struct shm_iface *iface, const struct shm_request *request);

/* Or -FI_ENOENT. */
int shm_recv_cancel(struct shm_iface *iface, const void *context);

/* Cancels all posted receives, unless they are a shared context's. */
void shm_recvs_cancel(struct shm_iface *iface);

/* Ends a posted receive. */
void shm_recv_fail(struct shm_iface *iface, struct util_recv *recv, int err);

/* Has another endpoint of a shared context look after the receives that are directed at peers. */
void shm_recvs_hand_over(struct shm_iface *from, struct shm_iface *to);

/* For a request of this many buffers. NULL: out of memory. */
static ALWAYS_INLINE struct util_recv *shm_recv_of(struct util_match_queues *queues,
						   const struct shm_request *request, size_t count)
{
	struct util_recv *recv = util_pool_take(&queues->recvs);

	if (!recv)
		return NULL;
	recv->flags = request->flags;
	recv->context = request->context;
	recv->len = request->len;
	recv->iov_count = (uint8_t)count;
	recv->whole = NULL;
	recv->iov[0] = count ? request->buffer.iov[0] : (struct iovec){ 0 };
	for (size_t i = 1; i < count; i++)
		recv->iov[i] = request->buffer.iov[i];
	return recv;
}

/*
 * Posts a plain receive of one buffer in host memory, unless a message awaits it. Without a place
 * for that, it does not search. -FI_EAGAIN: use shm_post_recv().
 */
static ALWAYS_INLINE int shm_recv_fast(struct shm_iface *iface, const struct shm_request *call,
				       struct util_unexp **found)
{
	struct util_match_queues *queues = iface->match.queues;
	struct util_match_kind *kind = util_match_kind(queues, call->flags);
	uint64_t source = UTIL_ANY_SOURCE;
	struct list *directed = NULL;
	struct util_recv *recv;

	if (unlikely((kind->unexpected.count && !found) || !shm_iface_is_live(iface) ||
		     (call->flags & (FI_MULTI_RECV | FI_TRIGGER)) || iface->match.peer_srx))
		return -FI_EAGAIN;
	if (call->addr != FI_ADDR_UNSPEC && (iface->caps & FI_DIRECTED_RECV)) {
		struct shm_peer *peer = shm_peer_if_known(iface, call->addr);

		if (unlikely(!peer || !load_relaxed(peer->alive)))
			return -FI_EAGAIN;
		source = peer->source;
		directed = &peer->directed;
	}

	const struct util_pattern pattern = { call->tag, call->ignore, source };

	if ((found && (*found = util_unexpected_find(&kind->unexpected, &pattern))) ||
	    unlikely(!queues->recvs.free))
		return -FI_EAGAIN;
	recv = shm_recv_of(queues, call, 1);
	recv->pattern = pattern;
	util_posted_add(&kind->posted, recv, directed);
	return 0;
}

/* The same with the search. It also takes a message that is here whole and fits. */
int shm_recv_plain(struct shm_iface *iface, const struct shm_request *call);

/* Takes a checked request. -FI_EBUSY: see peer.h. */
ssize_t shm_post(struct shm_iface *iface, const struct shm_request *request);

void shm_backlog_flush(struct shm_peer *peer);

/* Whether a post that got -FI_EAGAIN would get it again, so that the program may be waiting. */
bool shm_post_is_refusing(struct shm_peer *peer);

/* Cancels a request on which its peer has not begun, or gives -FI_ENOENT. */
int shm_request_cancel(struct shm_iface *iface, const void *context);

void shm_triggers_init(struct shm_iface *iface);
int shm_trigger_add(struct shm_iface *iface, const struct shm_request *request,
		    struct util_cntr *cntr, uint64_t threshold);

/* Posts the requests whose counters have got there. True if there were any. */
bool shm_triggers_run(struct shm_iface *iface);

/* Or -FI_ENOENT. */
int shm_trigger_cancel(struct shm_iface *iface, const void *context);
void shm_triggers_drop(struct shm_iface *iface);

#endif
