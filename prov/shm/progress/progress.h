/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Polling an endpoint. Inside the guard. */
#ifndef SHM_PROGRESS_PROGRESS_H
#define SHM_PROGRESS_PROGRESS_H

#include "shm/core/peer.h"

/* Between the watch's turns, when it has nothing in hand. */
#define SHM_TICK (4 * MILLISECOND)
#define SHM_LANES_PER_POLL 32

/* One bounded poll. Says whether anything happened. */
bool shm_progress(struct util_source *source);

/* Reads all that peers have sent so far, unless that is an owner's to ask for. */
void shm_progress_drain(struct shm_ep *ep);

/* Does some of what waits for room, for a peer or for a counter. Says whether anything happened. */
bool shm_progress_pending(struct shm_ep *ep);

/* Ends the sessions that are ending, unless that is an owner's to ask for. True if any did. */
bool shm_progress_end_sessions(struct shm_ep *ep);

/* What a wait needs of an endpoint, to poll it and to sleep on it (sleep.c). */
extern const struct util_source_ops shm_source_ops;

/* Stops polling the lanes that have been quiet since the last call. */
void shm_cool_lanes(struct shm_ep *ep);

/* The watch (watch.c): what is done by the clock, such as finding the dead. */
uint64_t shm_timer_tick(struct util_source *source, uint64_t now);
void shm_timer_publish_depths(struct shm_ep *ep);

#endif
