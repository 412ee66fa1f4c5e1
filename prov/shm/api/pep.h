/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Passive endpoints. Each is an endpoint in a domain of its own, which hears only greetings. */
#ifndef SHM_API_PEP_H
#define SHM_API_PEP_H

#include "shm/core/peer.h"

int shm_listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
		      void *context);

/* Reports a peer's request to the program. Inside the guard. */
int report_request(struct shm_peer *client, const void *data, size_t len);

/* The name for an endpoint that is opened from a passive one: that one's, unless it listens. */
int shm_listener_lend_name(struct fid *pep, char name[WIRE_NAME_MAX]);

/* Ends a request's wait for an answer, and says whose it is. */
int shm_request_claim(struct shm_fabric *fabric, const struct fid *handle,
		      char client[WIRE_NAME_MAX]);
void shm_requests_drop(struct shm_fabric *fabric);

#endif
