/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress/timer.h"

#include "shm/core/av.h"
#include "shm/progress/inbound.h"
#include "shm/progress/progress.h"
#include "shm/proto/cm.h"
#include "shm/proto/message.h"
#include "shm/proto/peers.h"
#include "shm/proto/protocols.h"
#include "shm/proto/recv_post.h"
#include "shm/proto/session.h"
#include "shm/transport/copy.h"
#include "shm/transport/lane_io.h"

#define SHORTEST_SCAN_PERIOD (250 * MILLISECOND)
#define LONGEST_SCAN_PERIOD (750 * MILLISECOND)
#define SCAN_PERIOD_PER_PEER MILLISECOND
#define SCAN_TIME_PER_POLL (200 * MICROSECOND)
#define TIMEOUTS_PER_TICK 1024
/* With more peers, a receive takes longer to come, and to buffer its message is more often a waste.
 */
#define PEERS_PER_TICK 4
#define MOST_TICKS 25
/* A scan may take many polls. Peers that something waits for are not left alone for longer. */
#define LONGEST_UNCHECKED (500 * MILLISECOND)
/* The endpoints of a process share what one of them has found out. */
#define PROBE_MAX_AGE (100 * MILLISECOND)
/* A process with cores of its own loses them far less often than once in this time. */
#define SHORTEST_OWN_TURN (2 * MILLISECOND)

static void expire_ops(struct shm_iface *iface)
{
	size_t left = TIMEOUTS_PER_TICK;

	if (++iface->timer.ticks <= min_u64(iface->peers.count / PEERS_PER_TICK, MOST_TICKS))
		return;
	iface->timer.ticks = 0;
	list_for_each (at, &iface->ops.timed) {
		if (!left--)
			break;
		shm_op_tick(container_of(at, struct shm_op, link));
	}
}

static bool is_forgotten(struct shm_peer *peer)
{
	struct shm_iface *iface = peer->iface;
	fi_addr_t addr;

	if (shm_rx_lane(peer) || peer->slot_count || peer == iface->cm.peer ||
	    !list_empty(&peer->ops.all) || !list_empty(&peer->unexp.msgs) ||
	    !list_empty(&peer->directed))
		return false;
	return !iface->av || !list_linked(&peer->node.link) ||
	       !shm_av_reverse(iface->av, peer->source, &addr);
}

static void check_peer(struct shm_peer *peer, uint64_t now)
{
	const struct shm_session *session = &peer->session;

	shm_session_reap_lane(peer);
	if ((session->state == SHM_SESSION_OPEN && !peer->removed) || !list_empty(&peer->directed))
		shm_session_watch(peer);
	if (session->state == SHM_SESSION_OPEN && !shm_session_holds(peer, PROBE_MAX_AGE))
		shm_session_close(peer, -FI_ECONNRESET);
	shm_progress_end_session(peer);
	if (session->state == SHM_SESSION_OPEN && shm_peer_unanswered(peer))
		shm_session_fail_dropped(peer);
	if (!shm_session_has_ended(peer) || now < session->linger_until)
		return;
	shm_session_stop_lingering(peer);
	if (!shm_progress_end_session(peer))
		shm_progress_fail_recvs(peer);
}

static bool is_awaited(const struct shm_peer *peer)
{
	return !list_empty(&peer->ops.all) || !list_empty(&peer->directed) || peer->refused_len ||
	       peer == peer->iface->cm.peer ||
	       (shm_tx_lane(peer) && shm_tx_position(peer) != peer->tx.position_at_scan);
}

static void check_awaited_peers(struct shm_iface *iface, uint64_t now)
{
	iface->timer.awaited_checked_at = now;
	list_for_each (at, &iface->peers.all)
		if (is_awaited(container_of(at, struct shm_peer, link)))
			check_peer(container_of(at, struct shm_peer, link), now);
}

static void scan_peer(struct shm_peer *peer, uint64_t now)
{
	struct shm_iface *iface = peer->iface;

	check_peer(peer, now);
	if (peer->removed &&
	    (!shm_tx_lane(peer) || shm_tx_position(peer) == peer->tx.position_at_scan))
		shm_session_let_go(peer);
	if (!list_empty(&peer->directed) && iface->timer.awaited_count < WIRE_AWAITED_MAX)
		store_relaxed(&iface->port->stats.awaited[iface->timer.awaited_count++],
			      peer->source);
	if (peer->session.state != SHM_SESSION_OPEN) {
		if (is_forgotten(peer))
			shm_peer_free(peer);
		return;
	}
	shm_windows_prune(peer);
	shm_ipc_cache_prune(peer);
	if (shm_rx_lane(peer))
		shm_unexps_drop_cancelled(peer);
	if (shm_tx_lane(peer))
		shm_tx_lane_scan(peer);
}

