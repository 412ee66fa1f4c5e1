/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/session.h"

#include "shm/core/addr.h"
#include "shm/core/av.h"
#include "shm/core/comp.h"
#include "shm/proto/message.h"
#include "shm/proto/protocols.h"
#include "shm/transport/copy.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/remote.h"
#include "shm/transport/shuttle.h"

/* How long operations wait for room, memory or a descriptor, before they fail for lack of it. */
#define SHORTAGE_TIMEOUT (1500 * MILLISECOND)
#define RETRY_PERIOD MILLISECOND

static const struct wire_port *port_of(const struct shm_seg_map *map)
{
	return map->seg.mem;
}

static bool is_absence(int err)
{
	return err == -ENOENT || err == -ESTALE;
}

bool shm_lane_writer_lives(struct shm_iface *iface, uint32_t index)
{
	const struct wire_lane *lane = shm_lane_at(iface, index);
	const unsigned int state = load_acquire(&lane->state);
	const struct shm_peer *reader = shm_lane_reader(iface, index);
	const struct wire_life life =
		state == WIRE_LANE_BLANK ? (struct wire_life){ 0 } : lane->writer.life;

	if (state >= WIRE_LANE_CLOSED)
		return false;
	return reader && reader->session.map ? shm_seg_map_is_alive(reader->session.map, 0) :
					       shm_lives(&life, wire_claims(iface->port)[index]);
}

static bool refers_to(const struct wire_lane *lane, uint32_t slot_id)
{
	for (size_t i = 0; i < ARRAY_SIZE(lane->mr_refs); i++) {
		const uint32_t ref = atomic_load(&lane->mr_refs[i]);

		if (ref && (!slot_id || ref == slot_id))
			return true;
	}
	return false;
}

bool shm_lane_holds_mr(struct shm_iface *iface, uint32_t lane, uint32_t slot_id)
{
	if (lane >= wire_lanes_used(iface->port) ||
	    !(atomic_load(&wire_claims(iface->port)[lane]) || shm_lane_at(iface, lane)))
		return false;

	const int err = shm_rx_lane_map(iface, lane);

	return err ? err != -ENOENT :
		     refers_to(shm_lane_at(iface, lane), slot_id) &&
			       shm_lane_writer_lives(iface, lane);
}

bool shm_mr_is_in_use(struct shm_iface *iface, uint32_t slot_id)
{
	for (uint32_t lane = 0, used = wire_lanes_used(iface->port); lane < used; lane++)
		if (shm_lane_holds_mr(iface, lane, slot_id))
			return true;
	return false;
}

static bool is_past_limit(int err)
{
	return err == -EUSERS || err == -EDQUOT;
}

static bool is_shortage(int err)
{
	return err == -ENOSPC || err == -ENOMEM || err == -EMFILE || err == -ENFILE;
}

void shm_session_forget(struct shm_peer *peer)
{
	/* Only an endpoint that exists gives out such a name. efa makes its own up. */
	const bool has_existed = shm_name_is_made_up(peer->name) || peer->iface->match.peer_srx;

	ASSERT(!peer->session.map);
	peer->session =
		(struct shm_session){ has_existed ? SHM_SESSION_EXPECTED : SHM_SESSION_UNSEEN };
}

static void open_session(struct shm_peer *peer, const struct wire_identity *identity)
{
	struct shm_session *session = &peer->session;

	ASSERT(session->state != SHM_SESSION_LINGERING);
	if (session->state == SHM_SESSION_OPEN || session->state == SHM_SESSION_CLOSING)
		return;
	util_trace("\"%s\": the session opens", shm_peer_label(peer));
	*session = (struct shm_session){ SHM_SESSION_OPEN, .incarnation = identity->incarnation,
					 .family = identity->family };
}

void shm_session_close(struct shm_peer *peer, int err)
{
	struct shm_session *session = &peer->session;

	if (shm_session_has_ended(peer))
		return;
	if (session->state != SHM_SESSION_CLOSING || err == -EPROTO)
		session->rx_err = err;
	session->state = SHM_SESSION_CLOSING;
	shm_peer_schedule(peer);
}

/* Whether the port that has the peer's name now can be the other end of its session. */
static int admit(struct shm_peer *peer, const struct wire_port *port)
{
	struct shm_session *session = &peer->session;
	const bool same = port->owner.incarnation == session->incarnation;

	if (session->state == SHM_SESSION_OPEN)
		return same ? 0 : -ESTALE;
	if (same || (load_relaxed(&port->features) & WIRE_CLOSED))
		return same && session->rx_err == -EPROTO ? -EPROTO : -ESTALE;
	return session->state == SHM_SESSION_LINGERING ? -EBUSY : 0;
}

