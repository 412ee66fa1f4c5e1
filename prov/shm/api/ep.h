/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's libfabric side. Unless a call says otherwise, the caller does not hold its lock. */
#ifndef SHM_API_EP_H
#define SHM_API_EP_H

#include "shm/core/iface.h"

#include <rdma/fi_cm.h>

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

/* What a scalable endpoint has to do for one of its contexts. on_stop is called with the lock held.
 */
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
	/* Aliases, and the endpoints bound to a shared context. */
	_Atomic size_t users;
	struct shm_bindings bindings;
	bool has_stx;
	/* We have picked its port, and told nobody. */
	bool may_change_port;
	/* With socket addresses, both ends of a connection call its server by the listener's name.
	 */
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

extern struct fi_ops_cm shm_cm_ops;

/* Makes every endpoint, present or future, a source of the wait. */
int shm_domain_add_wait(struct shm_domain *domain, struct util_wait *wait);
void shm_domain_remove_wait(struct shm_domain *domain, struct util_wait *wait);

/* For a counter that closes while it drives endpoints that are not bound to it. */
void shm_domain_forget_counter(struct util_cntr *cntr);

static inline struct shm_handle *shm_handle_of(struct fid_ep *fid)
{
	return container_of(fid, struct shm_handle, fid);
}

static inline struct shm_ep *shm_ep_of(struct fid *fid)
{
	return container_of(fid, struct shm_handle, fid.fid)->ep;
}

/* An endpoint without a name. The info has been checked, and may be NULL. */
int shm_ep_create(struct shm_domain *domain, const struct fi_info *info, struct shm_ep **ep);

/* Makes a new one a shared receive context, which has no port and is always enabled. */
void shm_ep_make_srx(struct shm_ep *ep, uint64_t caps);

/* The same as shm_ep_create(), with the ops tables of its class. */
int shm_endpoint_create(struct shm_domain *domain, const struct fi_info *info, size_t fclass,
			void *context, struct shm_ep **ep);
int shm_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		      void *context);

/* Programs without connections or socket addresses may use 0 as a service like any other. */
bool shm_ep_wants_free_port(const struct shm_ep *ep, const char *name);
int shm_ep_set_name(struct shm_ep *ep, const char *name);

/* Creates the port, if that has not been done. From then on peers can send to it. */
int shm_ep_publish(struct shm_ep *ep);
int shm_ep_enable(struct shm_ep *ep);
int shm_ep_close(struct shm_ep *ep);

int shm_ep_bind(struct fid *fid, struct fid *other, uint64_t flags);
int shm_ep_check_bindings(const struct shm_ep *ep);

/* Makes it a source of all that is bound to it. */
int shm_ep_add_waits(struct shm_ep *ep);

/* With the lock held: nothing is reported any more. */
void shm_ep_unbind(struct shm_ep *ep);

/* From then on, what was bound may close. */
void shm_ep_release_bindings(struct shm_ep *ep);

/* With the lock held: picks the endpoint through which a shared receive context acts. */
void shm_ep_lead_srx(struct shm_ep *srx);

/* Makes the endpoint a source of a wait, and their lock groups one. */
int shm_ep_add_wait(struct shm_ep *ep, struct util_wait *wait);
int shm_ep_add_domain_wait(struct shm_ep *ep, struct util_wait *wait);

/* The control calls that every kind of handle shares. */
extern struct fi_ops_ep shm_ep_ops;
extern struct fi_ops_ep shm_plain_ep_ops;
int shm_handle_control(struct fid *fid, int command, void *arg);
int shm_get_constant_option(struct fid *fid, int level, int name, void *value, size_t *len);

static inline struct shm_ep *shm_ep_from_iface(struct shm_iface *iface)
{
	return container_of(iface, struct shm_ep, iface);
}

#endif
