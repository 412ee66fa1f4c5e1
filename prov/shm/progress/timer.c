/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An endpoint as a source of waits: its timer, and how it is woken while they sleep. In each scan
 * the timer looks at each peer: whether it lives, and whether it holds memory that it no longer
 * needs. Each poll takes a few of them.
 */
#include "shm/core/av.h"
#include "shm/progress/progress.h"
#include "shm/proto/cm.h"
#include "shm/proto/message.h"
#include "shm/proto/post.h"
#include "shm/proto/protocols.h"
#include "shm/proto/session.h"
#include "shm/transport/copy.h"
#include "shm/transport/lane_io.h"

#include <sys/stat.h>
#include <unistd.h>

/* The timer's period, unless a scan is under way. */
#define TICK (4 * MILLISECOND)
#define SHORTEST_SCAN_PERIOD (250 * MILLISECOND)
#define LONGEST_SCAN_PERIOD (750 * MILLISECOND)
#define SCAN_PERIOD_PER_PEER MILLISECOND
#define SCAN_TIME_PER_POLL (200 * MICROSECOND)
#define TIMEOUTS_PER_TICK 1024
/* With more peers a receive takes longer to come, and buffering is more often a waste. */
#define PEERS_PER_TICK 4
#define MOST_TICKS 25
/* A scan may take many polls. Peers that something waits for are not left alone for longer. */
#define LONGEST_UNCHECKED (500 * MILLISECOND)
#define PROBE_MAX_AGE (100 * MILLISECOND)
/* A process with cores of its own loses them far less often than once in this time. */
#define SHORTEST_OWN_TURN (2 * MILLISECOND)
/* For when a peer may not wake us: it assists with a chunk, or has not heard that we sleep. */
#define NAP (200 * MICROSECOND)
/* After a peer has failed to ring it, other ways of waking are used for so long. */
#define DOUBT_OF_FIFO (60 * SECOND)

static bool is_scanning(const struct shm_iface *iface)
{
	return iface->timer.left_in_scan || iface->timer.lanes_left_in_scan;
}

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

static void check_peer(struct shm_peer *peer)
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
	if (shm_session_has_ended(peer) && !shm_progress_end_session(peer))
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
			check_peer(container_of(at, struct shm_peer, link));
}

static void scan_peer(struct shm_peer *peer)
{
	struct shm_iface *iface = peer->iface;

	check_peer(peer);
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
	shm_ipc_prune(peer, iface->timer.scan_start);
	if (shm_rx_lane(peer))
		shm_unexps_drop_cancelled(peer);
	if (shm_tx_lane(peer))
		shm_tx_lane_scan(peer);
}

/* Lanes that nobody reads: refused ones, and those whose writers died before they rang. */
static void scan_lane(struct shm_iface *iface, uint32_t index)
{
	const bool seen_before = shm_lane_at(iface, index);

	if (shm_lane_reader(iface, index) || !load_relaxed(&wire_claims(iface->port)[index]) ||
	    shm_rx_lane_map(iface, index))
		return;

	const struct wire_lane *lane = shm_lane_at(iface, index);

	if (lane->state != WIRE_LANE_BLANK && !(lane->signals & WIRE_REFUSED))
		wire_ring_doorbell(iface->port, index);
	/* The writer of a blank lane is known only by a name, which it may have lost. */
	else if (seen_before && !shm_lane_writer_lives(iface, index))
		shm_rx_lane_free(iface, index);
}

static void publish_depths(struct shm_iface *iface)
{
	const struct util_match_kind *kind = iface->match.queues->kinds;

	store_relaxed(&iface->port->stats.unexpected,
		      kind[0].unexpected.count + kind[1].unexpected.count);
}

static void check_fifo(struct shm_iface *iface)
{
	struct stat fifo;

	if (iface->waits.fifo >= 0 && (atomic_exchange(&iface->port->fifo_has_failed, 0) ||
				       (!fstat(iface->waits.fifo, &fifo) && !fifo.st_nlink)))
		iface->waits.fifo_doubted_until = os_coarse_now() + DOUBT_OF_FIFO;
}

static bool doubts_fifo(const struct shm_iface *iface)
{
	return os_coarse_now() < iface->waits.fifo_doubted_until;
}

static void end_scan(struct shm_iface *iface)
{
	const uint64_t budget = shm_extents_are_left() ? shm_env.extent_budget : 0;

	if (load_relaxed(&iface->port->extent_budget) != budget)
		store_relaxed(&iface->port->extent_budget, budget);
	check_fifo(iface);
	if (iface->av)
		shm_av_drop_dead_ports(iface->av, os_now() + SCAN_TIME_PER_POLL);
	shm_cm_check(iface);
	if (iface->cm.state == SHM_DISCONNECTED && shm_cm_is_over(iface))
		shm_recvs_cancel(iface);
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
		scan_peer(shm_peers_rotate(iface));
	while (iface->timer.lanes_left_in_scan && os_now() < end)
		scan_lane(iface, --iface->timer.lanes_left_in_scan);
	if (!is_scanning(iface))
		end_scan(iface);
	else if (now - iface->timer.awaited_checked_at > LONGEST_UNCHECKED &&
		 now - iface->timer.last_tick > 4 * TICK)
		check_awaited_peers(iface, now);
}

