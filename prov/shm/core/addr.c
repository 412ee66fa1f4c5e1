/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/addr.h"

#include "base/hash.h"
#include "os/process.h"
#include "shm/core/files.h"
#include "util/core.h"

#include <arpa/inet.h>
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
/* The parts of a name that we make up. Each digit holds six bits. */
#define MADE_UP_MARK '@'
#define HOST_DIGITS 4
#define DIR_DIGITS 6
#define NONCE_DIGITS 11
#define ALL_DIGITS (HOST_DIGITS + DIR_DIGITS + NONCE_DIGITS)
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

static_assert(sizeof(OWN_PREFIX) + 1 + ALL_DIGITS <= 32, "fabtests keep names in 32 bytes");

static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_";

static const char *without_prefix(const char *name)
{
	const char *separator = strstr(name, "://");

	return separator ? separator + strlen("://") : name;
}

/* Returns the end of what it has written. */
static char *spell(char *at, uint64_t value, size_t count)
{
	for (; count--; value /= 64)
		*at++ = digits[value % 64];
	return at;
}

/* Where a name is made: its host, and then its directory. */
static char *spell_place(char *at, uint32_t dir_id)
{
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host) - 1);
	return spell(spell(at, hash_text(0, host), HOST_DIGITS), dir_id, DIR_DIGITS);
}

int shm_name_make_up(char name[WIRE_NAME_MAX], uint32_t dir_id)
{
	char *body = stpcpy(name, OWN_PREFIX);
	uint64_t nonce;
	const int err = os_random(&nonce);

	if (err)
		return util_err(-err, FI_LOG_EP_CTRL, "cannot make up a name: allow getrandom(2)");
	*body = MADE_UP_MARK;
	*spell(spell_place(body + 1, dir_id), nonce, NONCE_DIGITS) = '\0';
	return 0;
}

bool shm_name_is_made_up(const char *name)
{
	const char *body = without_prefix(name);

	return *body == MADE_UP_MARK && strspn(body + 1, digits) == ALL_DIGITS &&
	       !body[1 + ALL_DIGITS];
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
	const char *place = without_prefix(name) + 1;
	char here[HOST_DIGITS + DIR_DIGITS];

	if (!shm_name_is_made_up(name))
		return 0;
	spell_place(here, dir_id);
	if (!memcmp(place + HOST_DIGITS, here + HOST_DIGITS, DIR_DIGITS))
		return 0;
	if (!memcmp(place, here, HOST_DIGITS))
		util_alert(
			"a peer on this host sees a different %s: share that directory (docker run "
			"--ipc), or give both the same FI_SHM_DIR and FI_SHM_GROUP",
			text_printable(shm_env.dir).chars);
	else
		util_alert("a peer is on another host, and shm cannot leave a node. Link it "
			   "with a network through lnx: fi_shm run --network tcp. If "
			   "that is a container on this host, give both the same FI_SHM_DIR");
	return -FI_EHOSTUNREACH;
}
