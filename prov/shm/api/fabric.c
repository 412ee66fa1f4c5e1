/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_fabric(3), and the provider itself. */
#include "os/process.h"
#include "shm/api/ep.h"
#include "shm/core/env.h"
#include "shm/proto/cm.h"
#include "util/wait.h"

#include <stdlib.h>

static int fabric_trywait(struct fid_fabric *fid, struct fid **fids, int count)
{
	int err = 0;

	for (int i = 0; i < count && !err; i++) {
		struct util_wait *wait = util_wait_of(fids ? fids[i] : NULL);

		err = wait ? util_wait_try(wait) :
			     util_err(FI_EINVAL, FI_LOG_FABRIC,
				      "fi_trywait takes CQs, counters, EQs and wait sets");
	}
	return err;
}

/* FI_PEER lets a provider import the owner's domain, of which we need nothing. */
static int fabric_domain2(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **domain,
			  uint64_t flags, void *context)
{
	if (flags & ~FI_PEER)
		return util_err(FI_EBADFLAGS, FI_LOG_DOMAIN, "a domain takes no flag but FI_PEER");
	return shm_domain_open(fid, info, domain, context);
}

static int fabric_close(struct fid *fid)
{
	struct shm_fabric *fabric = container_of(fid, struct shm_fabric, util.fid.fid);

	if (util_inherited(&fabric->util))
		return 0;
	if (util_check_unused(&fabric->util.users, FI_LOG_FABRIC, "fabric"))
		return -FI_EBUSY;
	shm_unregister(&fabric->registration);
	shm_connreqs_drop(fabric);
	shm_seg_cache_destroy(&fabric->seg_cache);
	shm_rosters_release();
	util_locks_destroy(&fabric->util.locks);
	os_process_destroy(&fabric->self);
	free(fabric);
	return 0;
}

static struct fi_ops fid_ops = UTIL_FID_OPS(fabric_close, UTIL_NOT_OFFERED, UTIL_NOT_OFFERED);

static struct fi_ops_fabric fabric_ops = {
	.size = ABI_OPS_SIZE(fi_ops_fabric, domain2),
	.domain = shm_domain_open,
	.passive_ep = shm_listener_open,
	.eq_open = util_eq_open,
	.wait_open = util_wait_set_open,
	.trywait = fabric_trywait,
	.domain2 = fabric_domain2,
};

/* Peers whom Yama keeps out take two copies. */
static void admit_peers(void)
{
	const pid_t launcher =
		shm_env.ptracer == SHM_PTRACER_LAUNCHER ? os_launcher(shm_env.launcher) : 0;

	if (launcher)
		os_allow_cma_from(launcher);
	else if (shm_env.ptracer == SHM_PTRACER_ANY)
		os_allow_cma();
}

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context)
{
	struct shm_fabric *fabric;
	int err;

	if (!fid || (attr->name && strcmp(attr->name, "shm") != 0))
		return util_err(FI_ENODATA, FI_LOG_FABRIC, "the only fabric is called \"shm\"");
	err = shm_files_prepare();
	if (err)
		return err;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return util_no_memory(FI_LOG_FABRIC);
	err = os_process_init(&fabric->self);
	if (err) {
		free(fabric);
		return util_err(-err, FI_LOG_FABRIC,
				"cannot set up (%s): allow mmap, madvise and getrandom",
				util_core.strerror(-err));
	}
	fabric->util.fid = (struct fid_fabric){ { FI_CLASS_FABRIC, context, &fid_ops },
						&fabric_ops,
						attr->api_version };
	util_locks_init(&fabric->util.locks, os_process_fork_guard(&fabric->self));
	fabric->dir_id = os_directory_id(shm_env.dir);
	fabric->cache_size = os_shared_cache_size();
	if (!os_fence_enrol())
		fabric->features |= WIRE_HEAVY_FENCE;
	if (!shm_env.disable_cma && !os_under_valgrind()) {
		fabric->features |= WIRE_CMA;
		admit_peers();
	}
	shm_rosters_retain();
	shm_seg_cache_init(&fabric->seg_cache);
	*fid = &fabric->util.fid;
	shm_register(&fabric->registration, &(*fid)->fid, *fid);
	return 0;
}

void shm_provider_describe(void)
{
	util_provider.name = "shm";
	/* The core skips a provider that is older than the API which a program asks for. */
	util_provider.fi_version = util_core.version();
	util_provider.getinfo = shm_getinfo;
	util_provider.fabric = fabric_open;
	util_provider.cleanup = shm_files_withdraw;
	shm_env_init(NULL, NULL);
}

bool shm_provider_start(void)
{
	return shm_files_init() && shm_rosters_init() && shm_registry_init();
}
