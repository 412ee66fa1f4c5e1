/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The plugin's entry point. */
#include "os/support.h"
#include "shm/api/objects.h"
#include "shm/core/select.h"

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	if (!util_core_bind(__builtin_return_address(0)))
		return NULL;
	const char *reason = shm_reason_not_to_register(util_core.version());

	util_provider.name = "shm";
	util_provider.version = FI_VERSION(SHM_VERSION_BASE + PACKAGE_MAJOR, PACKAGE_MINOR);
	/* The core skips a provider that is older than the API which a program asks for. */
	util_provider.fi_version = util_core.version();
	util_provider.getinfo = shm_getinfo;
	util_provider.fabric = shm_fabric_open;
	util_provider.cleanup = shm_files_withdraw;
	shm_env_init(NULL, NULL);
	if (!reason)
		return &util_provider;
	util_log(os_missing_support() ? FI_LOG_WARN : FI_LOG_INFO, FI_LOG_CORE, __func__, __LINE__,
		 "leaving the place to the built-in shm: %s", reason);
	return NULL;
}