uint64_t shm_timer_tick(struct util_source *source, uint64_t now)
{
	struct shm_iface *iface = container_of(source, struct shm_iface, waits.source);
	const bool ticks = now >= iface->timer.next_tick;

	if (!shm_iface_is_live(iface))
		return now + TICK;
	if (ticks) {
		/* One lane costs a poll no more than the doorbell does. */
		if (iface->active.peers.next != iface->active.peers.prev)
			shm_deactivate_quiet(iface);
		expire_ops(iface);
		publish_depths(iface);
		iface->timer.next_tick = now + TICK;
	}
	if (!is_scanning(iface) && now >= iface->timer.next_scan) {
		start_scan(iface, now);
		continue_scan(iface, now);
	} else if (is_scanning(iface)) {
		continue_scan(iface, now);
	}
	if (ticks || iface->timer.scan_start == now)
		iface->timer.sweeps = shm_unexps_trim(iface, iface->timer.scan_start == now) ||
				      shm_files_sweep_some(now);
	iface->timer.last_tick = now;
	return is_scanning(iface) ? now : iface->timer.next_tick;
}

static bool needs_ticks(const struct shm_iface *iface)
{
	return !list_empty(&iface->ops.timed) || iface->timer.sweeps;
}

/* Asks each peer that we wait for to wake us, and returns when to look again regardless. */
static uint64_t ask_for_room(struct shm_iface *iface)
{
	uint64_t until = needs_ticks(iface) ? iface->timer.next_tick : iface->timer.next_scan;

	list_for_each (at, &iface->pending.peers) {
		const struct shm_peer *peer = container_of(at, struct shm_peer, pending_link);

		if (shm_tx_lane(peer))
			store_relaxed(&shm_tx_lane(peer)->wants_room, 1);
		if (peer->copy.payload)
			return os_now() + NAP;
		if (!shm_tx_lane(peer) || shm_session_is_ending(peer))
			until = iface->timer.next_tick;
	}
	/* The coarse clock, by which the timer goes, must have got there too. */
	return max_u64(until, os_now()) + TICK;
}

static uint64_t arm(struct util_source *source, struct os_alarm *alarm)
{
	struct shm_iface *iface = container_of(source, struct shm_iface, waits.source);
	uint64_t until;

	if (alarm)
		*alarm = (struct os_alarm){ &iface->port->wake_word, iface->port->wake_word };
	if (!shm_iface_is_live(iface))
		return os_now() + TICK;
	if (shm_progress_at_once(iface))
		return 0;
	publish_depths(iface);
	until = ask_for_room(iface);
	if (!alarm && doubts_fifo(iface))
		until = min_u64(until, os_now() + TICK);
	atomic_fetch_or(&iface->port->asleep, alarm ? WIRE_ON_FUTEX : WIRE_ON_FIFO);
	if (shm_deactivate_all(iface, iface->pending.count))
		return os_now() + NAP;
	if (shm_progress_all_pending(iface) || !list_empty(&iface->active.peers) ||
	    atomic_load(&iface->port->summary) || is_scanning(iface))
		return 0;
	return until;
}

static bool is_idle(const struct util_source *source)
{
	const struct shm_iface *iface =
		container_of(unconst(source), struct shm_iface, waits.source);

	return shm_iface_is_live(iface) && (load_relaxed(&iface->port->asleep) & WIRE_ON_FIFO) &&
	       list_empty(&iface->active.peers) && !iface->pending.count && !needs_ticks(iface) &&
	       !doubts_fifo(iface) && list_empty(&iface->triggers.fired) && !is_scanning(iface) &&
	       !load_relaxed(&iface->port->summary);
}

static int descriptor(struct util_source *source)
{
	struct shm_iface *iface = container_of(source, struct shm_iface, waits.source);

	if (iface->waits.fifo < 0) {
		iface->waits.fifo = os_fifo_create(
			shm_path_of(WIRE_PORT_MAGIC, iface->id, SEG_FIFO_SUFFIX).chars,
			shm_env.has_group ? 0660 : 0600);
		atomic_fetch_or(&iface->port->asleep, WIRE_ON_FIFO);
	}
	return iface->waits.fifo;
}

static bool can_be_rung(struct util_source *source)
{
	struct shm_iface *iface = container_of(source, struct shm_iface, waits.source);

	if (shm_iface_is_live(iface))
		check_fifo(iface);
	return !doubts_fifo(iface);
}

static const struct util_source_ops shm_source_ops = { shm_progress, shm_timer_tick, arm,
						       is_idle,	     descriptor,     can_be_rung };

void shm_waits_init(struct shm_iface *iface)
{
	iface->waits.source.ops = &shm_source_ops;
	list_init(&iface->waits.source.watches);
	iface->waits.fifo = -1;
}

void shm_waits_destroy(struct shm_iface *iface)
{
	OS_UNCANCELLED;

	util_source_leave_all(&iface->waits.source);
	if (iface->waits.fifo >= 0)
		close(iface->waits.fifo);
}
