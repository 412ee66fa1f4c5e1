/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Contexts that endpoints share. */
#ifndef SHM_API_SRX_H
#define SHM_API_SRX_H

#include "shm/api/ep.h"

/* Endpoints have no transmit queue that they could share, so this only counts its users. */
struct shm_stx {
	struct fid_stx fid;
	struct shm_domain *domain;
	_Atomic size_t users;
};

int shm_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
		 void *context);

/* A shared receive context is an endpoint without a port, whose inbox others use. */
int shm_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
		 void *context);

#endif
