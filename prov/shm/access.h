/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One-sided operations at their initiator. Inside the guard. */
#ifndef SHM_ACCESS_H
#define SHM_ACCESS_H

#include "shm/peer.h"

/* For a peer whose gate is open: does a request in a window that is mapped, if that is all it takes. */
bool shm_access_at_once(struct shm_peer *peer, const struct shm_request *request);

/* True if the operation no longer holds up those behind it. It may be gone. */
bool shm_access_issue(struct shm_op *op);

/* For a read that its target has not got round to: does it by kernel copy, if that can be. */
void shm_access_hurry(struct shm_op *op);

/* Logs why a target refused an access, and returns the positive code. */
int shm_access_refused(const struct shm_peer *peer, int err);

#endif
