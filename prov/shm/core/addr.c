/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/addr.h"

#include "base/hash.h"
#include "os/process.h"
#include "shm/core/files.h"
#include "util/log.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define OWN_PREFIX "fi_shm://"
#define SERVICE_PREFIX "fi_ns://"
#define HOST_DIGITS 26
#define PLACE_DIGITS 8
#define NONCE_DIGITS 16
#define PLACE_AT (HOST_DIGITS + 1)
#define NONCE_AT (PLACE_AT + PLACE_DIGITS + 1)
#define PADDING '_'

static_assert(sizeof(OWN_PREFIX) + NONCE_AT + NONCE_DIGITS < FI_NAME_MAX,
	      "Open MPI and MPICH keep names in buffers of FI_NAME_MAX");

static const char *without_prefix(const char *name)
{
	const char *separator = strstr(name, "://");

	return separator ? separator + strlen("://") : name;
}

static void padded_host(char host[HOST_DIGITS + 1])
{
	char full[HOST_NAME_MAX + 1] = "";
	size_t len = 0;

	gethostname(full, sizeof(full) - 1);
	for (; len < HOST_DIGITS && full[len]; len++)
		host[len] = isalnum((unsigned char)full[len]) || full[len] == '.' ? full[len] : '-';
	memset(host + len, PADDING, HOST_DIGITS - len);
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

	return strlen(body) == NONCE_AT + NONCE_DIGITS && body[PLACE_AT - 1] == ':' &&
	       strspn(body + PLACE_AT, hex) == PLACE_DIGITS && body[NONCE_AT - 1] == ':' &&
	       strspn(body + NONCE_AT, hex) == NONCE_DIGITS;
}

bool shm_name_is_unique(const char *name)
{
	return strncmp(name, OWN_PREFIX, strlen(OWN_PREFIX)) != 0 || shm_name_is_made_up(name);
}

/* Each user or group has the chosen names to itself. No id is 0. */
uint64_t shm_name_id(const char *name)
{
	return hash_text(shm_name_is_made_up(name) ? 0 : shm_files_namespace(),
			 without_prefix(name)) |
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

int shm_name_report(const char *name, void *buf, size_t *len)
{
	const size_t size = strlen(name) + 1;
	size_t room;

	if (!len)
		return util_err(FI_EINVAL, FI_LOG_AV, "the address's length has nowhere to go");
	room = buf ? *len : 0;
	*len = size;
	if (room)
		memcpy(buf, name, min_u64(room, size));
	return room < size ? -FI_ETOOSMALL : 0;
}

int shm_name_check_dir(const char *name, uint32_t dir_id)
{
	const char *body = without_prefix(name);
	char own_host[HOST_DIGITS + 1];
	char host[HOST_DIGITS + 1];

	if (!shm_name_is_made_up(name) || strtoul(body + PLACE_AT, NULL, 16) == dir_id)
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
			"with a network: unset FI_PROVIDER, set "
			"FI_LNX_PROV_LINKS='shm+tcp;ofi_rxm:IFACE' and select the lnx provider. If "
			"that is a container on this host, give both the same FI_SHM_DIR",
			text_printable(host).chars);
	}
	return -FI_EHOSTUNREACH;
}
