/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The start and the end of a session with a peer. */
#include "base/text.h"
#include "shm/connection.h"
#include "shm/copy.h"
#include "shm/link.h"
#include "shm/reader.h"
#include "shm/receive.h"
#include "shm/window.h"

#include <errno.h>
#include <stdio.h>

/* How long operations wait for room, memory or a descriptor, before they fail for lack of it. */
#define SHORTAGE_PATIENCE (1500 * MILLISECOND)
#define RETRY_PERIOD MILLISECOND
/*
 * Receives directed at a peer outlive it a little. Its other contexts' lanes have to be read
 * first; and one that closed may be about to restart, or its program about to close ours.
 */
#define GRACE_AFTER_DEATH (100 * MILLISECOND)
#define GRACE_AFTER_CLOSE SECOND

static bool is_shortage(int err)
{
	return err == -ENOSPC || err == -ENOMEM || err == -EMFILE || err == -ENFILE ||
	       err == -EUSERS;
}

static bool is_absence(int err)
{
	return err == -ENOENT || err == -ESTALE;
}

static int attach(struct shm_peer *peer, struct seg_fault *fault)
{
	struct shm_views *views = &peer->ep->domain->fabric->views;
	const struct wire_identity *owner;
	struct shm_view *view;
	uint64_t incarnation;
	int err;

	if (peer->view)
		return 0;
	err = shm_view_open(views, WIRE_PORT_MAGIC, peer->node.hash, &view, fault);
	if (err == -ENOENT)
		strcpy(fault->text,
		       "it has closed or died, or its file was deleted or is in another "
		       "FI_SHM_DIR");
	if (err)
		return err;
	owner = &((const struct wire_port *)view->seg.mem)->owner;
	incarnation = owner->incarnation;
	if (incarnation == peer->shunned ||
	    (peer->incarnation && incarnation != peer->incarnation)) {
		shm_view_close(views, view);
		strcpy(fault->text, "it has been replaced, or has sent garbage");
		return incarnation == peer->shunned ? -EPROTO : -ESTALE;
	}
	peer->view = view;
	peer->incarnation = incarnation;
	peer->process = owner->process;
	peer->was_alive = true;
	peer->gone = 0;
	os_light_fence_init(&peer->fence, shm_peer_has(peer, WIRE_HEAVY_FENCE));
	return 0;
}

static bool may_yet_appear(const struct shm_peer *peer, int err)
{
	return is_absence(err) && !peer->was_alive && !peer->incarnation && !peer->gone;
}

static int code_for(const struct shm_peer *peer, int err)
{
	if (is_absence(err))
		return peer->incarnation || peer->gone == FI_ECONNRESET ? -FI_ECONNRESET :
									  -FI_EHOSTUNREACH;
	return err == -EUSERS ? -FI_ENOSPC : err;
}

int shm_session_attach(struct shm_peer *peer)
{
	struct seg_fault fault;
	const int err = attach(peer, &fault);

	return is_shortage(err) || may_yet_appear(peer, err) ? -FI_EAGAIN : code_for(peer, err);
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
	peer->ordered_until = lane_position(&peer->out.at);
	peer->invited_at = peer->ordered_until;
	peer->heard_at = peer->ordered_until;
	peer->position_at_review = peer->ordered_until;
	shm_link_alert(peer);
	return 0;
}

int shm_session_connect(struct shm_peer *peer)
{
	struct seg_fault fault;
	uint64_t patience = 0;
	uint64_t now;
	int err = attach(peer, &fault);

	if (!err)
		err = claim_lane(peer, &fault);
	if (!err) {
		peer->trouble_since = 0;
		return 0;
	}
	now = os_coarse_now();
	if (!peer->trouble_since) {
		peer->trouble_since = now;
		if (err == -ENOSPC)
			shm_files_sweep_if_due();
	}
	if (may_yet_appear(peer, err))
		patience = shm_env.connect_timeout_ms * MILLISECOND;
	else if (is_shortage(err))
		patience = SHORTAGE_PATIENCE;
	if (now - peer->trouble_since < patience) {
		peer->retry_at = now + RETRY_PERIOD;
		return -FI_EAGAIN;
	}
	if (err == -ENOSPC)
		shm_file_failed(err, &fault);
	else if (!peer->gone)
		util_warn(FI_LOG_EP_DATA, "cannot reach \"%s\": %s",
			  text_printable(peer->name).chars, fault.text);
	return code_for(peer, err);
}

