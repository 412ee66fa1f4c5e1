/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opening, binding and closing the API's objects. The caller holds no lock, unless a call says so.
 */
#ifndef SHM_API_EP_H
#define SHM_API_EP_H

#include "shm/api/handle.h"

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

/* Once util_core has its calls: fills in util_provider, and reads the variables. */
void shm_provider_describe(void);
/* Before the first fabric. False: there is no memory. */
bool shm_provider_start(void);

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

/* The control calls that every kind of handle shares. */
extern struct fi_ops_cm shm_cm_ops;
extern struct abi_ep_ops shm_ep_ops;
extern struct abi_ep_ops shm_plain_ep_ops;
int shm_handle_control(struct fid *fid, int command, void *arg);
int shm_get_constant_option(struct fid *fid, int level, int name, void *value, size_t *len);

#endif
