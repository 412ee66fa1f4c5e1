/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress/progress.h"

#include "shm/progress/dispatch.h"
#include "shm/progress/lifecycle.h"
#include "shm/proto/rx.h"
#include "shm/proto/trigger.h"
#include "shm/proto/tx.h"
#include "shm/transport/cma.h"

bool shm_progress_end_sessions(struct shm_ep *ep)
{
	bool ended = false;

	if (ep->owner)
		return false;
	list_for_each (at, &ep->busy) {
		struct shm_peer *peer = container_of(at, struct shm_peer, busy);

		ended |= shm_session_is_ending(peer) && shm_session_end(peer);
	}
	return ended;
}

static bool needs_lane(const struct shm_peer *peer)
{
	return peer->backlog_len || !list_empty(&peer->replies) || !list_empty(&peer->pulls);
}

/* False if the peer still has no lane, and all that needs one waits on. */
static bool retry_connect(struct shm_peer *peer)
{
	int err;

	if (!needs_lane(peer) || os_coarse_now() < peer->session.tx_retry_at)
		return false;
	err = shm_session_connect(peer);
	if (err && err != -FI_EAGAIN && err != -FI_EBUSY)
		shm_session_fail_tx(peer, -err);
	return err != -FI_EAGAIN;
}

static bool has_pending_work(struct shm_peer *peer)
{
	if (peer->refused_len && !peer->backlog_len &&
	    (!peer->out.at.lane ||
	     (!shm_peer_has_xoff(peer) && shm_lane_reserve(peer, peer->refused_len - 1))))
		peer->refused_len = 0;
	return shm_session_is_ending(peer) || needs_lane(peer) || peer->refused_len ||
	       peer->assist.size;
}

static bool do_pending_work(struct shm_peer *peer)
{
	const uint32_t stamp = peer->out.at.stamp;
	const uint32_t chunk = peer->copy.next;
	const size_t backlog = peer->backlog_len;
	bool worked = peer->assist.size;

	if (shm_session_is_ending(peer))
		return shm_session_end(peer);
	if (peer->assist.size)
		shm_copy_assist(peer);
	if (!peer->out.at.lane)
		return retry_connect(peer) || worked;
	if (!list_empty(&peer->pulls))
		worked |= shm_rndv_progress(peer);
	shm_replies_flush(peer);
	shm_backlog_flush(peer);
	return worked || stamp != peer->out.at.stamp || chunk < peer->copy.next ||
	       backlog != peer->backlog_len;
}

NOINLINE bool shm_progress_pending(struct shm_ep *ep)
{
	bool worked = shm_triggers_run(ep);

	for (size_t left = min_u64(ep->busy_count, SHM_LANES_PER_POLL); left--;) {
		struct shm_peer *peer = list_first(&ep->busy, struct shm_peer, busy);

		list_move(&ep->busy, &peer->busy);
		worked |= do_pending_work(peer);
		if (has_pending_work(peer))
			continue;
		list_remove(&peer->busy);
		ep->busy_count--;
		shm_peer_update_can_send(peer);
		worked = true;
	}
	return worked;
}

bool shm_progress(struct util_source *source)
{
	struct shm_ep *ep = container_of(source, struct shm_ep, source);
	unsigned int left = SHM_LANES_PER_POLL;
	bool worked = false;

	if (unlikely(!shm_iface_is_live(ep)))
		return false;
	if (unlikely(load_relaxed(&ep->port->summary)))
		shm_poll_doorbells(ep);
	for (struct list *at = ep->hot.next; at != &ep->hot; at = at->next) {
		struct shm_peer *peer = container_of(at, struct shm_peer, hot);
		const uint64_t head = lane_peek(&peer->in);

		if (head)
			worked |= shm_read_lane(peer, head);
		else
			shm_lane_idle(peer);
		if (unlikely(!--left) && at->next != &ep->hot) {
			/* The next poll starts where this one stops. */
			list_move(at->next, &ep->hot);
			break;
		}
	}
	if (unlikely(ep->busy_count || !list_empty(&ep->fired)))
		worked |= shm_progress_pending(ep);
	return worked;
}

void shm_progress_drain(struct shm_ep *ep)
{
	if (ep->owner || !shm_iface_is_live(ep))
		return;
	shm_read_all_lanes(ep);
	shm_progress_pending(ep);
}
