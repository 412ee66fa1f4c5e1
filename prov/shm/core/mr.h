/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A domain's own regions: publishing them to peers, and finding them for peers' accesses. */
#ifndef SHM_CORE_MR_H
#define SHM_CORE_MR_H

#include "os/backing.h"
#include "shm/core/iface.h"

struct shm_mr {
	struct fid_mr fid;
	struct shm_domain *domain;
	struct util_node node;
	/* What peers may do, as wire_mr_flags. Without any, it is in no table. */
	uint32_t rights;
	/* What peers call its first byte. */
	uint64_t base;
	size_t len;
	/* Marked, if it is device memory. */
	struct shm_buffer buffer;
	struct util_cntr *_Atomic cntr;
	struct os_pages *_Atomic pages;
	/* NULL if there was no room to publish it. */
	struct wire_mr *slot;
	uint32_t slot_id;
	/* The endpoint that has served accesses to it, as a visitor that no peer can erase. */
	_Atomic uint32_t server;
	/* Whether its file, if it lies in one, has yet to be looked for. */
	_Atomic bool unexamined;
	/* Its memory is off limits. The structure lasts while anybody holds it. */
	_Atomic bool closed;
	_Atomic size_t holders;
};

/* Where in our regions a peer's access goes. */
struct shm_target {
	size_t region_count;
	struct shm_mr *regions[WIRE_IOV_MAX];
	size_t iov_count;
	struct iovec iov[WIRE_IOV_MAX * WIRE_IOV_MAX];
};

int shm_mr_table_init(struct shm_mr_table *regions);
void shm_mr_table_destroy(struct shm_mr_table *regions);

/* Gives a new region its key and, if it has rights, lets peers use it. */
int shm_mr_publish(struct shm_mr *mr, uint64_t requested_key);

/* For an endpoint without a thread, which may never serve an access: finds each window at once. */
void shm_mr_examine_all(struct shm_mr_table *regions);

/* Other pages may be mapped there now. */
void shm_mr_refresh(struct shm_mr *mr);

/* The steps of a close: no access starts directly; none is served; none is touching it any more. */
void shm_mr_withdraw(struct shm_mr *mr);
void shm_mr_unlist(struct shm_mr *mr);
void shm_mr_release(struct shm_mr *mr);

/* Follows shm_mr_unlist(), for each endpoint that has served it. */
void shm_mr_forget_recent(struct shm_iface *iface);

/*
 * Finds ranges in our regions, and makes them safe for a caller that touches them. Or else it finds
 * none, and gives the code with which to refuse them, or -FI_EAGAIN for lack of memory.
 */
int shm_mr_resolve(struct shm_iface *iface, struct shm_target *target,
		   const struct wire_range *ranges, size_t count, uint32_t rights, bool touches);

/* Where a range lies, if it is allowed, safe to touch, and in one uncounted buffer of the host. */
void *shm_mr_resolve_fast(struct shm_iface *iface, const struct wire_range *range, uint32_t rights);

void shm_buffer_describe(struct wire_buffer *buffer, const struct iovec *iov, size_t count);

/* Another process's buffer, at its addresses. Empty parts are left out. */
struct shm_buffer shm_buffer_described(const struct wire_buffer *described);

#endif
