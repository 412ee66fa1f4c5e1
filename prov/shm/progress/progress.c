/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress/progress.h"

#include "shm/progress/dispatch.h"
#include "shm/progress/lifecycle.h"
#include "shm/proto/reply.h"
#include "shm/proto/rx.h"
#include "shm/proto/trigger.h"
#include "shm/proto/tx.h"
#include "shm/transport/active.h"
#include "shm/transport/cma.h"
#include "shm/transport/session.h"

/* Getting a lane or ending a session takes some tens of microseconds. */
#define SLOW_PEERS_PER_POLL 4

bool shm_progress_end_sessions(struct shm_iface *iface)
{
	bool ended = false;

	if (iface->match.peer_srx)
		return false;
	list_for_each (at, &iface->pending.peers) {
		struct shm_peer *peer = container_of(at, struct shm_peer, pending_link);

		ended |= shm_session_is_ending(peer) && shm_session_end(peer);
	}
	return ended;
}

static bool needs_lane(const struct shm_peer *peer)
{
	return peer->ops.backlog_len || !list_empty(&peer->ops.replies) ||
	       !list_empty(&peer->ops.matched);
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
	return shm_send_is_refusing(peer) || shm_session_is_ending(peer) || needs_lane(peer) ||
	       peer->cma.assist.size;
}

static bool do_pending_work(struct shm_peer *peer)
{
	const uint32_t stamp = peer->tx.writer.at.stamp;
	const uint32_t chunk = peer->cma.copy.next;
	const size_t backlog = peer->ops.backlog_len;
	bool worked = peer->cma.assist.size;

	shm_session_check(peer);
	if (shm_session_is_ending(peer))
		return shm_session_end(peer);
	if (peer->cma.assist.size)
		shm_copy_assist(peer);
	if (!peer->session.map && shm_rx_lane(peer) && peer->removed && !shm_session_watch(peer) &&
	    peer->session.map)
		shm_doorbell_wake_writer(peer);
	if (!shm_tx_lane(peer))
		worked |= retry_connect(peer);
	if (!shm_tx_lane(peer))
		return worked;
	if (!list_empty(&peer->ops.matched))
		worked |= shm_rndv_progress(peer);
	shm_replies_flush(peer);
	shm_backlog_flush(peer);
	return worked || stamp != peer->tx.writer.at.stamp || chunk < peer->cma.copy.next ||
	       backlog != peer->ops.backlog_len;
}

NOINLINE bool shm_progress_pending(struct shm_iface *iface)
{
	bool worked = shm_triggers_run(iface);
	size_t slow_left = SLOW_PEERS_PER_POLL;

	for (size_t left = min_u64(iface->pending.count, SHM_LANES_PER_POLL);
	     left-- && slow_left;) {
		struct shm_peer *peer =
			list_first(&iface->pending.peers, struct shm_peer, pending_link);

		const bool slow = shm_session_is_ending(peer) || !shm_tx_lane(peer) ||
				  !load_relaxed(peer->alive);
		const bool did = do_pending_work(peer);

		worked |= did;
		slow_left -= slow && did;
		const bool has_more = has_pending_work(peer);

		shm_peer_unschedule(peer, has_more);
		worked |= !has_more;
	}
	return worked;
}

bool shm_progress(struct util_source *source)
{
	struct shm_iface *iface = container_of(source, struct shm_iface, waits.source);
	unsigned int left = SHM_LANES_PER_POLL;
	bool worked = false;

	if (unlikely(!shm_iface_is_live(iface)))
		return false;
	if (unlikely(load_relaxed(&iface->port->summary)))
		shm_poll_doorbells(iface);
	for (struct list *at = iface->active.peers.next; at != &iface->active.peers;
	     at = at->next) {
		struct shm_peer *peer = container_of(at, struct shm_peer, active.link);
		const uint64_t head = lane_peek(&peer->rx.cursor);

		if (head)
			worked |= shm_read_lane(peer, head);
		else
			shm_lane_idle(peer);
		if (unlikely(!--left) && at->next != &iface->active.peers) {
			shm_active_resume_at(iface, at->next);
			break;
		}
	}
	if (unlikely(iface->pending.count || !list_empty(&iface->triggers.fired)))
		worked |= shm_progress_pending(iface);
	return worked;
}

void shm_progress_drain(struct shm_iface *iface)
{
	if (iface->match.peer_srx || !shm_iface_is_live(iface))
		return;
	shm_read_all_lanes(iface);
	shm_progress_pending(iface);
}

void shm_progress_flush_replies(struct shm_iface *iface)
{
	list_for_each (at, &iface->pending.peers) {
		struct shm_peer *peer = container_of(at, struct shm_peer, pending_link);

		if (!list_empty(&peer->ops.replies) &&
		    (shm_tx_lane(peer) || !shm_session_connect(peer)))
			shm_replies_flush(peer);
	}
}
