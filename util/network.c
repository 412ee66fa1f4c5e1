/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm run --network: what libfabric's lnx needs to link the provider with a network. */
#include "command.h"

#include <ctype.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The first that libfabric lists, loopback aside. */
static bool find_interface(const char *provider, char *name, size_t size)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *infos = NULL;

	*name = '\0';
	if (hints) {
		hints->fabric_attr->prov_name = strdup(provider);
		hints->domain_attr->mr_mode = ~3;
		hints->mode = UINT64_MAX;
		fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &infos);
	}
	for (const struct fi_info *at = infos; at && !*name; at = at->next)
		if (strcmp(at->domain_attr->name, "lo") != 0)
			snprintf(name, size, "%s", at->domain_attr->name);
	fi_freeinfo(infos);
	fi_freeinfo(hints);
	if (!*name)
		return !complain(EXIT_TROUBLE,
				 "libfabric finds no interface for \"%s\": see fi_info -l, or give "
				 "--network NAME:INTERFACE",
				 text_printable(provider).chars);
	return !complain(EXIT_FINE, "linking with %s on %s; --network %s:INTERFACE picks another",
			 provider, text_printable(name).chars, provider);
}

bool network_links(const struct options *options, char *links, size_t size)
{
	const char *text = options->network;
	const size_t len = text_trim(&text, strlen(text));
	const size_t name_len = min_u64(strcspn(text, ":"), len);
	char interface[128];
	char provider[64];

	if (!name_len || name_len >= sizeof(provider) || len - name_len > sizeof(interface) ||
	    strcspn(text, "+|") < len)
		return !complain(EXIT_TROUBLE,
				 "--network is \"%s\": give a provider, as in tcp or tcp:eth0",
				 text_printable(options->network).chars);
	for (size_t i = 0; i < name_len; i++)
		provider[i] = (char)tolower((unsigned char)text[i]);
	provider[name_len] = '\0';
	snprintf(interface, sizeof(interface), "%.*s", (int)(len - name_len - (len > name_len)),
		 text + name_len + (len > name_len));
	if (!*interface && !find_interface(provider, interface, sizeof(interface)))
		return false;
	snprintf(links, size, "shm+%s%s:%s", provider,
		 !strcmp(provider, "tcp") || !strcmp(provider, "verbs") ? ";ofi_rxm" : "",
		 interface);
	return true;
}
