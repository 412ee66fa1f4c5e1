/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A connection is a session with one peer:
 *
 *	client		listener	server's endpoint
 *	CONNREQ ------->
 *	<-------------- REJECT, or
 *	<------------------------------ TAKEN, when it is opened and becomes the client's peer
 *	<------------------------------ ACCEPT
 */
#ifndef SHM_PROTO_CM_H
#define SHM_PROTO_CM_H

#include "shm/core/peer.h"

/* Who has asked for a connection. A later holder of the name is somebody else. */
struct shm_client {
	char name[WIRE_NAME_MAX];
	uint64_t incarnation;
};

/* Events are about this fid. Only a listener has an info, which goes out with each FI_CONNREQ. */
void shm_cm_init(struct shm_iface *iface, struct fid *fid, const struct fi_info *listener_info);

/* Makes a new endpoint the one that answers a client's connection request. */
int shm_cm_take(struct shm_iface *iface, const struct shm_client *client);
int shm_cm_connect(struct shm_iface *iface, const char *name, const void *data, size_t len);
int shm_cm_accept(struct shm_iface *iface, const void *data, size_t len);
void shm_cm_reject(struct shm_iface *iface, const struct shm_client *client, const void *data,
		   size_t len);
int shm_cm_shutdown(struct shm_iface *iface);

int shm_cm_on_record(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* For one that has a peer: whether that has died, or closed some time ago. */
bool shm_cm_is_over(const struct shm_iface *iface);

/* Tells the program if its peer has gone. */
void shm_cm_check(struct shm_iface *iface);

/* Says whose a connection request is. It can be answered until it is freed. */
int shm_connreq_client(struct shm_fabric *fabric, struct fid *handle, struct shm_client *client);
void shm_connreq_free(struct fid *handle);
void shm_connreqs_drop(struct shm_fabric *fabric);

#endif
