/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opening a session with a peer, getting a lane to it, and finding out whether it lives. */
#include "base/text.h"
#include "shm/transport/lane_io.h"

#include <errno.h>
#include <stdio.h>

/* How long operations wait for room, memory or a descriptor, before they fail for lack of it. */
#define SHORTAGE_TIMEOUT (1500 * MILLISECOND)
#define RETRY_PERIOD MILLISECOND

static bool is_shortage(int err)
{
	return err == -ENOSPC || err == -ENOMEM || err == -EMFILE || err == -ENFILE ||
	       err == -EUSERS;
}

static bool is_absence(int err)
{
	return err == -ENOENT || err == -ESTALE;
}

static const struct wire_port *port_of(const struct shm_seg_map *map)
{
	return map->seg.mem;
}

static int open_port(const struct shm_ep *ep, uint64_t id, struct shm_seg_map **map,
		     struct seg_fault *fault)
{
	return shm_seg_map_open(&ep->domain->fabric->seg_cache, WIRE_PORT_MAGIC, id, WIRE_PORT_SIZE,
				map, fault);
}

void shm_session_open(struct shm_peer *peer, const struct wire_identity *identity)
{
	struct shm_session *session = &peer->session;

	if (session->state != SHM_SESSION_OPEN && session->state != SHM_SESSION_CLOSING)
		*session = (struct shm_session){ SHM_SESSION_OPEN,
						 .incarnation = identity->incarnation,
						 .family = identity->family };
}

void shm_session_close(struct shm_peer *peer, int err)
{
	struct shm_session *session = &peer->session;

	if (shm_session_has_ended(peer))
		return;
	if (session->state != SHM_SESSION_CLOSING || err == EPROTO)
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
		return same && session->rx_err == EPROTO ? -EPROTO : -ESTALE;
	if (session->state != SHM_SESSION_LINGERING)
		return 0;
	session->linger_until = 0;
	shm_peer_schedule(peer);
	return -EBUSY;
}

static int map_port(struct shm_peer *peer, struct seg_fault *fault)
{
	struct shm_seg_map *map;
	int err = open_port(peer->ep, peer->node.hash, &map, fault);

	if (err == -ENOENT)
		strcpy(fault->text, "it has closed or died, or its file was deleted or is in "
				    "another FI_SHM_DIR");
	if (err)
		return err;
	err = admit(peer, port_of(map));
	if (err) {
		shm_seg_map_close(&peer->ep->domain->fabric->seg_cache, map);
		strcpy(fault->text, "it has closed, has been replaced, or has sent garbage");
		return err;
	}
	peer->map = map;
	peer->process = port_of(map)->owner.process;
	os_light_fence_init(&peer->fence, shm_peer_has(peer, WIRE_HEAVY_FENCE));
	shm_session_open(peer, &port_of(map)->owner);
	shm_peer_update_can_send(peer);
	return 0;
}

static void give_up_on_name(struct shm_session *session)
{
	session->state = SHM_SESSION_CLOSED;
	session->rx_err = FI_EHOSTUNREACH;
}

int shm_session_check(struct shm_peer *peer)
{
	if (peer->map && !load_acquire(&shm_peer_port(peer)->header.alive))
		shm_session_close(peer, FI_ECONNRESET);
	return peer->session.state == SHM_SESSION_CLOSING ? -FI_EBUSY : 0;
}

/* Maps the peer's port if that has not been done, or gives a negative errno. */
static int attach(struct shm_peer *peer, struct seg_fault *fault)
{
	int err = shm_session_check(peer);

	if (err || peer->map)
		return err;
	err = map_port(peer, fault);
	if (is_absence(err) && peer->session.state == SHM_SESSION_EXPECTED)
		give_up_on_name(&peer->session);
	/* One whose file somebody has deleted can still send to us. */
	if (!err || peer->session.state != SHM_SESSION_OPEN || shm_session_is_alive(peer, 0))
		return err;
	shm_session_close(peer, FI_ECONNRESET);
	return -EBUSY;
}

int shm_session_watch(struct shm_peer *peer)
{
	struct seg_fault fault;

	return attach(peer, &fault) == -EBUSY ? -FI_EBUSY : 0;
}

