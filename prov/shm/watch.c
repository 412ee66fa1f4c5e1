/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What an endpoint does by the clock, from within polls. In rounds it looks at each peer: whether
 * it lives, and whether it holds memory that it no longer needs. Each turn takes a few of them.
 */
#include "shm/access.h"
#include "shm/connection.h"
#include "shm/link.h"
#include "shm/progress.h"
#include "shm/receive.h"
#include "shm/window.h"

/* A death is known within a round, and the receives directed at the dead fail in the next. */
#define SHORTEST_ROUND (250 * MILLISECOND)
#define LONGEST_ROUND (750 * MILLISECOND)
#define ROUND_PER_PEER MILLISECOND
#define PEERS_PER_TURN 32
/* The endpoints of a process share what one of them has found out. */
#define PROBE_MAX_AGE (100 * MILLISECOND)

static void hurry_the_impatient(struct shm_ep *ep)
{
	list_for_each (at, &ep->impatient) {
		struct shm_op *op = owner_of(at, struct shm_op, link);

		op->ticked = !op->ticked;
		if (op->ticked)
			continue;
		list_remove(at);
		if (op->role == SHM_RECEIVE)
			shm_offer_absorb(op);
		else
			shm_access_hurry(op);
	}
}

static bool has_given_up(const struct shm_peer *peer)
{
	const struct lane_cursor *out = &peer->out.at;

	if (peer->in.lane && load_acquire(&peer->in.lane->state) != WIRE_LANE_OPEN)
		return true;
	return out->lane && (load_relaxed(&wire_claims(out->port)[out->index]) != peer->ep->id ||
			     (load_relaxed(&out->lane->signals) & WIRE_REFUSED));
}

static void tend_lane(struct shm_peer *peer)
{
	struct wire_lane *lane = peer->out.at.lane;
	const uint64_t position = lane_position(&peer->out.at);

	if (peer->out.at.extent && position == peer->position_at_review && !peer->backlog_len &&
	    lane_has_passed(&peer->out, position)) {
		lane_shrink(&peer->out);
		shm_link_announce(peer);
	}
	peer->position_at_review = lane_position(&peer->out.at);
	memset(peer->may_not_grow, 0, sizeof(peer->may_not_grow));
	store_relaxed(&lane->head, lane_position(&peer->out.at) - LANE_FIRST_POSITION);
	store_relaxed(&lane->queued, (uint32_t)peer->backlog_len);
	store_relaxed(&lane->unanswered, (uint32_t)shm_peer_unanswered(peer));
}

static bool is_forgotten(struct shm_peer *peer)
{
	struct shm_ep *ep = peer->ep;
	fi_addr_t addr;

	if (peer->in.lane || peer->slot_count || peer == ep->partner || !list_empty(&peer->ops) ||
	    !list_empty(&peer->arrivals))
		return false;
	return !ep->av || !list_linked(&peer->node.link) ||
	       !shm_av_reverse(ep->av, peer->source, &addr);
}

static void review_unreached(struct shm_peer *peer)
{
	int err;

	if (is_forgotten(peer)) {
		shm_peer_free(peer);
		return;
	}
	if (peer->gone || peer->backlog_len)
		return;
	err = shm_session_attach(peer);
	/* One whose file somebody has deleted can still send to us. */
	if (err && err != -FI_EAGAIN &&
	    !(peer->in.lane && shm_lane_writer_lives(peer->ep, peer->in.index)))
		shm_session_condemn(peer, -err);
}

static void review_peer(struct shm_peer *peer)
{
	if (peer->verdict)
		return;
	if (!peer->view) {
		review_unreached(peer);
	} else if (has_given_up(peer) || !shm_session_is_alive(peer, PROBE_MAX_AGE)) {
		shm_session_condemn(peer, FI_ECONNRESET);
	} else {
		peer->has_no_regions = false;
		shm_windows_prune(peer);
		if (peer->out.at.lane)
			tend_lane(peer);
	}
}

