/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What progress does as peers come and go. */
#ifndef SHM_PROGRESS_LIFECYCLE_H
#define SHM_PROGRESS_LIFECYCLE_H

#include "shm/core/peer.h"

/* Starts to poll the lanes that have rung, and a few new ones. */
void shm_poll_doorbells(struct shm_iface *iface);

/* Frees the lane from a peer, if the peer has let go of it. */
void shm_reap_released_lane(struct shm_peer *peer);

/* Reads all that peers have sent so far. */
void shm_read_all_lanes(struct shm_iface *iface);

/* Takes a session that is ending as far as it can go now. False if it is ending still. */
bool shm_session_end(struct shm_peer *peer);

/* Fails the receives that are directed at a peer whose session has ended. False: not yet. */
bool shm_session_fail_recvs(struct shm_peer *peer);

/* Fails all that needs a lane to the peer, for a positive code. We go on reading its lane. */
void shm_session_fail_tx(struct shm_peer *peer, int err);

/* Ends every session without a completion, as the endpoint closes. */
void shm_sessions_drop(struct shm_iface *iface);

#endif
