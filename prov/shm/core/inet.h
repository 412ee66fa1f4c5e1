/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What programs written for tcp call this node. A name that stands for a socket address ends in
 * NODE:PORT. */
#ifndef SHM_CORE_INET_H
#define SHM_CORE_INET_H

#include "wire/header.h"

#include <netinet/in.h>

union shm_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* A name's end, without its node if that is a wildcard, "localhost" or the first loopback address.
 */
const char *shm_inet_fold(const char *body);

/* Fills in the address for a name's end, and returns its size. 0: it is no port of this node. */
size_t shm_inet_parse(const char *body, int family, union shm_sockaddr *address);

/* Writes NODE:PORT. False if it is not an internet address of at most len bytes. */
bool shm_inet_print(char *body, size_t room, const void *address, size_t len);

#endif
