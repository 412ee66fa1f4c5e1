/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Polling an endpoint: the lanes from its peers, its pending work, and its timer. */
#ifndef SHM_PROGRESS_PROGRESS_H
#define SHM_PROGRESS_PROGRESS_H

#include "shm/core/peer.h"

/* Takes a batch of records, the first of which has this head. Gives what a handler has refused. */
int shm_read_lane(struct shm_peer *peer, uint64_t head);

/* Takes all that a peer has sent, also in a lane that is new to us. -FI_EAGAIN: out of memory. */
int shm_read_all_from(struct shm_peer *peer);

/* The same for all peers. After the deadline, each lane gets one batch. */
void shm_read_all_lanes(struct shm_iface *iface, uint64_t deadline);

/* Starts to poll the lanes that have rung, and a few new ones. */
void shm_poll_doorbells(struct shm_iface *iface);

/* At a tick: has the writers of quiet lanes ring again, and drops those lanes at a later one. */
void shm_deactivate_quiet(struct shm_iface *iface);

/* Before a sleep: does both at once, for all. -FI_EAGAIN: the writers may not have heard. */
int shm_deactivate_all(struct shm_iface *iface, bool needs_fence);

/* One bounded poll. Says whether anything happened. */
bool shm_progress(struct util_source *source);

/* The same without a hold-off, for a caller that acts on finding nothing. */
bool shm_progress_at_once(struct shm_iface *iface);

/* Reads all that peers have sent so far, unless that is an owner's to ask for. */
void shm_progress_drain(struct shm_iface *iface, uint64_t deadline);

/* Gives a turn to all that waits for room, a peer or a counter. Says whether anything happened. */
bool shm_progress_all_pending(struct shm_iface *iface);

/* Whether the program has polled since this was last asked. It needs no lock. */
bool shm_progress_take_polled(struct shm_iface *iface);

/* Takes a session that is ending as far as it can go now. -FI_EAGAIN: it is ending still. */
int shm_progress_end_session(struct shm_peer *peer);

/* Fails the receives that are directed at a peer that has died. -FI_EAGAIN: not yet. */
int shm_progress_fail_recvs(struct shm_peer *peer);

/* Ends the sessions that are ending, unless that is an owner's to ask for. True if any did. */
bool shm_progress_end_sessions(struct shm_iface *iface);

/* Before a close: answers are owed, and are of use to their peers even now. */
void shm_progress_flush_replies(struct shm_iface *iface);

/* Does what is due, and returns when to call it again. */
uint64_t shm_timer_tick(struct util_source *source, uint64_t now);

/* The waits that drive an endpoint run its timer, and have it woken while they sleep. */
void shm_waits_init(struct shm_iface *iface);
void shm_waits_destroy(struct shm_iface *iface);

#endif
