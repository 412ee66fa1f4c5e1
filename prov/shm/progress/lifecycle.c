/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress/lifecycle.h"

#include "base/text.h"
#include "shm/api/cm.h"
#include "shm/core/addr.h"
#include "shm/progress/dispatch.h"
#include "shm/proto/rx.h"
#include "shm/transport/cma.h"
#include "shm/transport/mr_cache.h"

#include <errno.h>

/* When a peer closes, our program is often about to close too, with receives still posted. */
#define GRACE_AFTER_CLOSE SECOND

/* The peer to read a new lane, or NULL if the last session has to end first. */
static struct shm_peer *reader_for(struct shm_ep *ep, uint64_t id,
				   const struct wire_identity *writer)
{
	struct shm_peer *peer = shm_peer_get(ep, id, writer->source, writer->name);
	struct shm_session *session;

	if (!peer)
		return NULL;
	session = &peer->session;
	if (session->state == SHM_SESSION_LINGERING) {
		session->linger_until = 0;
		shm_peer_schedule(peer);
		return NULL;
	}
	if ((session->state != SHM_SESSION_OPEN && session->state != SHM_SESSION_CLOSING) ||
	    (session->incarnation == writer->incarnation && !peer->in.lane))
		return peer;
	if (session->state == SHM_SESSION_OPEN && shm_session_holds(peer, 0))
		return shm_peer_new(ep, id, writer->source, writer->name);
	shm_session_close(peer, FI_ECONNRESET);
	return NULL;
}

static void adopt(struct shm_ep *ep, uint32_t index)
{
	const uint64_t id = wire_lane_claimant(ep->port, index);
	struct wire_lane *lane = wire_lane_at(ep->port, index);
	struct wire_identity writer;
	struct shm_peer **readers;
	struct shm_peer *peer = NULL;
	bool banned;

	if (!id || load_acquire(&lane->state) == WIRE_LANE_BLANK ||
	    (load_relaxed(&lane->signals) & WIRE_REFUSED))
		return;
	writer = lane->writer;
	writer.name[WIRE_NAME_MAX - 1] = '\0';
	readers = util_array_cover(ep->readers, &ep->reader_count, index);
	if (readers) {
		ep->readers = readers;
		peer = reader_for(ep, id, &writer);
	}
	if (!peer) {
		wire_ring_doorbell(ep->port, index);
		return;
	}
	readers[index] = peer;
	lane_cursor_init(&peer->in, ep->port, index);
	peer->signals = 0;
	peer->skips_data = false;
	peer->ticket_taken_at = lane_position(&peer->in) - 1;
	shm_modes_init(&peer->modes);
	banned = peer->session.rx_err == EPROTO && peer->session.incarnation == writer.incarnation;
	shm_session_open(peer, &writer);
	if (banned)
		shm_session_close(peer, EPROTO);
	/* Now, while it has a name: the pair then goes on even if the file is deleted. */
	shm_session_watch(peer);
}

static void make_hot(struct shm_peer *peer)
{
	if (!peer || list_linked(&peer->hot))
		return;
	peer->batches = 0;
	peer->batches_at_tick = UINT32_MAX;
	list_append(&peer->ep->hot, &peer->hot);
}

static void poll_doorbell_word(struct shm_ep *ep, uint32_t word)
{
	_Atomic uint64_t *doorbells = &ep->port->doorbells[word];

	for (uint64_t rung = atomic_load(doorbells) ? atomic_exchange(doorbells, 0) : 0; rung;
	     rung &= rung - 1) {
		const uint32_t lane = word * 64 + (uint32_t)__builtin_ctzll(rung);

		if (!shm_lane_reader(ep, lane))
			adopt(ep, lane);
		make_hot(shm_lane_reader(ep, lane));
	}
}

NOINLINE void shm_poll_doorbells(struct shm_ep *ep)
{
	for (uint64_t rung = atomic_exchange(&ep->port->summary, 0); rung; rung &= rung - 1)
		for (uint32_t i = 0; i < WIRE_WORDS_PER_SUMMARY_BIT; i++)
			poll_doorbell_word(
				ep,
				(uint32_t)__builtin_ctzll(rung) * WIRE_WORDS_PER_SUMMARY_BIT + i);
}

void shm_read_all_lanes(struct shm_ep *ep)
{
	shm_poll_doorbells(ep);
	list_for_each (at, &ep->hot)
		shm_read_all(container_of(at, struct shm_peer, hot));
}

static void release_lanes(struct shm_peer *peer)
{
	struct shm_ep *ep = peer->ep;

	if (peer->out.at.lane) {
		/* This spares the peer the wait for its watch. We do not touch the lane again. */
		if (lane_reserve(&peer->out, 0))
			shm_lane_publish(peer, &(struct wire_fields){ .kind = WIRE_CM,
								      .tag = WIRE_SHUTDOWN });
		store_release(&peer->out.at.lane->state, WIRE_LANE_CLOSED);
	}
	if (peer->in.lane) {
		/* The watch frees a refused lane when its writer has let go. */
		if (shm_iface_is_live(ep) && !shm_lane_writer_lives(ep, peer->in.index))
			wire_lane_free(ep->port, peer->in.index);
		else
			shm_lane_signal(peer, WIRE_REFUSED);
		ep->readers[peer->in.index] = NULL;
	}
	list_remove(&peer->hot);
	peer->out = (struct lane_writer){ 0 };
	peer->in = (struct lane_cursor){ 0 };
}

