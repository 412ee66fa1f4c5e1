/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Matching a message that arrives: in an endpoint's own queues, or in an owner's (fi_peer(3)).
 * One that finds no receive takes memory here, and too much of that holds its sender back.
 */
#ifndef SHM_PROTO_MATCH_H
#define SHM_PROTO_MATCH_H

#include "shm/core/op.h"

/* An unexpected message. */
struct shm_unexp {
	struct util_unexp base;
	struct list member;
	struct shm_peer *peer;
	/* Set while bytes are missing, or its sender waits for the match. */
	struct shm_op *op;
	/* With FI_PEER: the owner's entry, and the receive that will stand for it. */
	struct abi_rx_entry *owners_entry;
	struct util_recv *spare;
	char *bytes;
	size_t footprint;
	/* Its sender went before it was whole. */
	int err;
	uint8_t pool;
	char room[];
};

/* An endpoint starts with queues of its own. */
void shm_match_init(struct shm_iface *iface);
void shm_match_destroy(struct shm_iface *iface);

/* Has an owner match instead. */
void shm_match_import(struct shm_iface *iface, struct abi_peer_srx *owner);

/* Has it match as a shared receive context does. */
void shm_match_share(struct shm_iface *iface, struct shm_iface *srx);

/* One of these is NULL. */
struct shm_match {
	struct util_recv *recv;
	struct shm_unexp *unexp;
};

/*
 * Finds a receive, or else queues an unexpected message with room for this many bytes.
 * -FI_EAGAIN: out of memory. -ECANCELED: the sender has cancelled it.
 */
int shm_match(struct shm_peer *peer, const struct util_message *message, size_t bytes,
	      uint16_t ticket, struct shm_match *found);

/* Turns a message's spare receive into the one that an owner's entry describes. */
struct util_recv *shm_recv_of_entry(struct shm_unexp *unexp, struct abi_rx_entry *entry);

int shm_unexp_make_room(struct shm_unexp *unexp, size_t bytes);
void shm_unexp_free(struct shm_unexp *unexp);

/* Frees some surplus memory, and says whether more is left. Once a scan it sets that aside. */
bool shm_unexps_trim(struct shm_iface *iface, bool sets_aside);

/* Takes a peer's messages out, as the endpoint closes. */
void shm_unexps_drop(struct shm_peer *peer);

#endif
