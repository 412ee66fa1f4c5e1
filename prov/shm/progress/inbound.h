/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The lanes from peers: adopting them, choosing which of them each poll looks at, and handing
 * their records to the protocols. The writers of the others ring the doorbell.
 */
#ifndef SHM_PROGRESS_INBOUND_H
#define SHM_PROGRESS_INBOUND_H

#include "shm/core/peer.h"

/* Takes a batch of records, the first of which has this head. Gives what a handler has refused. */
int shm_read_lane(struct shm_peer *peer, uint64_t head);

/* Takes all that a peer has sent, also in a lane that is new to us. -FI_EAGAIN: out of memory. */
int shm_read_all_from(struct shm_peer *peer);

/* The same for all peers. */
void shm_read_all_lanes(struct shm_iface *iface);

/* Starts to poll the lanes that have rung, and a few new ones. */
void shm_poll_doorbells(struct shm_iface *iface);

/* Has the writers of quiet lanes, or of all, ring again. -FI_EAGAIN: they may not have heard. */
int shm_deactivate(struct shm_iface *iface, bool all, bool needs_fence);

#endif
