/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What an endpoint does by the clock, from within polls. In rounds it looks at each peer: whether
 * it lives, and whether it holds memory that it no longer needs. Each turn takes a few of them.
 */
#include "shm/api/cm.h"
#include "shm/progress/lifecycle.h"
#include "shm/progress/progress.h"
#include "shm/proto/rma.h"
#include "shm/proto/rx.h"
#include "shm/proto/tx.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/mr_cache.h"

#define SHORTEST_SCAN_PERIOD (250 * MILLISECOND)
#define LONGEST_SCAN_PERIOD (750 * MILLISECOND)
#define SCAN_PERIOD_PER_PEER MILLISECOND
#define SCAN_TIME_PER_POLL (300 * MICROSECOND)
/* A round takes many polls. Peers that something waits for are not left alone for longer. */
#define LONGEST_UNCHECKED (500 * MILLISECOND)
/* The endpoints of a process share what one of them has found out. */
#define PROBE_MAX_AGE (100 * MILLISECOND)

static void hurry_the_impatient(struct shm_ep *ep)
{
	list_for_each (at, &ep->impatient) {
		struct shm_op *op = container_of(at, struct shm_op, link);

		op->ticked = !op->ticked;
		if (op->ticked)
			continue;
		list_remove(at);
		if (op->role == SHM_RECEIVE)
			shm_rndv_buffer(op);
		else
			shm_rma_on_timeout(op);
	}
}

static void tend_lane(struct shm_peer *peer)
{
	struct wire_lane *lane = peer->out.at.lane;
	const uint64_t position = lane_position(&peer->out.at);

	if (peer->out.at.extent && position == peer->position_at_scan && !peer->backlog_len &&
	    lane_has_passed(&peer->out, position)) {
		lane_shrink(&peer->out);
		shm_doorbell_ring_if_needed(peer);
	}
	peer->position_at_scan = lane_position(&peer->out.at);
	memset(peer->may_not_grow, 0, sizeof(peer->may_not_grow));
	store_relaxed(&lane->head, lane_position(&peer->out.at) - LANE_FIRST_POSITION);
	store_relaxed(&lane->queued, (uint32_t)peer->backlog_len);
	store_relaxed(&lane->unanswered, (uint32_t)shm_peer_unanswered(peer));
}

static bool is_forgotten(struct shm_peer *peer)
{
	struct shm_ep *ep = peer->ep;
	fi_addr_t addr;

	if (peer->in.lane || peer->slot_count || peer == ep->conn_peer || !list_empty(&peer->ops) ||
	    !list_empty(&peer->unexps) || !list_empty(&peer->directed))
		return false;
	return !ep->av || !list_linked(&peer->node.link) ||
	       !shm_av_reverse(ep->av, peer->source, &addr);
}

static void check_peer(struct shm_peer *peer, uint64_t now)
{
	struct shm_session *session = &peer->session;

	if (session->state == SHM_SESSION_OPEN || !list_empty(&peer->directed))
		shm_session_watch(peer);
	if (session->state == SHM_SESSION_OPEN && !shm_session_holds(peer, PROBE_MAX_AGE))
		shm_session_close(peer, FI_ECONNRESET);
	shm_session_end(peer);
	if (session->state == SHM_SESSION_OPEN && shm_peer_unanswered(peer))
		shm_requests_fail_dropped(peer);
	if (!shm_session_has_ended(peer) || now < session->linger_until)
		return;
	session->linger_until = 0;
	if (shm_session_end(peer))
		shm_session_fail_recvs(peer);
}

static bool is_awaited(const struct shm_peer *peer)
{
	return !list_empty(&peer->ops) || !list_empty(&peer->directed) || peer->refused_len ||
	       peer == peer->ep->conn_peer ||
	       (peer->out.at.lane && lane_position(&peer->out.at) != peer->position_at_scan);
}

static void check_awaited_peers(struct shm_ep *ep, uint64_t now)
{
	ep->awaited_checked_at = now;
	list_for_each (at, &ep->peers)
		if (is_awaited(container_of(at, struct shm_peer, link)))
			check_peer(container_of(at, struct shm_peer, link), now);
}