/* Lanes that nobody reads: refused ones, and those whose writers died before they rang. */
static void scan_lane(struct shm_iface *iface, uint32_t index)
{
	if (shm_lane_reader(iface, index) || !load_relaxed(&wire_claims(iface->port)[index]) ||
	    shm_rx_lane_map(iface, index))
		return;

	const struct wire_lane *lane = shm_lane_at(iface, index);

	if (lane->state != WIRE_LANE_BLANK && !(lane->signals & WIRE_REFUSED))
		wire_ring_doorbell(iface->port, index);
	else if (!shm_lane_writer_lives(iface, index))
		shm_rx_lane_free(iface, index);
}

static bool cancel_recv(struct util_recv *recv, void *iface)
{
	shm_recv_fail(iface, recv, -FI_ECANCELED);
	return false;
}

void shm_timer_publish_depths(struct shm_iface *iface)
{
	const struct util_match_kind *kind = iface->match.queues->kinds;

	store_relaxed(&iface->port->stats.unexpected,
		      kind[0].unexpected.count + kind[1].unexpected.count);
}

static void end_scan(struct shm_iface *iface, uint64_t now)
{
	shm_cm_check(iface);
	if (iface->cm.state == SHM_DISCONNECTED && !list_linked(&iface->match.sharers) &&
	    shm_session_has_ended(iface->cm.peer) && now >= iface->cm.peer->session.linger_until)
		util_match_visit(iface->match.queues, cancel_recv, iface);
	store_relaxed(&iface->port->stats.posted, iface->match.queues->recvs.taken);
	for (size_t i = iface->timer.awaited_count; i < WIRE_AWAITED_MAX; i++)
		store_relaxed(&iface->port->stats.awaited[i], 0);
	iface->timer.awaited_checked_at =
		max_u64(iface->timer.awaited_checked_at, iface->timer.scan_start);
}

static void note_oversubscription(struct shm_iface *iface, uint64_t now)
{
	const uint64_t switches = os_involuntary_switches();

	iface->timer.oversubscribed =
		(switches - iface->timer.switches_at_scan) * SHORTEST_OWN_TURN >
		now - iface->timer.scan_start;
	iface->timer.switches_at_scan = switches;
}

static void start_scan(struct shm_iface *iface, uint64_t now)
{
	note_oversubscription(iface, now);
	iface->timer.previous_scan = iface->timer.scan_start ? iface->timer.scan_start : now;
	iface->timer.scan_start = now;
	iface->timer.next_scan =
		now + min_u64(SHORTEST_SCAN_PERIOD + iface->peers.count * SCAN_PERIOD_PER_PEER,
			      LONGEST_SCAN_PERIOD);
	iface->timer.left_in_scan = iface->peers.count;
	iface->timer.lanes_left_in_scan = wire_lanes_used(iface->port);
	iface->timer.awaited_count = 0;
}

static void continue_scan(struct shm_iface *iface, uint64_t now)
{
	const uint64_t end = os_now() + SCAN_TIME_PER_POLL;

	for (; iface->timer.left_in_scan && os_now() < end; iface->timer.left_in_scan--)
		scan_peer(shm_peers_rotate(iface), now);
	while (iface->timer.lanes_left_in_scan && os_now() < end)
		scan_lane(iface, --iface->timer.lanes_left_in_scan);
	if (!shm_timer_is_scanning(iface))
		end_scan(iface, now);
	else if (now - iface->timer.awaited_checked_at > LONGEST_UNCHECKED &&
		 now - iface->timer.last_tick > 4 * SHM_TICK)
		check_awaited_peers(iface, now);
}

uint64_t shm_timer_tick(struct util_source *source, uint64_t now)
{
	struct shm_iface *iface = container_of(source, struct shm_iface, waits.source);
	const bool ticks = now >= iface->timer.next_tick;

	if (!shm_iface_is_live(iface))
		return now + SHM_TICK;
	if (ticks) {
		/* One lane costs a poll no more than the doorbell does. */
		if (iface->active.peers.next != iface->active.peers.prev)
			shm_deactivate(iface, false, false);
		expire_ops(iface);
		shm_timer_publish_depths(iface);
		iface->timer.next_tick = now + SHM_TICK;
	}
	if (!shm_timer_is_scanning(iface) && now >= iface->timer.next_scan) {
		start_scan(iface, now);
		continue_scan(iface, now);
	} else if (shm_timer_is_scanning(iface)) {
		continue_scan(iface, now);
	}
	if (ticks || iface->timer.scan_start == now)
		iface->timer.sweeps = shm_unexps_trim(iface, iface->timer.scan_start == now) ||
				      shm_files_sweep_some(now);
	iface->timer.last_tick = now;
	return shm_timer_is_scanning(iface) ? now : iface->timer.next_tick;
}
