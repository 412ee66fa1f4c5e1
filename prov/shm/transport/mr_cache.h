/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A peer's regions, as its table shows them, and our mappings of those that are files. */
#ifndef SHM_TRANSPORT_MR_CACHE_H
#define SHM_TRANSPORT_MR_CACHE_H

#include "shm/core/peer.h"

/* Where some remote ranges lie. */
struct shm_remote_iov {
	struct wire_mr_snapshot snapshot[WIRE_IOV_MAX];
	uint64_t bits;
	bool mappable;
	bool counted;
	/* Whether any is device memory. */
	bool device;
	/* At the peer's addresses, and once a window is acquired, at ours. */
	struct shm_buffer far;
	struct shm_buffer mapped;
};

/* -FI_ENOENT: the table does not say, so the peer has to. -FI_EACCES: they are not allowed. */
int shm_mr_look_up(struct shm_peer *peer, const struct wire_rma_iov *rma_iovs, size_t count,
		   uint32_t access, struct shm_remote_iov *remote);

/* Whether a range lies in the region that was last found to be plain memory, and is allowed. */
bool shm_mr_is_known_plain(const struct shm_peer *peer, const struct wire_rma_iov *rma_iov,
			   uint32_t access);

/* After true, the regions stay open until we release them. There must be a lane to the peer. */
bool shm_mr_acquire(struct shm_peer *peer, const struct shm_remote_iov *remote);

/*
 * The same for their windows, with the pages reserved. -FI_ENOSPC: there is no room for them.
 * -FI_EACCES: there may be a window, if its owner says where. Other codes: there is none.
 */
int shm_window_acquire(struct shm_peer *peer, struct shm_remote_iov *remote, bool writes);

/*
 * Acquires a window that is mapped already, if its owner need not hear of the access and an element
 * of this size is lock-free there. Returns the range's place in it, or NULL. The peer must have
 * some window.
 */
void *shm_window_acquire_fast(struct shm_peer *peer, const struct wire_rma_iov *rma_iov,
			      uint32_t access, size_t element);

/* Releases all but the regions of the current copy. */
static inline void shm_mr_release(struct shm_peer *peer)
{
	/* Pairs with the load in shm_mr_is_in_use(): our accesses are over by then. */
	store_release(&shm_tx_lane(peer)->mr_refs, peer->cma.copy.mr_refs);
}

/* Forgets the windows that have closed, could not be mapped or are too many; or all of them. */
void shm_mr_cache_prune(struct shm_peer *peer);
void shm_mr_cache_reset(struct shm_peer *peer);
void shm_mr_cache_init(struct shm_peer *peer);

#endif