static void scan_peer(struct shm_peer *peer, uint64_t now)
{
	struct shm_ep *ep = peer->ep;

	check_peer(peer, now);
	if (!list_empty(&peer->directed) && ep->awaited_count < WIRE_AWAITED_MAX)
		store_relaxed(&ep->port->stats.awaited[ep->awaited_count++], peer->source);
	if (peer->session.state != SHM_SESSION_OPEN) {
		if (is_forgotten(peer))
			shm_peer_free(peer);
		return;
	}
	peer->has_no_regions = false;
	shm_mr_cache_prune(peer);
	if (peer->in.lane)
		shm_rndv_drop_cancelled(peer);
	if (peer->out.at.lane)
		tend_lane(peer);
}

/* Lanes that nobody reads: refused ones, and those whose writers died before they rang. */
static void scan_lanes(struct shm_ep *ep)
{
	for (uint32_t i = 0, used = wire_lanes_used(ep->port); i < used; i++) {
		if (shm_lane_reader(ep, i) || !load_relaxed(&wire_claims(ep->port)[i]) ||
		    !wire_lane_claimant(ep->port, i))
			continue;
		const struct wire_lane *lane = wire_lane_at(ep->port, i);

		if (lane->state != WIRE_LANE_BLANK && !(lane->signals & WIRE_REFUSED))
			wire_ring_doorbell(ep->port, i);
		else if (!shm_lane_writer_lives(ep, i))
			wire_lane_free(ep->port, i);
	}
}

static bool cancel_recv(struct util_recv *recv, void *ep)
{
	shm_recv_fail(ep, recv, FI_ECANCELED);
	return false;
}

void shm_timer_publish_depths(struct shm_ep *ep)
{
	const struct util_match_kind *kind = ep->queues->kinds;

	store_relaxed(&ep->port->stats.unexpected,
		      kind[0].unexpected.count + kind[1].unexpected.count);
}

static void end_scan(struct shm_ep *ep, uint64_t now)
{
	scan_lanes(ep);
	shm_cm_check(ep);
	if (ep->connection == SHM_DISCONNECTED && !ep->srx &&
	    shm_session_has_ended(ep->conn_peer) && now >= ep->conn_peer->session.linger_until)
		util_match_visit(ep->queues, cancel_recv, ep);
	store_relaxed(&ep->port->stats.posted, ep->queues->recvs.taken);
	for (size_t i = ep->awaited_count; i < WIRE_AWAITED_MAX; i++)
		store_relaxed(&ep->port->stats.awaited[i], 0);
	ep->awaited_checked_at = max_u64(ep->awaited_checked_at, ep->round_start);
	for (size_t i = 0; i < SHM_UNEXP_POOLS; i++)
		util_pool_trim(&ep->unexps[i]);
	if (ep->saw_death)
		shm_files_sweep();
	ep->saw_death = false;
}

static void start_scan(struct shm_ep *ep, uint64_t now)
{
	ep->last_round = ep->round_start ? ep->round_start : now;
	ep->round_start = now;
	ep->next_round = now + min_u64(SHORTEST_SCAN_PERIOD + ep->peer_count * SCAN_PERIOD_PER_PEER,
				       LONGEST_SCAN_PERIOD);
	ep->left_in_round = ep->peer_count;
	ep->awaited_count = 0;
}

static void continue_scan(struct shm_ep *ep, uint64_t now)
{
	for (const uint64_t end = os_now() + SCAN_TIME_PER_POLL;
	     ep->left_in_round && os_now() < end; ep->left_in_round--) {
		struct shm_peer *peer = list_first(&ep->peers, struct shm_peer, link);

		list_move(&ep->peers, &peer->link);
		scan_peer(peer, now);
	}
	if (!ep->left_in_round)
		end_scan(ep, now);
	else if (now - ep->awaited_checked_at > LONGEST_UNCHECKED &&
		 now - ep->last_tick > 4 * SHM_TICK)
		check_awaited_peers(ep, now);
}

uint64_t shm_timer_tick(struct util_source *source, uint64_t now)
{
	struct shm_ep *ep = container_of(source, struct shm_ep, source);

	if (!shm_iface_is_live(ep))
		return now + SHM_TICK;
	if (now >= ep->next_tick) {
		shm_cool_lanes(ep);
		hurry_the_impatient(ep);
		shm_timer_publish_depths(ep);
		ep->next_tick = now + SHM_TICK;
	}
	if (!ep->left_in_round && now >= ep->next_round) {
		start_scan(ep, now);
		continue_scan(ep, now);
	} else if (ep->left_in_round) {
		continue_scan(ep, now);
	}
	ep->last_tick = now;
	return ep->left_in_round ? now : ep->next_tick;
}