static void release(struct shm_peer *peer, int err)
{
	while (!list_empty(&peer->ops))
		shm_op_abort(list_first(&peer->ops, struct shm_op, member), err);
	release_lanes(peer);
	shm_mr_cache_reset(peer);
	if (peer->map)
		shm_seg_map_close(&peer->ep->domain->fabric->seg_cache, peer->map);
	peer->map = NULL;
	peer->backlog_len = 0;
	peer->refused_len = 0;
	peer->assist.size = 0;
	peer->kernel_refused = false;
	peer->kernel_tried = false;
	os_light_fence_init(&peer->fence, false);
	peer->session.state =
		list_empty(&peer->directed) ? SHM_SESSION_CLOSED : SHM_SESSION_LINGERING;
	peer->session.rx_err = err;
	peer->session.tx_err = err;
	peer->session.tx_failing_since = 0;
	shm_peer_update_can_send(peer);
}

static bool finish_closing(struct shm_peer *peer)
{
	struct shm_session *session = &peer->session;
	struct shm_ep *ep = peer->ep;

	/* Its last words may be in a lane that we have not seen yet. */
	if (!peer->in.lane)
		shm_poll_doorbells(ep);
	if (peer->in.lane && session->rx_err != EPROTO && !shm_read_all(peer))
		return false;
	if (!shm_copy_cancel(peer))
		return false;
	if (peer->in.lane)
		shm_rndv_drop_cancelled(peer);

	const bool closed =
		shm_peer_has(peer, WIRE_CLOSED) || session->rx_err == FI_ESHUTDOWN ||
		(peer->in.lane && load_acquire(&peer->in.lane->state) == WIRE_LANE_CLOSED);

	if (session->rx_err == EPROTO)
		util_warn(FI_LOG_EP_DATA, "\"%s\" has sent garbage, and is cut off: restart it",
			  text_printable(peer->name).chars);
	else if (peer->map && !closed && !shm_session_is_alive(peer, NEVER))
		util_warn(FI_LOG_EP_DATA, "\"%s\" has died, so operations with it fail",
			  text_printable(peer->name).chars);
	release(peer, session->rx_err == FI_ESHUTDOWN ? FI_ECONNRESET : session->rx_err);
	session->linger_until = closed ? ep->last_round + GRACE_AFTER_CLOSE : 0;
	ep->saw_death |= !closed;
	/* A listener's last act may have been to accept us. */
	if (ep->connection == SHM_CONNECTING)
		shm_read_all_lanes(ep);
	shm_cm_check(ep);
	return true;
}

/*
 * A scalable endpoint outlives each of its contexts, and has a port of its own to show that. Gives
 * 0 if that port's peer has taken over the receives, -FI_EAGAIN if it may yet, or -FI_ENOENT.
 */
static int pass_to_scalable(struct shm_peer *context)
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
	whole = shm_peer_get(context->ep, id, context->source, context->name);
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
	struct shm_ep *ep = peer->ep;
	const int err = list_empty(&peer->directed) ? 0 : pass_to_scalable(peer);

	if (err != -FI_ENOENT)
		return !err;
	/* Its messages may have come from another context, or to another endpoint that shares ours.
	 */
	shm_read_all_lanes(ep);
	for (struct list *at = ep->sharers.next; at != &ep->sharers; at = at->next)
		if (at != &ep->srx->sharers &&
		    shm_iface_is_live(container_of(at, struct shm_ep, sharers)))
			shm_read_all_lanes(container_of(at, struct shm_ep, sharers));
	/* That may have brought a new holder of the name. */
	while (shm_session_has_ended(peer) && !list_empty(&peer->directed))
		shm_recv_fail(ep, list_first(&peer->directed, struct util_recv, directed),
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
	peer->session.state = SHM_SESSION_CLOSED;
	return true;
}

void shm_session_fail_tx(struct shm_peer *peer, int err)
{
	struct wire_lane *lane = peer->in.lane;

	list_for_each (at, &peer->ops) {
		struct shm_op *op = container_of(at, struct shm_op, member);

		/* A stream needs no lane of ours, and goes on without its answer. */
		if (op == peer->filling)
			op->remote = 0;
		else if (op->step != SHM_AWAITING_MATCH || shm_unexp_commit(op->in.unexp))
			shm_op_abort(op, err);
	}
	peer->backlog_len = 0;
	if (!lane)
		return;
	store_relaxed(&lane->dropped_err, (uint32_t)err);
	/* Pairs with the acquire in shm_requests_fail_dropped(). */
	store_release(&lane->dropped_until, lane_position(&peer->in) - LANE_FIRST_POSITION);
}

void shm_session_drop(struct shm_peer *peer)
{
	release(peer, FI_ECANCELED);
	shm_unexps_drop(peer);
}