bool shm_session_is_alive(struct shm_peer *peer, uint64_t max_age)
{
	return shm_view_is_alive(peer->view, &peer->ep->domain->fabric->self, &peer->process,
				 max_age);
}

bool shm_lane_writer_lives(struct shm_ep *ep, uint32_t index)
{
	const struct wire_lane *lane = wire_lane_at(ep->port, index);
	const unsigned int state = load_acquire(&lane->state);
	struct shm_peer *reader = shm_lane_reader(ep, index);
	enum os_fate fate = OS_OUT_OF_SIGHT;
	enum seg_state file;

	if (state == WIRE_LANE_CLOSED)
		return false;
	if (reader && reader->view)
		return shm_session_is_alive(reader, 0);
	if (state == WIRE_LANE_OPEN)
		fate = os_process_fate(&ep->domain->fabric->self, &lane->writer.process);
	file = seg_probe(shm_path_of(WIRE_PORT_MAGIC, wire_claims(ep->port)[index], "").chars,
			 NULL);
	if (file == SEG_ABSENT)
		return fate == OS_RUNNING;
	return file != SEG_STALE && fate != OS_ENDED;
}

/* Of a lane and a session that cannot both be the name's current one, whether the lane is older. */
static bool is_leftover(struct shm_peer *peer, const struct wire_lane *lane, uint64_t incarnation)
{
	if (load_acquire(&lane->state) == WIRE_LANE_CLOSED)
		return true;
	return incarnation != peer->incarnation && peer->view && shm_session_is_alive(peer, 0);
}

/* The peer to read a lane, or NULL to try again later. */
static struct shm_peer *reader_for(struct shm_ep *ep, uint64_t id, const struct wire_lane *lane,
				   const struct wire_identity *writer)
{
	struct shm_peer *peer = shm_peer_get(ep, id, writer->source, writer->name);
	bool clash;

	if (!peer)
		return NULL;
	clash = peer->in.lane || (peer->incarnation && peer->incarnation != writer->incarnation);
	if (clash && is_leftover(peer, lane, writer->incarnation)) {
		peer = shm_peer_new(ep, id, writer->source, writer->name);
		if (peer)
			shm_session_condemn(peer, FI_ECONNRESET);
	} else if (clash) {
		shm_session_condemn(peer, FI_ECONNRESET);
		if (!shm_session_end(peer))
			return NULL;
	}
	return peer;
}

void shm_session_adopt(struct shm_ep *ep, uint32_t index)
{
	const uint64_t id = wire_lane_claimant(ep->port, index);
	struct wire_lane *lane = wire_lane_at(ep->port, index);
	struct wire_identity writer;
	struct shm_peer **readers;
	struct shm_peer *peer = NULL;

	if (!id || load_acquire(&lane->state) == WIRE_LANE_BLANK ||
	    (load_relaxed(&lane->signals) & WIRE_REFUSED))
		return;
	writer = lane->writer;
	writer.name[WIRE_NAME_MAX - 1] = '\0';
	readers = util_array_cover(ep->readers, &ep->reader_count, index);
	if (readers) {
		ep->readers = readers;
		peer = reader_for(ep, id, lane, &writer);
	}
	if (!peer) {
		wire_ring_bell(ep->port, index);
		return;
	}
	readers[index] = peer;
	lane_cursor_init(&peer->in, ep->port, index);
	peer->incarnation = writer.incarnation;
	peer->was_alive = true;
	peer->gone = 0;
	peer->signals = 0;
	shm_routes_init(&peer->routes);
	if (writer.incarnation == peer->shunned)
		shm_session_condemn(peer, EPROTO);
	/* Now, while it has a name: the pair then goes on even if the file is deleted. */
	if (!peer->verdict)
		shm_session_attach(peer);
}

