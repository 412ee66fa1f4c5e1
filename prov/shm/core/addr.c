/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/addr.h"

#include "base/hash.h"
#include "os/process.h"
#include "shm/core/files.h"
#include "util/core.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define OWN_PREFIX "fi_shm://"
#define SERVICE_PREFIX "fi_ns://"
#define HOST_DIGITS 12
#define PLACE_DIGITS 8
#define NONCE_DIGITS 16
/* What follows the host. */
#define TAIL_DIGITS (1 + PLACE_DIGITS + 1 + NONCE_DIGITS)
#define PADDING '_'
#define FIRST_FREE_SERVICE 32768
#define SERVICE_TRIES 1000

/* A name's end, less a node that is a wildcard, "localhost" or the first loopback address. */
static const char *fold_node(const char *body)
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
	OS_UNCANCELLED;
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

/* Fills in the address for a name's end, and returns its size, or 0 if it is not of this node. */
static size_t parse_inet(const char *body, int family, union shm_sockaddr *address)
{
	const char *colon = strrchr(body, ':');
	const char *service = colon ? colon + 1 : body;
	const unsigned long number = strtoul(service, NULL, 10);
	const bool six = family == AF_INET6;
	char node[WIRE_NAME_MAX];

	if (!*service || service[strspn(service, "0123456789")] || number > UINT16_MAX)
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
	/* Both kinds have the service at one place. */
	address->in.sin_port = htons((uint16_t)number);
	return address->any.sa_family == AF_INET ? sizeof(address->in) : sizeof(address->in6);
}

int shm_inet_print(char *body, size_t room, const void *bytes, size_t len)
{
	union shm_sockaddr address = { 0 };
	char node[INET6_ADDRSTRLEN];

	if (!bytes || len < sizeof(address.in))
		return -FI_EINVAL;
	memcpy(&address, bytes, sizeof(address.in));
	const bool six = address.any.sa_family == AF_INET6;

	if (six ? len < sizeof(address.in6) : address.any.sa_family != AF_INET)
		return -FI_EINVAL;
	if (six)
		memcpy(&address, bytes, sizeof(address.in6));
	inet_ntop(address.any.sa_family,
		  six ? (void *)&address.in6.sin6_addr : &address.in.sin_addr, node, sizeof(node));
	snprintf(body, room, "%s:%u", node, ntohs(address.in.sin_port));
	return 0;
}

static_assert(sizeof(OWN_PREFIX) + HOST_DIGITS + TAIL_DIGITS <= 48, "LCI keeps names in 48 bytes");

static const char *without_prefix(const char *name)
{
	const char *separator = strstr(name, "://");

	return separator ? separator + strlen("://") : name;
}

/* Hosts tend to differ at the end of their first label. */
static void padded_host(char host[HOST_DIGITS + 1])
{
	char full[HOST_NAME_MAX + 1] = "";

	gethostname(full, sizeof(full) - 1);
	const size_t end = strcspn(full, ".");
	const size_t len = min_u64(end, HOST_DIGITS);

	memset(host, PADDING, HOST_DIGITS);
	for (size_t i = 0; i < len; i++)
		host[i] = isalnum((unsigned char)full[end - len + i]) ? full[end - len + i] : '-';
	host[HOST_DIGITS] = '\0';
}

int shm_name_make_up(char name[WIRE_NAME_MAX], uint32_t dir_id)
{
	char host[HOST_DIGITS + 1];
	uint64_t nonce;
	const int err = os_random(&nonce);

	if (err)
		return util_err(-err, FI_LOG_EP_CTRL, "cannot make up a name: allow getrandom(2)");
	padded_host(host);
	snprintf(name, WIRE_NAME_MAX, OWN_PREFIX "%s:%08" PRIx32 ":%016" PRIx64, host, dir_id,
		 nonce);
	return 0;
}

