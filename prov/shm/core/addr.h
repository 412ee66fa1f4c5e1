/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Addresses are strings. One that we make up is fi_shm://@ and then digits, always as many, for its
 * host, the directory of our files and a nonce. A program may choose any other. Either way,
 * what follows "://" is hashed to an id, which names the endpoint's file.
 */
#ifndef SHM_CORE_ADDR_H
#define SHM_CORE_ADDR_H

#include "base/text.h"
#include "wire/header.h"

#include <netinet/in.h>
#include <rdma/fabric.h>

union shm_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* Writes NODE:SERVICE. -FI_EINVAL: it is no internet address of at most len bytes. */
int shm_inet_print(char *body, size_t room, const void *address, size_t len);

/* Each way. Transmit contexts follow the receive contexts. */
#define SHM_CONTEXTS_MAX 256
/* In place of a context: the port that lives as long as the scalable endpoint itself. */
#define SHM_SCALABLE_PORT SIZE_MAX

int shm_name_make_up(char name[WIRE_NAME_MAX], uint32_t dir_id);
bool shm_name_is_made_up(const char *name);

/* Whether an endpoint with this source address takes it as its name, or gets one made up. */
bool shm_name_is_unique(const char *name);

uint64_t shm_name_id(const char *name);

/* The id of the port of a scalable endpoint's context. That of context 0 is the endpoint's. */
uint64_t shm_context_id(uint64_t id, size_t context);

/* These check what they are given, and log why they fail. The text need not end within len. */
int shm_name_copy(char name[WIRE_NAME_MAX], const char *text, size_t len);
int shm_name_of_service(char name[WIRE_NAME_MAX], const char *node, const char *service);

/* An address as a program has it, in FI_ADDR_STR or one of the FI_SOCKADDR formats. */
union shm_external_address {
	char text[WIRE_NAME_MAX];
	union shm_sockaddr socket;
};

uint32_t shm_format_of(const struct fi_info *info);
int shm_name_import(uint32_t format, char name[WIRE_NAME_MAX], const void *address, size_t len);
/* These return the size. For a name without a socket address here, the first returns 0. */
size_t shm_name_export(uint32_t format, const char *name, union shm_external_address *address);
size_t shm_name_export_any(uint32_t format, const char *name, union shm_external_address *address);
/* Answers fi_getname() and its like. */
int shm_name_report(uint32_t format, const char *name, void *buf, size_t *len);

/* Service 0 of this node asks for any free one. A pick replaces the name's service. */
bool shm_name_has_service_zero(const char *name);
int shm_name_pick_service(char name[WIRE_NAME_MAX]);
/* If nobody has this address of the node, but somebody has its service on all, names that one. */
void shm_name_try_wildcard(char name[WIRE_NAME_MAX]);

/* For an address that has no file here: tells the user and fails, if it was made elsewhere. */
int shm_name_check_dir(const char *name, uint32_t dir_id);

#endif
