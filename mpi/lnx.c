/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "lnx.h"

#include "base/text.h"
#include "os/cpu.h"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIND(core, name) ((__typeof__(name) *)dlsym(core, #name))

/* If no domain has the name that ends the links, lnx takes all that there are, and fails later. */
static bool has_interface(const struct fi_info *info, const char *links)
{
	const char *last = strrchr(links, ':');
	char name[128];

	return !last || sscanf(last, ":%127[^,+|]", name) != 1 ||
	       strstr(info->domain_attr->name, name);
}

/* The linked providers are opened as these hints have it, so all else in them is Open MPI's. */
static bool ask(void *core, bool for_threads, bool for_devices)
{
	const struct text links = text_variable_or("FI_LNX_PROV_LINKS", "");
	struct fi_info *hints = FIND(core, fi_dupinfo)(NULL);
	struct fi_info *infos = NULL;

	if (!hints)
		return false;
	hints->fabric_attr->prov_name = strdup("lnx");
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | (for_devices ? FI_HMEM : 0);
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->tx_attr->op_flags = hints->rx_attr->op_flags = FI_COMPLETION;
	hints->domain_attr->threading = for_threads ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->av_type = FI_AV_TABLE;
	hints->domain_attr->cq_data_size = sizeof(int);
	hints->domain_attr->mr_mode = for_devices ? FI_MR_HMEM | FI_MR_ALLOCATED : 0;

	const bool is_made =
		!FIND(core, fi_getinfo)(FI_VERSION(1, 18), NULL, NULL, 0, hints, &infos) &&
		has_interface(infos, links.chars);

	/* lnx cuts the variable into words, in place. */
	setenv("FI_LNX_PROV_LINKS", links.chars, 1);
	FIND(core, fi_freeinfo)(infos);
	FIND(core, fi_freeinfo)(hints);
	return is_made;
}

bool lnx_make_links(bool for_threads)
{
	void *core = dlopen("libfabric.so.1", RTLD_NOW);

	return core && ((os_has_accelerator(false) && ask(core, for_threads, true)) ||
			ask(core, for_threads, false));
}
