/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The plugin's entry point. */
#include "os/process.h"
#include "shm/api/ep.h"
#include "shm/core/env.h"

static struct fi_provider *serve(const void *core)
{
	if (!util_core_bind(core))
		return NULL;
	shm_provider_describe();
	util_provider.version = FI_VERSION(SHM_VERSION_BASE + PACKAGE_MAJOR, PACKAGE_MINOR);

	const char *reason = shm_reason_not_to_register(util_core.version());

	if (!reason && !shm_provider_start())
		reason = "there is no memory";
	if (!reason)
		return &util_provider;
	util_log(os_missing_support() ? FI_LOG_WARN : FI_LOG_INFO, FI_LOG_CORE, __func__, __LINE__,
		 "leaving the place to the built-in shm: %s", reason);
	return NULL;
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

/*
 * A core writes to its provider's structure, and has its own sizes of fi_info. So each further
 * core of the process is served by a copy of the plugin, or failing that keeps its built-in.
 */
struct fi_provider *fi_prov_ini(void)
{
	const void *core = __builtin_return_address(0);
	__typeof__(serve) *entry = serve;

	if (!util_core_claim(core))
		entry = util_load_copy(serve);
	return entry ? entry(core) : NULL;
}