static int map_port(struct shm_peer *peer, struct seg_fault *fault)
{
	struct shm_seg_map *map;
	int err = shm_seg_map_open(&peer->iface->domain->fabric->seg_cache, WIRE_PORT_MAGIC,
				   peer->node.hash, &map, fault);

	if (err == -ENOENT)
		strcpy(fault->text, "it has closed or died, or its file was deleted or is in "
				    "another FI_SHM_DIR");
	if (err)
		return err;
	err = admit(peer, port_of(map));
	if (err) {
		shm_seg_map_close(&peer->iface->domain->fabric->seg_cache, map);
		strcpy(fault->text, "it has closed, has been replaced, or has sent garbage");
		return err;
	}
	open_session(peer, &port_of(map)->owner);
	peer->session.map = map;
	peer->session.process = port_of(map)->owner.process;
	shm_lane_choose_fence(peer);
	shm_peer_update_can_send(peer);
	return 0;
}

static void give_up_on_name(struct shm_session *session)
{
	session->state = SHM_SESSION_CLOSED;
	session->rx_err = -FI_EHOSTUNREACH;
}

/* A peer may be gone before we first map its port. The AV has had that since the insertion. */
static bool closed_unmet(const struct shm_peer *peer)
{
	return !peer->session.map && peer->iface->av &&
	       shm_av_saw_close(peer->iface->av, peer->source, peer->session.incarnation);
}

static uint64_t time_of_close(const struct shm_peer *peer)
{
	return max_u64(peer->iface->timer.previous_scan, 1);
}

int shm_session_check(struct shm_peer *peer)
{
	if ((peer->session.map && !load_acquire(&shm_peer_port(peer)->header.alive)) ||
	    (shm_tx_lane(peer) && (load_relaxed(&shm_tx_lane(peer)->signals) & WIRE_REFUSED)))
		shm_session_close(peer, -FI_ECONNRESET);
	return peer->session.state == SHM_SESSION_CLOSING ? -FI_EBUSY : 0;
}

/* With neither its port nor a lane from it, nothing speaks against it until the next attach(). */
static bool is_alive(struct shm_peer *peer, uint64_t max_age)
{
	if (!peer->session.map)
		return !shm_rx_lane(peer) ||
		       shm_lane_writer_lives(peer->iface, peer->rx.cursor.index) ||
		       shm_rx_lane_is_released(peer);
	return shm_seg_map_is_alive(peer->session.map, max_age);
}

/* Maps the peer's port if that has not been done, or gives a negative errno. */
static int attach(struct shm_peer *peer, struct seg_fault *fault)
{
	int err = shm_session_check(peer);

	if (err || peer->session.map)
		return err;
	err = map_port(peer, fault);
	if (is_absence(err) && peer->session.state == SHM_SESSION_EXPECTED) {
		give_up_on_name(&peer->session);
		peer->session.closed_at = closed_unmet(peer) ? time_of_close(peer) : 0;
	}
	/* One whose file somebody has deleted can still send to us. */
	if (!err || peer->session.state != SHM_SESSION_OPEN ||
	    (shm_rx_lane(peer) ? is_alive(peer, 0) : is_shortage(err) || is_past_limit(err)))
		return err;
	shm_session_close(peer, -FI_ECONNRESET);
	return -EBUSY;
}

int shm_session_watch(struct shm_peer *peer)
{
	struct seg_fault fault;

	return attach(peer, &fault) == -EBUSY ? -FI_EBUSY : 0;
}

void shm_session_accept(struct shm_peer *peer, uint32_t lane, const struct wire_identity *writer)
{
	const bool banned =
		peer->session.rx_err == -EPROTO && peer->session.incarnation == writer->incarnation;

	shm_roster_enter(writer->life.roster);
	shm_rx_lane_open(peer, lane);
	shm_modes_init(&peer->modes);
	open_session(peer, writer);
	if (banned)
		shm_session_close(peer, -EPROTO);
	/* Now, while it has a name: the pair then goes on even if the file is deleted. */
	shm_session_watch(peer);
}

static uint64_t timeout_for(const struct shm_session *session, int err)
{
	if (is_absence(err) && session->state == SHM_SESSION_UNSEEN)
		return shm_env.connect_timeout_ms * MILLISECOND;
	return is_shortage(err) ? SHORTAGE_TIMEOUT : 0;
}

static int code_for(const struct shm_session *session, int err)
{
	if (is_absence(err))
		return session->incarnation ? -FI_ECONNRESET : -FI_EHOSTUNREACH;
	if (is_past_limit(err))
		return err == -EUSERS ? -FI_ENOSPC : -FI_ENOMEM;
	return err;
}