bool shm_name_is_made_up(const char *name)
{
	static const char hex[] = "0123456789abcdef";
	const char *body = without_prefix(name);

	if (strlen(body) != HOST_DIGITS + TAIL_DIGITS)
		return false;
	const char *place = body + HOST_DIGITS + 1;

	return place[-1] == ':' && strspn(place, hex) == PLACE_DIGITS &&
	       place[PLACE_DIGITS] == ':' && strspn(place + PLACE_DIGITS + 1, hex) == NONCE_DIGITS;
}

bool shm_name_is_unique(const char *name)
{
	return strncmp(name, OWN_PREFIX, strlen(OWN_PREFIX)) != 0 || shm_name_is_made_up(name);
}

/* Each user or group has the chosen names to itself. No id is 0. */
uint64_t shm_name_id(const char *name)
{
	return hash_text(shm_name_is_made_up(name) ? 0 : shm_files_namespace(),
			 fold_node(without_prefix(name))) |
	       UINT64_C(1) << 63;
}

uint64_t shm_context_id(uint64_t id, size_t context)
{
	return context ? hash_mix(id, context) | UINT64_C(1) << 63 : id;
}

int shm_name_copy(char name[WIRE_NAME_MAX], const char *text, size_t len)
{
	len = text ? strnlen(text, min_u64(len, WIRE_NAME_MAX)) : 0;
	if (len >= WIRE_NAME_MAX)
		return util_err(FI_EINVAL, FI_LOG_AV, "an address has at most %d bytes",
				WIRE_NAME_MAX - 1);
	snprintf(name, WIRE_NAME_MAX, "%.*s", (int)len, len ? text : "");
	if (!*without_prefix(name))
		return util_err(FI_EINVAL, FI_LOG_AV,
				"the address is empty: pass a string from fi_getname");
	return 0;
}

int shm_name_of_service(char name[WIRE_NAME_MAX], const char *node, const char *service)
{
	const int node_len = node ? (int)text_trim(&node, strnlen(node, WIRE_NAME_MAX)) : 0;
	const int service_len =
		service ? (int)text_trim(&service, strnlen(service, WIRE_NAME_MAX)) : 0;
	char text[4 * WIRE_NAME_MAX];

	if (node_len && strstr(node, "://"))
		snprintf(text, sizeof(text), "%.*s", node_len, node);
	else if (service_len)
		snprintf(text, sizeof(text), SERVICE_PREFIX "%.*s%s%.*s", node_len,
			 node_len ? node : "", node_len ? ":" : "", service_len, service);
	else if (node_len)
		snprintf(text, sizeof(text), OWN_PREFIX "%.*s", node_len, node);
	else
		snprintf(text, sizeof(text), OWN_PREFIX "%d", getpid());
	return shm_name_copy(name, text, sizeof(text));
}

uint32_t shm_format_of(const struct fi_info *info)
{
	const uint32_t format = info ? info->addr_format : FI_ADDR_STR;

	return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6 ?
		       format :
		       FI_ADDR_STR;
}

static size_t sockaddr_of(uint32_t format, const char *name, union shm_sockaddr *address)
{
	const int family = format == FI_SOCKADDR_IN ? AF_INET : AF_INET6;

	return parse_inet(without_prefix(name), format == FI_SOCKADDR ? AF_UNSPEC : family,
			  address);
}

size_t shm_name_export(uint32_t format, const char *name, union shm_external_address *address)
{
	if (format != FI_ADDR_STR)
		return sockaddr_of(format, name, &address->socket);
	return (size_t)snprintf(address->text, sizeof(address->text), "%s", name) + 1;
}

int shm_name_import(uint32_t format, char name[WIRE_NAME_MAX], const void *address, size_t len)
{
	const size_t prefix = strlen(SERVICE_PREFIX);
	union shm_sockaddr parsed;

	if (format == FI_ADDR_STR)
		return shm_name_copy(name, address, len);
	memcpy(name, SERVICE_PREFIX, sizeof(SERVICE_PREFIX));
	if (shm_inet_print(name + prefix, WIRE_NAME_MAX - prefix, address, len))
		return util_err(FI_EINVAL, FI_LOG_AV,
				"the address is not a whole sockaddr_in or sockaddr_in6");
	if (!sockaddr_of(FI_SOCKADDR, name, &parsed))
		return util_err(FI_EADDRNOTAVAIL, FI_LOG_AV,
				"%s is not on this node, which shm cannot leave: use tcp",
				name + prefix);
	return 0;
}

