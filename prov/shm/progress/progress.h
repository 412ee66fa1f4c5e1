/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Polling an endpoint. */
#ifndef SHM_PROGRESS_PROGRESS_H
#define SHM_PROGRESS_PROGRESS_H

#include "shm/core/iface.h"

#define SHM_LANES_PER_POLL 32

/* One bounded poll. Says whether anything happened. */
bool shm_progress(struct util_source *source);

/* Reads all that peers have sent so far, unless that is an owner's to ask for. */
void shm_progress_drain(struct shm_iface *iface);

/* Does some of what waits for room, for a peer or for a counter. Says whether anything happened. */
bool shm_progress_pending(struct shm_iface *iface);

/* Ends the sessions that are ending, unless that is an owner's to ask for. True if any did. */
bool shm_progress_end_sessions(struct shm_iface *iface);

/* Before a close: answers are owed, and are of use to their peers even now. */
void shm_progress_flush_replies(struct shm_iface *iface);

#endif