int shm_session_connect(struct shm_peer *peer)
{
	struct shm_session *session = &peer->session;
	struct seg_fault fault;
	uint64_t now;
	int err = attach(peer, &fault);

	if (!err)
		err = shm_tx_lane_open(peer, &fault);
	if (!err) {
		session->tx_err = 0;
		session->tx_failing_since = 0;
	}
	if (!err || err == -EBUSY)
		return err;
	now = os_coarse_now();
	if (!session->tx_failing_since) {
		session->tx_failing_since = now;
		if (err == -ENOSPC)
			shm_files_ask_for_sweep();
	}
	session->tx_retry_at = now + RETRY_PERIOD;
	if (now - session->tx_failing_since < timeout_for(session, err))
		return -FI_EAGAIN;
	if (is_absence(err) && session->state == SHM_SESSION_UNSEEN)
		give_up_on_name(session);
	if (err == -ENOSPC)
		shm_file_failed(err, &fault);
	else if (session->tx_err != code_for(session, err))
		util_warn(FI_LOG_EP_DATA, "cannot reach \"%s\": %s", shm_peer_label(peer),
			  fault.text);
	session->tx_err = code_for(session, err);
	return session->tx_err;
}

bool shm_session_holds(struct shm_peer *peer, uint64_t max_age)
{
	const struct lane_cursor *out = &peer->tx.writer.at;

	if (shm_rx_lane(peer) && load_acquire(&shm_rx_lane(peer)->state) != WIRE_LANE_OPEN &&
	    !shm_rx_lane_is_released(peer))
		return false;
	if (out->lane && load_relaxed(&wire_claims(out->port)[out->index]) != peer->iface->id)
		return false;
	return !shm_session_check(peer) && is_alive(peer, max_age);
}

/* A write needs no answer to be known done, and its target may have left without giving one. */
static bool has_landed(const struct shm_op *op)
{
	return op->role == SHM_ACCESS && op->step == SHM_AWAITING_ACK &&
	       !op->request.access.fetches && lane_has_passed(&op->peer->tx.writer, op->position) &&
	       !(load_relaxed(&shm_tx_lane(op->peer)->signals) & WIRE_ACCESS_FAILED);
}

static void abort_op(struct shm_op *op, int err)
{
	if (shm_op_is_request(op))
		shm_complete_tx(op->peer->iface, op->request.flags, op->request.context,
				has_landed(op) ? 0 : err);
	else
		op->proto->abort(op, err);
	shm_op_free(op);
}

void shm_session_fail_tx(struct shm_peer *peer, int err)
{
	struct wire_lane *lane = shm_rx_lane(peer);

	list_for_each (at, &peer->ops.all) {
		struct shm_op *op = container_of(at, struct shm_op, member);

		/* What is being filled needs no lane of ours until it has to answer. */
		if (op != peer->ops.filling &&
		    (op->step != SHM_AWAITING_MATCH || !shm_unexp_commit(op->in.unexp)))
			abort_op(op, err);
	}
	if (!lane)
		return;
	store_relaxed(&lane->dropped_err, (uint32_t)-err);
	/* Pairs with the acquire in shm_session_fail_dropped(). */
	store_release(&lane->dropped_until, lane_position(&peer->rx.cursor) - LANE_FIRST_POSITION);
}

void shm_session_fail_dropped(struct shm_peer *peer)
{
	const struct wire_lane *lane = shm_tx_lane(peer);
	const uint64_t until = load_acquire(&lane->dropped_until);
	const int err = load_relaxed(&lane->dropped_err) == FI_ENOSPC ? -FI_ENOSPC : -FI_EREMOTEIO;
	bool any = false;

	if (!until)
		return;
	list_for_each (at, &peer->ops.all) {
		struct shm_op *op = container_of(at, struct shm_op, member);

		if (op->step == SHM_AWAITING_ACK &&
		    !lane_before(until + LANE_FIRST_POSITION, op->position)) {
			abort_op(op, err);
			any = true;
		}
	}
	if (!any)
		return;
	shm_peer_schedule(peer);
	util_warn(FI_LOG_EP_DATA,
		  "\"%s\" cannot answer us: check the room in FI_SHM_DIR, and its ulimit -n",
		  shm_peer_label(peer));
}

static void forget_regions(struct shm_peer *peer)
{
	for (size_t kind = WIRE_EAGER; kind < WIRE_PROTOCOLS_END; kind++)
		if (shm_protos[kind]->reset)
			shm_protos[kind]->reset(peer);
	shm_remote_reset(peer);
}

