/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress/progress.h"

#include "shm/core/addr.h"
#include "shm/proto/cm.h"
#include "shm/proto/post.h"
#include "shm/proto/session.h"
#include "shm/transport/copy.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/remote.h"

#define LANES_PER_POLL 32
/* Getting a lane or ending a session takes some tens of microseconds. */
#define SLOW_PEERS_PER_POLL 4

/*
 * A scalable endpoint outlives each of its contexts, and has a port of its own to show that. Gives
 * 0 if that port's peer has taken over the receives, -FI_EAGAIN if it may yet, or -FI_ENOENT.
 */
static NOINLINE int pass_to_scalable(struct shm_peer *context)
{
	const struct shm_session *session = &context->session;
	const uint64_t id = shm_context_id(context->source, SHM_SCALABLE_PORT);
	struct shm_peer *whole;
	enum seg_state state;

	if ((session->incarnation && !session->family) || context->node.hash == id)
		return -FI_ENOENT;
	state = shm_port_probe(id);
	if (state == SEG_ABSENT || state == SEG_STALE || (state == SEG_UNKNOWN && !session->family))
		return -FI_ENOENT;
	whole = shm_peer_get(context->iface, id, context->source, context->name);
	if (!whole || shm_session_watch(whole))
		return -FI_EAGAIN;
	if (whole->session.state == SHM_SESSION_OPEN && session->family &&
	    whole->session.family != session->family)
		return -FI_ENOENT;
	shm_session_expect(whole);
	list_splice(&whole->directed, &context->directed);
	return 0;
}

int shm_progress_fail_recvs(struct shm_peer *peer)
{
	struct shm_iface *iface = peer->iface;
	const int err = list_empty(&peer->directed) ? 0 : pass_to_scalable(peer);

	if (err != -FI_ENOENT)
		return err;
	/* After a close they stay posted, as over other transports, for whoever has the name next.
	 */
	if (peer->session.closed_at)
		return 0;
	/* Its messages may be from another context, or at another sharer of our queues. */
	shm_read_all_lanes(iface, NEVER);
	list_for_each (at, &iface->match.sharers) {
		struct shm_iface *other = container_of(at, struct shm_iface, match.sharers);

		if (other->port && shm_iface_is_live(other))
			shm_read_all_lanes(other, NEVER);
	}
	/* That may have brought a new holder of the name. */
	while (shm_session_has_ended(peer) && !peer->session.closed_at &&
	       !list_empty(&peer->directed))
		shm_recv_fail(iface, list_first(&peer->directed, struct util_recv, directed),
			      peer->session.rx_err);
	return 0;
}

int shm_progress_end_session(struct shm_peer *peer)
{
	if (peer->session.state == SHM_SESSION_CLOSING) {
		if (shm_read_all_from(peer) || shm_session_finish(peer))
			return -FI_EAGAIN;
		/* A listener's last act may have been to accept us. */
		if (peer->iface->cm.state == SHM_CONNECTING)
			shm_read_all_lanes(peer->iface, NEVER);
		shm_cm_check(peer->iface);
	}
	if (!shm_session_is_ending(peer))
		return 0;
	if (shm_progress_fail_recvs(peer))
		return -FI_EAGAIN;
	shm_session_end_lingering(peer);
	return 0;
}

bool shm_progress_end_sessions(struct shm_iface *iface)
{
	bool ended = false;

	if (iface->match.peer_srx)
		return false;
	list_for_each (at, &iface->pending.peers) {
		struct shm_peer *peer = container_of(at, struct shm_peer, pending_link);

		ended |= shm_session_is_ending(peer) && !shm_progress_end_session(peer);
	}
	return ended;
}

static bool needs_lane(const struct shm_peer *peer)
{
	return peer->ops.backlog_len || !list_empty(&peer->ops.replies) ||
	       !list_empty(&peer->ops.matched);
}

/* Says whether anything happened. */
static bool retry_connect(struct shm_peer *peer)
{
	int err;

	if (!needs_lane(peer) || os_coarse_now() < peer->session.tx_retry_at)
		return false;
	err = shm_session_connect(peer);
	if (err && err != -FI_EAGAIN && err != -FI_EBUSY)
		shm_session_fail_tx(peer, err);
	return err != -FI_EAGAIN;
}

static bool has_pending_work(struct shm_peer *peer)
{
	return shm_post_is_refusing(peer) || shm_session_is_ending(peer) || needs_lane(peer) ||
	       peer->copy.assist.size;
}

