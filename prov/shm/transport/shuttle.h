/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A shuttle is an extent that goes to and fro between two peers, with one message in it. Whoever
 * has read it writes the next, to lines that are in its cache already. Each lane may have one, so
 * in an exchange the two swap.
 *
 * The lane's writer claims it, and retires it when the lane gives its ring back. That races with
 * the reader's next use. Each side therefore counts the lane's shuttle_turn up from the value that
 * it knows, and one of them fails.
 */
#ifndef SHM_TRANSPORT_SHUTTLE_H
#define SHM_TRANSPORT_SHUTTLE_H

#include "shm/core/peer.h"

/* One that is here, or else a new one, or NULL. Our lane must have an extent. */
struct shm_shuttle *shm_shuttle_find(struct shm_peer *peer);

/* Before a message is written to it. -FI_EAGAIN: it has been retired. */
int shm_shuttle_depart(struct shm_peer *peer, struct shm_shuttle *shuttle);

/* What a record calls it. */
uint64_t shm_shuttle_name(const struct shm_peer *peer, const struct shm_shuttle *shuttle);

/* Finds the one that the peer's record names. Gives 0, -FI_EAGAIN or -EPROTO. */
int shm_shuttle_expect(struct shm_peer *peer, uint64_t name, struct shm_shuttle **shuttle);

/* After its message has been read. */
void shm_shuttle_arrive(struct shm_peer *peer, struct shm_shuttle *shuttle);

/* Ends that of our lane, all of which the peer has read. -FI_EAGAIN: it is on its way to us. */
int shm_shuttle_retire(struct shm_peer *peer);

/* Frees that of the peer's lane, which the peer has retired. */
void shm_shuttle_free(struct shm_peer *peer);

/* As its lane closes. It is freed with the lane. */
void shm_shuttle_unmap(struct shm_shuttle *shuttle);

#endif
