/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/core.h"

#include <dlfcn.h>

struct util_core util_core;

#define BIND(name, version) &&(util_core.name = dlvsym(library, "fi_" #name, "FABRIC_" version))

static bool bind_all(void *library)
{
	return library UTIL_CORE_CALLS(BIND);
}

bool util_core_bind(const void *address)
{
	Dl_info found;

	return (dladdr(address, &found) &&
		bind_all(dlopen(found.dli_fname, RTLD_NOW | RTLD_NOLOAD))) ||
	       bind_all(dlopen("libfabric.so.1", RTLD_NOW));
}