void shm_session_condemn(struct shm_peer *peer, int err)
{
	if (!peer->verdict || err == EPROTO)
		peer->verdict = err;
	shm_peer_attend(peer);
}

static void release_lanes(struct shm_peer *peer)
{
	struct shm_ep *ep = peer->ep;

	if (peer->out.at.lane) {
		/* This spares the peer the wait for its watch. We do not touch the lane again. */
		if (lane_reserve(&peer->out, 0))
			shm_link_publish(peer, &(struct wire_fields){ .kind = WIRE_CONNECT,
								      .tag = WIRE_SHUTDOWN });
		store_release(&peer->out.at.lane->state, WIRE_LANE_CLOSED);
	}
	if (peer->in.lane) {
		/* The watch frees a refused lane when its writer has let go. */
		if (shm_ep_is_live(ep) && !shm_lane_writer_lives(ep, peer->in.index))
			wire_lane_free(ep->port, peer->in.index);
		else
			shm_link_signal(peer, WIRE_REFUSED);
		ep->readers[peer->in.index] = NULL;
	}
	list_remove(&peer->hot);
	peer->out = (struct lane_writer){ 0 };
	peer->in = (struct lane_cursor){ 0 };
}

static void release(struct shm_peer *peer)
{
	release_lanes(peer);
	shm_windows_drop(peer);
	if (peer->view)
		shm_view_close(&peer->ep->domain->fabric->views, peer->view);
	peer->view = NULL;
	peer->incarnation = 0;
	peer->backlog_len = 0;
	peer->refused_len = 0;
	peer->help.size = 0;
	peer->kernel_refused = false;
	peer->process_checked_at = 0;
	peer->trouble_since = 0;
	peer->verdict = 0;
	os_light_fence_init(&peer->fence, false);
	shm_peer_set_gate(peer);
}

bool shm_session_end(struct shm_peer *peer)
{
	struct shm_ep *ep = peer->ep;
	const bool closed = shm_peer_has(peer, WIRE_CLOSED) || peer->verdict == FI_ESHUTDOWN;
	const bool died = peer->view && !closed && !shm_session_is_alive(peer, NEVER);

	if (peer->in.lane && peer->verdict != EPROTO && !shm_read_all(peer))
		return false;
	if (!shm_copy_cancel(peer))
		return false;

	const int err = peer->verdict == FI_ESHUTDOWN ? FI_ECONNRESET : peer->verdict;

	if (err == EPROTO && peer->incarnation) {
		util_warn(FI_LOG_EP_DATA, "\"%s\" has sent garbage, and is cut off: restart it",
			  text_printable(peer->name).chars);
		peer->shunned = peer->incarnation;
	} else if (died) {
		util_warn(FI_LOG_EP_DATA, "\"%s\" has died, so operations with it fail",
			  text_printable(peer->name).chars);
	}
	while (!list_empty(&peer->ops))
		shm_op_abort(list_first(&peer->ops, struct shm_op, member), err);
	release(peer);
	peer->gone = err == FI_ECANCELED ? 0 : err;
	peer->mourn_at = os_coarse_now() + (closed ? GRACE_AFTER_CLOSE : GRACE_AFTER_DEATH);
	ep->saw_death |= !closed;
	shm_connection_review(ep);
	return true;
}

void shm_session_drop(struct shm_peer *peer)
{
	while (!list_empty(&peer->ops))
		shm_op_abort(list_first(&peer->ops, struct shm_op, member), FI_ECANCELED);
	shm_arrivals_drop(peer);
	release(peer);
}