size_t shm_name_export_any(uint32_t format, const char *name, union shm_external_address *address)
{
	const size_t size = shm_name_export(format, name, address);

	return size ? size : shm_name_export(format, "localhost:0", address);
}

int shm_name_report(uint32_t format, const char *name, void *buf, size_t *len)
{
	union shm_external_address address;
	const size_t size = shm_name_export_any(format, name, &address);
	size_t room;

	if (!len)
		return util_err(FI_EINVAL, FI_LOG_AV, "the address's length has nowhere to go");
	room = buf ? *len : 0;
	*len = size;
	if (room)
		memcpy(buf, &address, min_u64(room, size));
	return room < size ? -FI_ETOOSMALL : 0;
}

static bool is_held(const char *name)
{
	return shm_port_probe(shm_name_id(name)) == SEG_ALIVE;
}

bool shm_name_has_service_zero(const char *name)
{
	union shm_sockaddr address;

	return !strncmp(name, SERVICE_PREFIX, strlen(SERVICE_PREFIX)) &&
	       sockaddr_of(FI_SOCKADDR, name, &address) && !address.in.sin_port;
}

static char *service_of(char *name)
{
	char *body = unconst(without_prefix(name));

	return strchr(body, ':') ? strrchr(body, ':') + 1 : body;
}

int shm_name_pick_service(char name[WIRE_NAME_MAX])
{
	char *service = service_of(name);
	uint64_t random;

	for (int tries = 0; tries < SERVICE_TRIES && !os_random(&random); tries++) {
		snprintf(service, (size_t)(name + WIRE_NAME_MAX - service), "%" PRIu64,
			 FIRST_FREE_SERVICE + random / 2 % FIRST_FREE_SERVICE);
		if (!is_held(name))
			return 0;
	}
	return util_err(FI_EADDRINUSE, FI_LOG_EP_CTRL,
			"no service number is free: close some endpoints");
}

void shm_name_try_wildcard(char name[WIRE_NAME_MAX])
{
	union shm_sockaddr address;
	char wildcard[sizeof(SERVICE_PREFIX "65535")];

	if (shm_name_is_made_up(name) || !sockaddr_of(FI_SOCKADDR, name, &address) || is_held(name))
		return;
	snprintf(wildcard, sizeof(wildcard), SERVICE_PREFIX "%u", ntohs(address.in.sin_port));
	if (is_held(wildcard))
		memcpy(name, wildcard, sizeof(wildcard));
}

int shm_name_check_dir(const char *name, uint32_t dir_id)
{
	const char *body = without_prefix(name);
	char own_host[HOST_DIGITS + 1];
	char host[HOST_DIGITS + 1];

	if (!shm_name_is_made_up(name) ||
	    strtoul(strchr(body, 0) - TAIL_DIGITS + 1, NULL, 16) == dir_id)
		return 0;
	padded_host(own_host);
	snprintf(host, sizeof(host), "%.*s", HOST_DIGITS, body);
	if (!strcmp(host, own_host)) {
		util_alert(
			"a peer on this host sees a different %s: share that directory (docker run "
			"--ipc), or give both the same FI_SHM_DIR and FI_SHM_GROUP",
			text_printable(shm_env.dir).chars);
	} else {
		*strchrnul(host, PADDING) = '\0';
		util_alert(
			"a peer is on another host, \"%s\", and shm cannot leave a node. Link it "
			"with a network through lnx: fi_shm run --network tcp. If "
			"that is a container on this host, give both the same FI_SHM_DIR",
			text_printable(host).chars);
	}
	return -FI_EHOSTUNREACH;
}
