/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The memory of unexpected messages, and holding back a sender that has too much of it. */
#ifndef SHM_PROTO_UNEXPECTED_H
#define SHM_PROTO_UNEXPECTED_H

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
	/* Positive: its sender went before it was whole. */
	int err;
	uint8_t pool;
	char room[];
};

void shm_unexps_init(struct shm_iface *iface);
/* Frees some surplus memory, and says whether there is more. Once a scan it finds what is surplus.
 */
bool shm_unexps_trim(struct shm_iface *iface, bool sets_aside);
void shm_unexps_destroy(struct shm_iface *iface);
void shm_unexps_drop(struct shm_peer *peer);

/* With room for this many bytes. It is in no queue yet. */
struct shm_unexp *shm_unexp_new(struct shm_peer *peer, const struct util_message *message,
				size_t bytes);
bool shm_unexp_make_room(struct shm_unexp *unexp, size_t bytes);
void shm_unexp_free(struct shm_unexp *unexp);

#endif
