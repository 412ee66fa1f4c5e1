/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Writing what a peer's requests have asked for: CTS, DATA and ACK records that had to queue. */
#ifndef SHM_PROTO_REPLY_H
#define SHM_PROTO_REPLY_H

#include "shm/core/peer.h"

/* Writes the queued replies, as far as there is room. */
void shm_replies_flush(struct shm_peer *peer);

#endif
