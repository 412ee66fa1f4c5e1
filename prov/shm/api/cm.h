/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The calls of fi_cm(3) on an endpoint. A connection is a session with one peer, the partner:
 *
 *	client		listener	server's endpoint
 *	REQUEST ------->
 *	<-------------- REJECT, or
 *	<------------------------------ TAKEN, when it is opened; from then on it is the partner
 *	<------------------------------ ACCEPT
 */
#ifndef SHM_API_CM_H
#define SHM_API_CM_H

#include "shm/core/peer.h"

#include <rdma/fi_cm.h>

extern struct fi_ops_cm shm_cm_ops;

/* Makes a new endpoint the one that answers a connection request. */
int shm_connection_take(struct shm_ep *ep, struct fid *request);

/* The rest is called inside the guard. This writes a greeting to the endpoint of a name. */
int shm_cm_send(struct shm_ep *ep, const char *name, enum wire_cm_msg cm_msg, const void *data,
		size_t len, struct shm_peer **peer);
int shm_handle_cm(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* Tells the program if the partner has gone. */
void shm_cm_check(struct shm_ep *ep);

#endif
