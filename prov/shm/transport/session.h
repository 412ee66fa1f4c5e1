/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opening a session with a peer, getting a lane to it, and finding out whether it lives. */
#ifndef SHM_TRANSPORT_SESSION_H
#define SHM_TRANSPORT_SESSION_H

#include "shm/core/peer.h"

static inline bool shm_session_is_ending(const struct shm_peer *peer)
{
	return peer->session.state == SHM_SESSION_CLOSING ||
	       (peer->session.state == SHM_SESSION_LINGERING && !peer->session.linger_until);
}

/* Takes note that somebody has had the peer's name. */
static inline void shm_session_expect(struct shm_peer *peer)
{
	if (peer->session.state == SHM_SESSION_UNSEEN)
		peer->session.state = SHM_SESSION_EXPECTED;
}

/* Starts a session, or goes on with the one that is open. */
void shm_session_open(struct shm_peer *peer, const struct wire_identity *identity);

/* Without a session: goes back to knowing nothing of the name. */
void shm_session_forget(struct shm_peer *peer);

/* Ends CLOSING, once the lanes and the operations are gone. */
void shm_session_release(struct shm_peer *peer, int err, uint64_t linger_until);

/* Unmaps the port of a peer that we have no lane to. With none from it either, the session is over.
 */
void shm_session_detach(struct shm_peer *peer);

/* Has the receives that were directed at the peer fail now. */
void shm_session_stop_lingering(struct shm_peer *peer);

static inline void shm_session_end_lingering(struct shm_peer *peer)
{
	ASSERT(peer->session.state == SHM_SESSION_LINGERING);
	peer->session.state = SHM_SESSION_CLOSED;
}

/* Safe anywhere: has progress end the session, for a positive code. */
void shm_session_close(struct shm_peer *peer, int err);

/* Gives 0, or -FI_EBUSY if the peer's port has gone. */
int shm_session_check(struct shm_peer *peer);

/* The same, and opens a session with whoever has the name, so that their death will be known. */
int shm_session_watch(struct shm_peer *peer);

/* Gets a lane to it. Gives -FI_EAGAIN for a while, and then the reason why that keeps failing. */
int shm_session_connect(struct shm_peer *peer);

/* Whether the other end of an open session lives. The answer may be as old as max_age. */
bool shm_session_is_alive(struct shm_peer *peer, uint64_t max_age);

/* The same, and whether it has not given up on us. */
bool shm_session_holds(struct shm_peer *peer, uint64_t max_age);
bool shm_lane_writer_lives(struct shm_iface *iface, uint32_t lane);

/* Whether a living peer holds a reference to any of these regions (wire_mr_bit) through an
 * endpoint. */
bool shm_mr_is_in_use(struct shm_iface *iface, uint64_t bits);

#endif
