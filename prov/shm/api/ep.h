/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opening and closing the objects of the API. The caller holds no endpoint's lock. */
#ifndef SHM_API_EP_H
#define SHM_API_EP_H

#include "shm/api/bind.h"

#include <rdma/fi_cm.h>

int shm_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
		void *context);

int shm_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
		 void *context);

/* A shared receive context is an endpoint without a port, whose queues others use. */
int shm_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
		 void *context);

int shm_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		    void *context);

int shm_thread_start(struct shm_domain *domain);
void shm_thread_stop(struct shm_thread *thread);

/* Under the domain's mutex: has the thread serve an enabled endpoint, if it should and may. */
void shm_thread_attend(struct shm_ep *ep);

int shm_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **info);

/* Checks an info that something is opened with. It may be edited, or be the built-in's. */
int shm_info_check(const struct fi_info *info);

int shm_listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
		      void *context);

/* After an AV insertion: has the owner ask again whom its unexpected messages are from. */
void shm_peer_srx_resolve_sources(struct shm_iface *iface);

extern struct fi_ops_mr shm_mr_ops;

int shm_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **sep,
		      void *context);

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
