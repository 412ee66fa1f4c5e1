/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress/lifecycle.h"

#include "shm/core/addr.h"
#include "shm/core/comp.h"
#include "shm/progress/dispatch.h"
#include "shm/proto/cm.h"
#include "shm/proto/peers.h"
#include "shm/proto/recv_post.h"
#include "shm/proto/rma.h"
#include "shm/proto/rma_target.h"
#include "shm/proto/rx.h"
#include "shm/transport/active.h"
#include "shm/transport/cma.h"
#include "shm/transport/ipc_cache.h"
#include "shm/transport/mr_cache.h"
#include "shm/transport/session.h"

#include <errno.h>

/* When a peer closes, our program is often about to close too, with receives still posted. */
#define GRACE_AFTER_CLOSE SECOND

/* Each takes some tens of microseconds. */
#define ADOPTIONS_PER_POLL 4

void shm_reap_released_lane(struct shm_peer *peer)
{
	if (!shm_rx_lane_is_released(peer))
		return;
	shm_rndv_drop_cancelled(peer);
	/* Its writer awaited nothing, so a request of its that is still here is garbage. */
	list_for_each (at, &peer->ops.all) {
		const struct shm_op *op = container_of(at, struct shm_op, member);

		if (op->role == SHM_RECEIVE || op == peer->ops.filling) {
			shm_session_close(peer, EPROTO);
			return;
		}
	}
	shm_active_reset(peer);
	shm_rx_lane_close(peer, false);
	shm_cma_stop_assisting(peer);
	if (peer->session.state == SHM_SESSION_OPEN && !peer->session.map &&
	    list_empty(&peer->ops.all))
		shm_session_detach(peer);
}

/* The peer to read a new lane, or NULL if the last session has to end first. */
static struct shm_peer *reader_for(struct shm_iface *iface, uint64_t id,
				   const struct wire_identity *writer)
{
	struct shm_peer *peer = shm_peer_get(iface, id, writer->source, writer->name);
	const struct shm_session *session;

	if (!peer)
		return NULL;
	shm_reap_released_lane(peer);
	session = &peer->session;
	if (session->state == SHM_SESSION_LINGERING) {
		shm_session_stop_lingering(peer);
		return NULL;
	}
	if ((session->state != SHM_SESSION_OPEN && session->state != SHM_SESSION_CLOSING) ||
	    (session->incarnation == writer->incarnation && !shm_rx_lane(peer)))
		return peer;
	if (session->state == SHM_SESSION_OPEN && shm_session_holds(peer, 0))
		return shm_peer_new(iface, id, writer->source, writer->name);
	shm_session_close(peer, FI_ECONNRESET);
	return NULL;
}

static COLD void adopt(struct shm_iface *iface, uint32_t index)
{
	const int err = shm_rx_lane_map(iface, index);
	const struct wire_lane *lane = shm_lane_at(iface, index);
	const uint64_t id = err ? 0 : load_acquire(&wire_claims(iface->port)[index]);
	struct wire_identity writer;
	struct shm_peer *peer;
	bool banned;

	/* The scan rings again for a lane that could not be mapped. */
	if (!id || load_acquire(&lane->state) == WIRE_LANE_BLANK ||
	    (load_relaxed(&lane->signals) & WIRE_REFUSED))
		return;
	writer = lane->writer;
	writer.name[WIRE_NAME_MAX - 1] = '\0';
	peer = reader_for(iface, id, &writer);
	if (!peer) {
		wire_ring_doorbell(iface->port, index);
		return;
	}
	shm_rx_lane_open(peer, index);
	shm_modes_init(&peer->modes);
	banned = peer->session.rx_err == EPROTO && peer->session.incarnation == writer.incarnation;
	shm_session_open(peer, &writer);
	if (banned)
		shm_session_close(peer, EPROTO);
	/* Now, while it has a name: the pair then goes on even if the file is deleted. */
	shm_session_watch(peer);
}

static void poll_doorbell_word(struct shm_iface *iface, uint32_t word, size_t *adoptions)
{
	_Atomic uint64_t *doorbells = &iface->port->doorbells[word];
	uint64_t later = 0;

	for (uint64_t rung = atomic_load(doorbells) ? atomic_exchange(doorbells, 0) : 0; rung;
	     rung &= rung - 1) {
		const uint32_t lane = word * 64 + (uint32_t)__builtin_ctzll(rung);

		if (!shm_lane_reader(iface, lane) && !*adoptions) {
			later |= rung & -rung;
		} else if (!shm_lane_reader(iface, lane)) {
			adopt(iface, lane);
			*adoptions -= !!shm_lane_reader(iface, lane);
		}
		shm_activate(shm_lane_reader(iface, lane));
	}
	if (later)
		wire_ring_doorbells(iface->port, word, later);
}

static void poll_doorbells(struct shm_iface *iface, size_t adoptions)
{
	for (uint64_t rung = atomic_exchange(&iface->port->summary, 0); rung; rung &= rung - 1)
		for (uint32_t i = 0; i < WIRE_WORDS_PER_SUMMARY_BIT; i++)
			poll_doorbell_word(
				iface,
				(uint32_t)__builtin_ctzll(rung) * WIRE_WORDS_PER_SUMMARY_BIT + i,
				&adoptions);
}

NOINLINE void shm_poll_doorbells(struct shm_iface *iface)
{
	poll_doorbells(iface, ADOPTIONS_PER_POLL);
}

void shm_read_all_lanes(struct shm_iface *iface)
{
	poll_doorbells(iface, SIZE_MAX);
	list_for_each (at, &iface->active.peers)
		shm_read_all(container_of(at, struct shm_peer, active.link));
}