/* All that we keep of a peer goes back to how it started, but for the lane from it. */
static void reset(struct shm_peer *peer, enum wire_lane_state lane_state, int err)
{
	shm_copy_reset(peer);
	while (!list_empty(&peer->ops.all))
		abort_op(list_first(&peer->ops.all, struct shm_op, member), err);
	shm_tx_lane_close(peer, lane_state);
	forget_regions(peer);
	if (peer->session.map)
		shm_seg_map_close(&peer->iface->domain->fabric->seg_cache, peer->session.map);
	peer->session.map = NULL;
	shm_peer_update_can_send(peer);
}

/* With neither lane, the session is over. */
static void end_if_laneless(struct shm_peer *peer)
{
	if (peer->session.state == SHM_SESSION_OPEN && !peer->session.map && !shm_rx_lane(peer) &&
	    list_empty(&peer->ops.all))
		peer->session = (struct shm_session){ SHM_SESSION_EXPECTED };
}

/* With two lanes unread, the peer could not tell their order. One that it has not seen counts. */
static bool has_read_our_lane(struct shm_peer *peer)
{
	return (load_relaxed(&shm_tx_lane(peer)->signals) & WIRE_ADOPTED) &&
	       lane_has_passed(&peer->tx.writer, shm_tx_position(peer));
}

void shm_session_let_go(struct shm_peer *peer)
{
	if (peer->session.state != SHM_SESSION_OPEN || !list_empty(&peer->ops.all))
		return;
	forget_regions(peer);
	if (!list_empty(&peer->directed) || peer->copy.assist.size ||
	    (shm_tx_lane(peer) && !has_read_our_lane(peer)) || shm_shuttle_retire(peer))
		return;
	reset(peer, WIRE_LANE_RELEASED, 0);
	end_if_laneless(peer);
}

void shm_session_reap_lane(struct shm_peer *peer)
{
	if (!shm_rx_lane_is_released(peer))
		return;
	shm_unexps_drop_cancelled(peer);
	/* Its writer awaited nothing, so a request of its that is still here is garbage. */
	list_for_each (at, &peer->ops.all) {
		const struct shm_op *op = container_of(at, struct shm_op, member);

		if (op->role == SHM_RECEIVE || op == peer->ops.filling) {
			shm_session_close(peer, -EPROTO);
			return;
		}
	}
	shm_rx_lane_close(peer, false);
	shm_copy_stop_assisting(peer);
	end_if_laneless(peer);
}

static void release(struct shm_peer *peer, int err, uint64_t closed_at)
{
	struct shm_session *session = &peer->session;
	const bool writer_may_live =
		shm_rx_lane(peer) && (!shm_iface_is_live(peer->iface) ||
				      shm_lane_writer_lives(peer->iface, peer->rx.cursor.index));

	util_trace("\"%s\": the session ends (%s)", shm_peer_label(peer), util_core.strerror(-err));
	reset(peer, WIRE_LANE_CLOSED, err);
	if (shm_rx_lane(peer))
		shm_rx_lane_close(peer, writer_may_live);
	*session = (struct shm_session){ list_empty(&peer->directed) ? SHM_SESSION_CLOSED :
								       SHM_SESSION_LINGERING,
					 .rx_err = err,
					 .tx_err = err,
					 .incarnation = session->incarnation,
					 .family = session->family,
					 .closed_at = closed_at };
}

int shm_session_stop_copy(struct shm_peer *peer)
{
	return shm_copy_stop(peer) && (peer->copy.mapping ||
				       (peer->session.rx_err != -EPROTO && is_alive(peer, 0))) ?
		       -FI_EAGAIN :
		       0;
}

int shm_session_finish(struct shm_peer *peer)
{
	const int err = peer->session.rx_err;
	const bool closed =
		shm_peer_has(peer, WIRE_CLOSED) || err == -FI_ESHUTDOWN || closed_unmet(peer) ||
		(shm_rx_lane(peer) && load_acquire(&shm_rx_lane(peer)->state) == WIRE_LANE_CLOSED);

	if (shm_session_stop_copy(peer))
		return -FI_EAGAIN;
	if (shm_rx_lane(peer))
		shm_unexps_drop_cancelled(peer);
	if (err == -EPROTO)
		util_warn(FI_LOG_EP_DATA, "\"%s\" has sent garbage, and is cut off: restart it",
			  shm_peer_label(peer));
	else if (peer->session.map && !closed && !is_alive(peer, NEVER))
		util_warn(FI_LOG_EP_DATA, "\"%s\" has died, so operations with it fail",
			  shm_peer_label(peer));
	release(peer, err == -FI_ESHUTDOWN ? -FI_ECONNRESET : err,
		closed && err != -EPROTO ? time_of_close(peer) : 0);
	if (!closed)
		shm_files_ask_for_sweep();
	return 0;
}

void shm_session_drop(struct shm_peer *peer)
{
	release(peer, -FI_ECANCELED, 0);
	shm_unexps_drop(peer);
}