static int resume_first(const struct list *queue)
{
	struct shm_op *op = list_first(queue, struct shm_op, link);

	return list_empty(queue) ? -FI_EAGAIN : op->proto->resume(op);
}

static void flush_replies(struct shm_peer *peer)
{
	while (!resume_first(&peer->ops.replies))
		continue;
}

/* Says whether anything happened. */
static bool do_pending_work(struct shm_peer *peer)
{
	const uint32_t stamp = peer->tx.writer.at.stamp;
	const uint32_t steps = peer->copy.steps;
	const size_t backlog = peer->ops.backlog_len;
	bool worked = false;

	shm_session_check(peer);
	if (shm_session_is_ending(peer))
		return !shm_progress_end_session(peer);
	if (peer->copy.assist.size)
		shm_copy_assist(peer);
	if (!peer->session.map && shm_rx_lane(peer) && peer->removed && !shm_session_watch(peer) &&
	    peer->session.map)
		shm_doorbell_wake_writer(peer);
	if (!shm_tx_lane(peer))
		worked = retry_connect(peer);
	if (!shm_tx_lane(peer))
		return worked || steps != peer->copy.steps;
	resume_first(&peer->ops.matched);
	flush_replies(peer);
	shm_backlog_flush(peer);
	if (stamp != peer->tx.writer.at.stamp && peer->ops.accesses)
		shm_remote_call(peer);
	return worked || stamp != peer->tx.writer.at.stamp || steps != peer->copy.steps ||
	       backlog != peer->ops.backlog_len;
}

static NOINLINE bool poll_pending(struct shm_iface *iface)
{
	bool worked = shm_triggers_run(iface);
	size_t slow_left = SLOW_PEERS_PER_POLL;

	for (size_t left = min_u64(iface->pending.count, LANES_PER_POLL); left-- && slow_left;) {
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

static ALWAYS_INLINE bool poll_lane(struct shm_peer *peer)
{
	const uint64_t head = lane_peek(&peer->rx.cursor);

	if (head)
		return !shm_read_lane(peer, head);
	shm_lane_idle(peer);
	return false;
}

static ALWAYS_INLINE bool poll_iface(struct shm_iface *iface, bool holds_off)
{
	unsigned int left = LANES_PER_POLL;
	bool worked = false;

	if (unlikely(!shm_iface_is_live(iface)))
		return false;
	store_relaxed(&iface->polled, true);
	if (unlikely(load_relaxed(&iface->port->summary)))
		shm_poll_doorbells(iface);
	for (struct list *at = iface->active.peers.next; at != &iface->active.peers;
	     at = at->next) {
		struct shm_peer *peer = container_of(at, struct shm_peer, active.link);

		if (!holds_off || !shm_lane_is_held_off(peer))
			worked |= poll_lane(peer);
		if (unlikely(!--left) && at->next != &iface->active.peers) {
			/* The next poll starts with that lane. */
			list_move(at->next, &iface->active.peers);
			break;
		}
	}
	if (unlikely(iface->pending.count || !list_empty(&iface->triggers.fired)))
		worked |= poll_pending(iface);
	return worked;
}

bool shm_progress(struct util_source *source)
{
	return poll_iface(container_of(source, struct shm_iface, waits.source), true);
}

bool shm_progress_at_once(struct shm_iface *iface)
{
	return poll_iface(iface, false);
}

bool shm_progress_all_pending(struct shm_iface *iface)
{
	bool worked = false;

	for (size_t seen = 0; seen <= iface->pending.count; seen += LANES_PER_POLL)
		worked |= poll_pending(iface);
	return worked;
}

void shm_progress_drain(struct shm_iface *iface, uint64_t deadline)
{
	if (shm_iface_has_owner(iface) || !shm_iface_is_live(iface))
		return;
	shm_read_all_lanes(iface, deadline);
	shm_progress_all_pending(iface);
}

bool shm_progress_take_polled(struct shm_iface *iface)
{
	return atomic_exchange(&iface->polled, false);
}

void shm_progress_flush_replies(struct shm_iface *iface)
{
	list_for_each (at, &iface->pending.peers) {
		struct shm_peer *peer = container_of(at, struct shm_peer, pending_link);

		if (!list_empty(&peer->ops.replies) &&
		    (shm_tx_lane(peer) || !shm_session_connect(peer)))
			flush_replies(peer);
	}
}