static void abort_op(struct shm_op *op, int err)
{
	if (shm_op_is_request(op))
		shm_complete_tx(op->peer->iface, op->request.flags, op->request.context, err);
	else if (op->role == SHM_RECEIVE)
		shm_receive_abort(op, err);
	else if (op->role == SHM_RMA_TARGET)
		shm_rma_target_release(op);
	shm_op_free(op);
}

/* Each part of the peer goes back to how it started. */
static void release(struct shm_peer *peer, int err, uint64_t linger_until)
{
	while (!list_empty(&peer->ops.all))
		abort_op(list_first(&peer->ops.all, struct shm_op, member), err);
	shm_tx_lane_close(peer, WIRE_LANE_CLOSED);
	if (shm_rx_lane(peer))
		shm_rx_lane_close(
			peer, !shm_iface_is_live(peer->iface) ||
				      shm_lane_writer_lives(peer->iface, peer->rx.cursor.index));
	shm_active_reset(peer);
	shm_mr_cache_reset(peer);
	shm_ipc_cache_reset(peer);
	shm_cma_reset(peer);
	shm_rma_reset(peer);
	shm_session_release(peer, err, linger_until);
}

static void adopt_lanes_of(struct shm_peer *peer)
{
	struct shm_iface *iface = peer->iface;

	shm_reap_released_lane(peer);
	for (uint32_t i = 0, used = wire_lanes_used(iface->port); i < used && !shm_rx_lane(peer);
	     i++)
		if (load_relaxed(&wire_claims(iface->port)[i]) == peer->node.hash &&
		    !shm_lane_reader(iface, i))
			adopt(iface, i);
}

static bool finish_closing(struct shm_peer *peer)
{
	const struct shm_session *session = &peer->session;
	struct shm_iface *iface = peer->iface;

	/* Its last records may be in a lane that we have not seen yet. */
	if (!shm_rx_lane(peer) || shm_rx_lane_is_released(peer))
		adopt_lanes_of(peer);
	if (shm_rx_lane(peer) && session->rx_err != EPROTO && !shm_read_all(peer))
		return false;
	if (!shm_copy_cancel(peer))
		return false;
	if (shm_rx_lane(peer))
		shm_rndv_drop_cancelled(peer);

	const bool closed =
		shm_peer_has(peer, WIRE_CLOSED) || session->rx_err == FI_ESHUTDOWN ||
		(shm_rx_lane(peer) && load_acquire(&shm_rx_lane(peer)->state) == WIRE_LANE_CLOSED);

	if (session->rx_err == EPROTO)
		util_warn(FI_LOG_EP_DATA, "\"%s\" has sent garbage, and is cut off: restart it",
			  shm_peer_label(peer));
	else if (peer->session.map && !closed && !shm_session_is_alive(peer, NEVER))
		util_warn(FI_LOG_EP_DATA, "\"%s\" has died, so operations with it fail",
			  shm_peer_label(peer));
	release(peer, session->rx_err == FI_ESHUTDOWN ? FI_ECONNRESET : session->rx_err,
		closed ? iface->timer.previous_scan + GRACE_AFTER_CLOSE : 0);
	if (!closed)
		shm_files_ask_for_sweep();
	/* A listener's last act may have been to accept us. */
	if (iface->cm.state == SHM_CONNECTING)
		shm_read_all_lanes(iface);
	shm_cm_check(iface);
	return true;
}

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
	state = seg_probe(shm_path_of(WIRE_PORT_MAGIC, id, "").chars, NULL);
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

bool shm_session_fail_recvs(struct shm_peer *peer)
{
	struct shm_iface *iface = peer->iface;
	const int err = list_empty(&peer->directed) ? 0 : pass_to_scalable(peer);

	if (err != -FI_ENOENT)
		return !err;
	/* Its messages may have come from another context, or to another endpoint that shares ours.
	 */
	shm_read_all_lanes(iface);
	list_for_each (at, &iface->match.sharers) {
		struct shm_iface *other = container_of(at, struct shm_iface, match.sharers);

		if (other->port && shm_iface_is_live(other))
			shm_read_all_lanes(other);
	}
	/* That may have brought a new holder of the name. */
	while (shm_session_has_ended(peer) && !list_empty(&peer->directed))
		shm_recv_fail(iface, list_first(&peer->directed, struct util_recv, directed),
			      peer->session.rx_err);
	return true;
}

bool shm_session_end(struct shm_peer *peer)
{
	if (peer->session.state == SHM_SESSION_CLOSING && !finish_closing(peer))
		return false;
	if (!shm_session_is_ending(peer))
		return true;
	if (!shm_session_fail_recvs(peer))
		return false;
	shm_session_end_lingering(peer);
	return true;
}

void shm_session_fail_tx(struct shm_peer *peer, int err)
{
	struct wire_lane *lane = shm_rx_lane(peer);

	list_for_each (at, &peer->ops.all) {
		struct shm_op *op = container_of(at, struct shm_op, member);

		/* A SAR message needs no lane of ours, and goes on without its answer. */
		if (op == peer->ops.filling)
			op->remote = 0;
		else if (op->step != SHM_AWAITING_MATCH || shm_unexp_commit(op->in.unexp))
			abort_op(op, err);
	}
	if (!lane)
		return;
	store_relaxed(&lane->dropped_err, (uint32_t)err);
	/* Pairs with the acquire in shm_requests_fail_dropped(). */
	store_release(&lane->dropped_until, lane_position(&peer->rx.cursor) - LANE_FIRST_POSITION);
}

void shm_sessions_drop(struct shm_iface *iface)
{
	list_for_each (at, &iface->peers.all) {
		struct shm_peer *peer = container_of(at, struct shm_peer, link);

		release(peer, FI_ECANCELED, 0);
		shm_unexps_drop(peer);
		shm_peer_free(peer);
	}
}
