/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reading a peer's lane, and handing each record to whoever takes its kind. */
#ifndef SHM_PROGRESS_DISPATCH_H
#define SHM_PROGRESS_DISPATCH_H

#include "shm/core/peer.h"

/* Takes a batch of records, the first of which has this head. False if one could not be taken. */
bool shm_read_lane(struct shm_peer *peer, uint64_t head);

/* Takes all that the peer has sent so far. False if memory ran short. */
bool shm_read_all(struct shm_peer *peer);

#endif
