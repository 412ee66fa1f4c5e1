/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What opens the objects around an endpoint, for the tables of the objects above them. */
#ifndef SHM_API_OBJECTS_H
#define SHM_API_OBJECTS_H

#include "shm/api/handle.h"

int shm_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
		void *context);

int shm_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
		 void *context);

/* A shared receive context is an endpoint without a port, whose queues others use. */
int shm_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
		 void *context);

int shm_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		    void *context);

/* Starts the thread of FI_PROGRESS_AUTO. */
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

#endif
