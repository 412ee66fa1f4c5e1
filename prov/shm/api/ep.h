/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint's life. The caller does not hold its lock. */
#ifndef SHM_API_EP_H
#define SHM_API_EP_H

#include "shm/api/bind.h"

#include <rdma/fi_cm.h>

/* An endpoint without a name. The info has been checked, or is NULL for a shared context. */
int shm_ep_create(struct shm_domain *domain, const struct fi_info *info, struct shm_ep **ep);

/* The same as shm_ep_create(), with the ops tables of its class. */
int shm_endpoint_create(struct shm_domain *domain, const struct fi_info *info, size_t fclass,
			void *context, struct shm_ep **ep);
int shm_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		      void *context);

/* Programs without connections or socket addresses may use 0 as a service like any other. */
bool shm_ep_wants_free_service(const struct shm_ep *ep, const char *name);
int shm_ep_set_name(struct shm_ep *ep, const char *name);

/* Creates the port, if that has not been done. From then on peers can send to it. */
int shm_ep_publish(struct shm_ep *ep);
int shm_ep_enable(struct shm_ep *ep);
int shm_ep_close(struct shm_ep *ep);

/* The control calls that every kind of handle shares. */
extern struct fi_ops_cm shm_cm_ops;
extern struct fi_ops_ep shm_ep_ops;
extern struct fi_ops_ep shm_plain_ep_ops;
int shm_handle_control(struct fid *fid, int command, void *arg);
int shm_get_constant_option(struct fid *fid, int level, int name, void *value, size_t *len);

#endif
