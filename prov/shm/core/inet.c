/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/inet.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

const char *shm_inet_fold(const char *body)
{
	static const char *const nodes[] = { "0.0.0.0:", "127.0.0.1:", "localhost:", "::1:",
					     ":::" };
	const char *colon = strrchr(body, ':');

	for (size_t i = 0; colon && colon[1] && i < ARRAY_SIZE(nodes); i++)
		if (colon + 1 == body + strlen(nodes[i]) &&
		    !strncasecmp(body, nodes[i], strlen(nodes[i])))
			return colon + 1;
	return body;
}

static bool is_same_node(const union shm_sockaddr *a, const union shm_sockaddr *b)
{
	if (!b || a->any.sa_family != b->any.sa_family)
		return false;
	return a->any.sa_family == AF_INET ?
		       a->in.sin_addr.s_addr == b->in.sin_addr.s_addr :
		       !memcmp(&a->in6.sin6_addr, &b->in6.sin6_addr, sizeof(a->in6.sin6_addr));
}

static bool is_own(const union shm_sockaddr *address)
{
	struct ifaddrs *interfaces;
	bool found = false;

	if (address->any.sa_family == AF_INET ?
		    !address->in.sin_addr.s_addr ||
			    ntohl(address->in.sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
				    IN_LOOPBACKNET :
		    IN6_IS_ADDR_UNSPECIFIED(&address->in6.sin6_addr) ||
			    IN6_IS_ADDR_LOOPBACK(&address->in6.sin6_addr))
		return true;
	if (getifaddrs(&interfaces))
		return false;
	for (const struct ifaddrs *at = interfaces; at && !found; at = at->ifa_next)
		found = is_same_node(address, (const void *)at->ifa_addr);
	freeifaddrs(interfaces);
	return found;
}

/* No name server is asked. */
static bool is_own_name(const char *node)
{
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host) - 1);
	return !strcasecmp(node, "localhost") || !strcasecmp(node, host);
}

size_t shm_inet_parse(const char *body, int family, union shm_sockaddr *address)
{
	const char *colon = strrchr(body, ':');
	const char *service = colon ? colon + 1 : body;
	const unsigned long port = strtoul(service, NULL, 10);
	const bool six = family == AF_INET6;
	char node[WIRE_NAME_MAX];

	if (!*service || service[strspn(service, "0123456789")] || port > UINT16_MAX)
		return 0;
	snprintf(node, sizeof(node), "%.*s", colon ? (int)(colon - body) : 0, body);
	const char *numeric = !*node		? (six ? "::" : "0.0.0.0") :
			      is_own_name(node) ? (six ? "::1" : "127.0.0.1") :
						  node;

	memset(address, 0, sizeof(*address));
	if (!six && inet_pton(AF_INET, numeric, &address->in.sin_addr) == 1)
		address->any.sa_family = AF_INET;
	else if (family != AF_INET && inet_pton(AF_INET6, numeric, &address->in6.sin6_addr) == 1)
		address->any.sa_family = AF_INET6;
	if (!address->any.sa_family || !is_own(address))
		return 0;
	/* Both kinds have the port at one place. */
	address->in.sin_port = htons((uint16_t)port);
	return address->any.sa_family == AF_INET ? sizeof(address->in) : sizeof(address->in6);
}

bool shm_inet_print(char *body, size_t room, const void *bytes, size_t len)
{
	union shm_sockaddr address = { 0 };
	char node[INET6_ADDRSTRLEN];

	if (!bytes || len < sizeof(address.in))
		return false;
	memcpy(&address, bytes, sizeof(address.in));
	const bool six = address.any.sa_family == AF_INET6;

	if (six ? len < sizeof(address.in6) : address.any.sa_family != AF_INET)
		return false;
	if (six)
		memcpy(&address, bytes, sizeof(address.in6));
	inet_ntop(address.any.sa_family,
		  six ? (void *)&address.in6.sin6_addr : &address.in.sin_addr, node, sizeof(node));
	snprintf(body, room, "%s:%u", node, ntohs(address.in.sin_port));
	return true;
}
