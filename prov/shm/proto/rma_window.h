/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A one-sided operation by loads and stores in a window. */
#ifndef SHM_PROTO_RMA_WINDOW_H
#define SHM_PROTO_RMA_WINDOW_H

#include "shm/transport/mr_cache.h"

/* Gives what shm_window_acquire() does, or -FI_EIO from a device. */
int shm_rma_in_window(struct shm_peer *peer, const struct shm_request *request,
		      struct shm_remote_iov *remote);

#endif
