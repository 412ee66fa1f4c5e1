/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's libfabric side. */
#ifndef SHM_API_HANDLE_H
#define SHM_API_HANDLE_H

#include "shm/core/iface.h"

/* Endpoints have no transmit queue that they could share, so this only counts its users. */
struct shm_stx {
	struct fid_stx fid;
	struct shm_domain *domain;
	_Atomic size_t users;
};

/* How long a close waits for a peer that is in the middle of touching our memory. */
#define SHM_CLOSE_TIMEOUT SECOND
#define SHM_CLOSE_NAP (100 * MICROSECOND)

/* What a program holds: an endpoint's own fid, an alias of it, or a shared receive context. */
struct shm_handle {
	struct fid_ep fid;
	struct util_lock_group group;
	/* Read under the lock: a shared context acts through one of its endpoints. */
	struct shm_ep *ep;
	/* For the verbs that take no flags. */
	uint64_t tx_flags;
	uint64_t rx_flags;
	/* Without this, descriptors mean nothing. */
	bool has_hmem;
};

/* The counts of users that an endpoint has raised: counters, two CQs, AV, EQ, shared contexts. */
struct shm_bindings {
	size_t count;
	_Atomic size_t *users[SHM_COUNTED_KINDS + 6];
};

/* What a scalable endpoint has to do for one of its contexts. on_stop has the lock held. */
struct shm_context_hooks {
	int (*before_enable)(struct shm_ep *context);
	int (*after_enable)(struct shm_ep *context);
	void (*on_stop)(struct shm_ep *context);
	void (*on_free)(struct shm_ep *context);
};

struct shm_ep {
	struct shm_handle handle;
	struct shm_iface iface;
	struct shm_file file;
	/* Among the domain's endpoints, once it is enabled. */
	struct list link;
	struct util_node by_number;
	/* Aliases, and the endpoints bound to a shared context. */
	_Atomic size_t users;
	struct shm_bindings bindings;
	bool has_stx;
	/* Whether the domain's thread takes calls for it, and has to come back after the last. */
	bool is_attended;
	bool is_owed_visit;
	/* We have picked its service, and told nobody. */
	bool may_change_service;
	/* With socket addresses, both ends call the server by its listener's name. */
	char listener[WIRE_NAME_MAX];
	bool accepts;
	struct shm_ep *srx;

	/* For the contexts of a scalable endpoint. */
	struct shm_scalable *scalable;
	const struct shm_context_hooks *hooks;
	size_t context;
	/* A receive context without a CQ, and the transmit context whose CQ drives it. */
	struct shm_ep *twin;
	struct util_wait *borrowed_wait;
};

static inline struct shm_handle *shm_handle_of(struct fid_ep *fid)
{
	return container_of(fid, struct shm_handle, fid);
}

static inline struct shm_ep *shm_ep_of(struct fid *fid)
{
	return container_of(fid, struct shm_handle, fid.fid)->ep;
}

#endif