/* Lanes that nobody reads: refused ones, and those whose writers died before they rang. */
static void review_lanes(struct shm_ep *ep)
{
	for (uint32_t i = 0, used = wire_lanes_used(ep->port); i < used; i++) {
		if (shm_lane_reader(ep, i) || !load_relaxed(&wire_claims(ep->port)[i]) ||
		    !wire_lane_claimant(ep->port, i))
			continue;
		const struct wire_lane *lane = wire_lane_at(ep->port, i);

		if (lane->state != WIRE_LANE_BLANK && !(lane->signals & WIRE_REFUSED))
			wire_ring_bell(ep->port, i);
		else if (!shm_lane_writer_lives(ep, i))
			wire_lane_free(ep->port, i);
	}
}

struct roll_call {
	struct shm_ep *ep;
	uint64_t now;
	size_t posted;
	size_t awaited_count;
	uint64_t awaited[WIRE_AWAITED_MAX];
};

static bool is_mourned(struct shm_peer *peer, uint64_t now)
{
	if (!peer || !peer->gone || peer->verdict || now < peer->mourn_at)
		return false;
	/* The receive is directed at the name, which a new process may have taken. */
	return peer->ep->type == FI_EP_MSG || shm_session_attach(peer);
}

static bool review_recv(struct util_recv *recv, void *arg)
{
	struct roll_call *call = arg;
	struct shm_ep *ep = call->ep;
	const bool from_partner = ep->connection == SHM_DISCONNECTED && !ep->srx;
	const uint64_t source = recv->pattern.source;
	struct shm_peer *peer = from_partner ? ep->partner : shm_peer_find(ep, source);
	struct fi_cq_tagged_entry entry;
	size_t at = 0;

	if (is_mourned(peer, call->now)) {
		if (util_inbox_withdraw(ep->inbox, recv, &entry))
			shm_fail_rx(ep, &entry, from_partner ? FI_ECANCELED : peer->gone);
		return false;
	}
	call->posted++;
	while (at < call->awaited_count && call->awaited[at] != source)
		at++;
	if (source && at == call->awaited_count && at < WIRE_AWAITED_MAX)
		call->awaited[call->awaited_count++] = source;
	return false;
}

void shm_watch_publish_depths(struct shm_ep *ep)
{
	const struct util_queues *queues = ep->inbox->queues;

	store_relaxed(&ep->port->stats.unexpected,
		      queues[0].unexpected.count + queues[1].unexpected.count);
}

static void end_round(struct shm_ep *ep, uint64_t now)
{
	struct roll_call call = { .ep = ep, .now = now };

	review_lanes(ep);
	util_inbox_visit(ep->inbox, review_recv, &call);
	store_relaxed(&ep->port->stats.posted, call.posted);
	for (size_t i = 0; i < WIRE_AWAITED_MAX; i++)
		store_relaxed(&ep->port->stats.awaited[i], call.awaited[i]);
	shm_connection_review(ep);
	for (size_t i = 0; i < SHM_ARRIVAL_POOLS; i++)
		util_pool_trim(&ep->arrivals[i]);
	if (ep->saw_death)
		shm_files_sweep();
	ep->saw_death = false;
}

void shm_watch_tick(struct shm_ep *ep, uint64_t now)
{
	if (!ep->left_in_round) {
		shm_cool_lanes(ep);
		hurry_the_impatient(ep);
		shm_watch_publish_depths(ep);
		ep->next_tick = now + SHM_TICK;
		if (now < ep->next_round)
			return;
		ep->next_round = now + min_u64(SHORTEST_ROUND + ep->peer_count * ROUND_PER_PEER,
					       LONGEST_ROUND);
		ep->left_in_round = ep->peer_count;
	}
	for (size_t i = 0; i < PEERS_PER_TURN && ep->left_in_round; i++, ep->left_in_round--) {
		struct shm_peer *peer = list_first(&ep->peers, struct shm_peer, link);

		list_move(&ep->peers, &peer->link);
		review_peer(peer);
	}
	ep->next_tick = ep->left_in_round ? 0 : now + SHM_TICK;
	if (!ep->left_in_round)
		end_round(ep, now);
}
