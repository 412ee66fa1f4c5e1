/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An endpoint's peers, and its session with each, from the first lane to the last: its states,
 * whether the other end lives, and what is let go of when it ends, which progress calls for.
 */
#ifndef SHM_PROTO_SESSION_H
#define SHM_PROTO_SESSION_H

#include "shm/core/op.h"

void shm_peers_init(struct shm_iface *iface);
void shm_peers_destroy(struct shm_iface *iface);

/* Returns the first peer, which becomes the last. */
struct shm_peer *shm_peers_rotate(struct shm_iface *iface);

/* A peer that no look-up finds, for the lane of a sender whose name has passed to another. */
struct shm_peer *shm_peer_new(struct shm_iface *iface, uint64_t id, uint64_t source,
			      const char *name);

/* Finds or makes the peer for a port. NULL: out of memory. */
struct shm_peer *shm_peer_get(struct shm_iface *iface, uint64_t id, uint64_t source,
			      const char *name);
void shm_peer_free(struct shm_peer *peer);

/* The peer behind an address, or a negative code. */
int shm_peer_resolve(struct shm_iface *iface, fi_addr_t addr, struct shm_peer **peer);
int shm_peer_put_in_slot(struct shm_peer *peer, size_t slot);

/* After the removal of an AV entry. */
void shm_peers_forget(struct shm_iface *iface, size_t index, uint64_t id);

static inline bool shm_session_is_ending(const struct shm_peer *peer)
{
	return peer->session.state == SHM_SESSION_CLOSING ||
	       peer->session.state == SHM_SESSION_LINGERING;
}

/* Takes note that somebody has had the peer's name. */
static inline void shm_session_expect(struct shm_peer *peer)
{
	if (peer->session.state == SHM_SESSION_UNSEEN)
		peer->session.state = SHM_SESSION_EXPECTED;
}

/* Without a session: goes back to knowing nothing of the name. */
void shm_session_forget(struct shm_peer *peer);

/* Starts a session with the writer of a new lane, or goes on with the one that is open. */
void shm_session_accept(struct shm_peer *peer, uint32_t lane, const struct wire_identity *writer);

/* Gives 0, or -FI_EBUSY if the peer's port has gone. */
int shm_session_check(struct shm_peer *peer);

/* The same, and opens a session with whoever has the name, so that their death will be known. */
int shm_session_watch(struct shm_peer *peer);

/* Gets a lane to it. Gives -FI_EAGAIN for a while, and then the reason why that keeps failing. */
int shm_session_connect(struct shm_peer *peer);

/* Whether the other end lives and has not given up on us. The answer may be as old as max_age. */
bool shm_session_holds(struct shm_peer *peer, uint64_t max_age);
bool shm_lane_writer_lives(struct shm_iface *iface, uint32_t lane);

/* Whether a living peer is touching a slot's region through this endpoint, or with 0 any region. */
bool shm_mr_is_in_use(struct shm_iface *iface, uint32_t slot_id);
bool shm_lane_holds_mr(struct shm_iface *iface, uint32_t lane, uint32_t slot_id);

/* Fails all that needs a lane to the peer, and tells it so. We go on reading its lane. */
void shm_session_fail_tx(struct shm_peer *peer, int err);

/* Fails the requests that the peer has dropped in that way. */
void shm_session_fail_dropped(struct shm_peer *peer);

/* If the peer is idle, gives back our lane to it and all that we have mapped of it. */
void shm_session_let_go(struct shm_peer *peer);

/* Frees the lane from the peer, if the peer has done that. */
void shm_session_reap_lane(struct shm_peer *peer);

/* Safe anywhere: has progress end the session. */
void shm_session_close(struct shm_peer *peer, int err);

/* Stops its current copy. -FI_EAGAIN: a device, or a living peer that assists, is at a chunk. */
int shm_session_stop_copy(struct shm_peer *peer);

/* Ends CLOSING, once the peer's lane has been read. -FI_EAGAIN: the same. */
int shm_session_finish(struct shm_peer *peer);

/* Ends it at once, as the endpoint closes. */
void shm_session_drop(struct shm_peer *peer);

/* Takes note that the receives which were directed at the peer have been dealt with. */
static inline void shm_session_end_lingering(struct shm_peer *peer)
{
	ASSERT(peer->session.state == SHM_SESSION_LINGERING);
	peer->session.state = SHM_SESSION_CLOSED;
}

#endif
