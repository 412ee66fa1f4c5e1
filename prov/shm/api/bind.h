/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What an endpoint is bound to. Unless a call says otherwise, the caller does not hold its lock. */
#ifndef SHM_API_BIND_H
#define SHM_API_BIND_H

#include "shm/api/handle.h"

int shm_ep_bind(struct fid *fid, struct fid *other, uint64_t flags);
int shm_ep_check_bindings(const struct shm_ep *ep);

/* Makes it a source of all that is bound to it. */
int shm_ep_add_waits(struct shm_ep *ep);

/* With the lock held: it leaves its EQ and its shared context, and is about to drop its work. */
void shm_ep_unbind(struct shm_ep *ep);

/* From then on, what was bound may close. */
void shm_ep_release_bindings(struct shm_ep *ep);

/* With the lock held: picks the endpoint through which a shared receive context acts. */
void shm_ep_lead_srx(struct shm_ep *srx);

/* Makes the endpoint a source of a wait, and their lock groups one. */
int shm_ep_add_wait(struct shm_ep *ep, struct util_wait *wait);
int shm_ep_add_domain_wait(struct shm_ep *ep, struct util_wait *wait);

/* Makes every endpoint, present or future, a source of the wait. */
int shm_domain_add_wait(struct shm_domain *domain, struct util_wait *wait);

/* For a counter that closes while it drives endpoints that are not bound to it. */
void shm_domain_forget_counter(struct util_cntr *cntr);

#endif
