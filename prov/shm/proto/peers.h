/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's peers: finding, making and freeing them. */
#ifndef SHM_PROTO_PEERS_H
#define SHM_PROTO_PEERS_H

#include "shm/core/peer.h"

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

#endif
