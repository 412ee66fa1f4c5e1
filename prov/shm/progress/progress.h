/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Polling an endpoint, and what it does by the clock, from within polls. */
#ifndef SHM_PROGRESS_PROGRESS_H
#define SHM_PROGRESS_PROGRESS_H

#include "shm/core/iface.h"
#include "shm/core/peer.h"

/* One bounded poll. Says whether anything happened. */
bool shm_progress(struct util_source *source);

/* Reads all that peers have sent so far, unless that is an owner's to ask for. */
void shm_progress_drain(struct shm_iface *iface);

/* Gives a turn to all that waits for room, a peer or a counter. Says whether anything happened. */
bool shm_progress_all_pending(struct shm_iface *iface);

/* Whether the program has polled since this was last asked. It needs no lock. */
bool shm_progress_take_polled(struct shm_iface *iface);

/* Takes a session that is ending as far as it can go now. -FI_EAGAIN: it is ending still. */
int shm_progress_end_session(struct shm_peer *peer);

/* Fails the receives that are directed at a peer whose session has ended. -FI_EAGAIN: not yet. */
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