static int claim_lane(struct shm_peer *peer, struct seg_fault *fault)
{
	struct wire_port *port = shm_peer_port(peer);
	const int index = wire_lane_claim(port, peer->ep->id, &peer->ep->identity);

	if (index < 0) {
		snprintf(fault->text, sizeof(fault->text), "%s",
			 index == -EUSERS ? "it has 16384 senders already" :
					    "there is no room for a lane to a peer");
		return index;
	}
	lane_writer_init(&peer->out, port, (uint32_t)index);
	peer->tickets = (struct ticket_issuer){ 0 };
	peer->ordered_until = lane_position(&peer->out.at);
	peer->assist_requested_at = peer->ordered_until;
	peer->position_at_reply = peer->ordered_until;
	peer->position_at_scan = peer->ordered_until;
	shm_doorbell_ring(peer);
	return 0;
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
		return session->incarnation ? FI_ECONNRESET : FI_EHOSTUNREACH;
	return err == -EUSERS ? FI_ENOSPC : -err;
}

int shm_session_connect(struct shm_peer *peer)
{
	struct shm_session *session = &peer->session;
	struct seg_fault fault;
	uint64_t now;
	int err = attach(peer, &fault);

	if (!err)
		err = claim_lane(peer, &fault);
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
			shm_files_sweep_if_due();
	}
	session->tx_retry_at = now + RETRY_PERIOD;
	if (now - session->tx_failing_since < timeout_for(session, err))
		return -FI_EAGAIN;
	if (is_absence(err) && session->state == SHM_SESSION_UNSEEN)
		give_up_on_name(session);
	if (err == -ENOSPC)
		shm_file_failed(err, &fault);
	else if (session->tx_err != code_for(session, err))
		util_warn(FI_LOG_EP_DATA, "cannot reach \"%s\": %s",
			  text_printable(peer->name).chars, fault.text);
	session->tx_err = code_for(session, err);
	return -session->tx_err;
}

bool shm_lane_writer_lives(struct shm_ep *ep, uint32_t index)
{
	const struct wire_lane *lane = wire_lane_at(ep->port, index);
	const unsigned int state = load_acquire(&lane->state);
	const struct shm_peer *reader = shm_lane_reader(ep, index);
	struct shm_fabric *fabric = ep->domain->fabric;
	struct seg_fault fault;
	struct shm_seg_map *map;
	enum os_fate fate;
	int err;

	if (state == WIRE_LANE_CLOSED)
		return false;
	if (reader && reader->map)
		return shm_seg_map_is_alive(reader->map, &fabric->self, &reader->process, 0);
	err = open_port(ep, wire_claims(ep->port)[index], &map, &fault);
	if (!err) {
		const bool same = state == WIRE_LANE_BLANK ||
				  port_of(map)->owner.incarnation == lane->writer.incarnation;

		shm_seg_map_close(&fabric->seg_cache, map);
		if (same)
			return true;
	}
	if (err == -ESTALE || state == WIRE_LANE_BLANK)
		return !is_absence(err);
	/* Its file is gone or cannot be opened, so the pid must do. */
	fate = os_process_fate(&fabric->self, &lane->writer.process);
	return !err || err == -ENOENT ? fate == OS_RUNNING : fate != OS_ENDED;
}

bool shm_session_is_alive(struct shm_peer *peer, uint64_t max_age)
{
	if (!peer->map)
		return peer->in.lane && shm_lane_writer_lives(peer->ep, peer->in.index);
	return shm_seg_map_is_alive(peer->map, &peer->ep->domain->fabric->self, &peer->process,
				    max_age);
}

bool shm_session_holds(struct shm_peer *peer, uint64_t max_age)
{
	const struct lane_cursor *out = &peer->out.at;

	if (peer->in.lane && load_acquire(&peer->in.lane->state) != WIRE_LANE_OPEN)
		return false;
	if (out->lane && (load_relaxed(&wire_claims(out->port)[out->index]) != peer->ep->id ||
			  (load_relaxed(&out->lane->signals) & WIRE_REFUSED)))
		return false;
	return shm_session_is_alive(peer, max_age);
}
