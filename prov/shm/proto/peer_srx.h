/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The peer API's receive side: another provider, the owner, has the receives and matches them. */
#ifndef SHM_PROTO_PEER_SRX_H
#define SHM_PROTO_PEER_SRX_H

#include "shm/proto/unexpected.h"

/* It gets receives from the owner, and queues unexpected messages with it. */
extern const struct shm_matcher shm_peer_srx_matcher;

/* Turns a message's spare receive into the one that an entry describes. */
struct util_recv *shm_peer_srx_recv(struct shm_unexp *unexp, struct abi_rx_entry *entry);

#endif
