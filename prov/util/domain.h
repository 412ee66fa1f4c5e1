/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What this layer's objects need to know of their fabric and their domain. */
#ifndef UTIL_DOMAIN_H
#define UTIL_DOMAIN_H

#include "hmem/hmem.h"
#include "util/abi.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/table.h"

struct util_fabric {
	struct fid_fabric fid;
	_Atomic size_t users;
	struct util_locks locks;
	/* A word that is zero in a forked child, where none of these objects works. */
	const uint64_t *fork_guard;
};

struct util_mr;
struct util_cntr;

/* How the provider shares regions with peers. */
struct util_mr_hooks {
	void (*publish)(struct util_mr *mr);
	/* Other pages may be mapped there now. */
	void (*refresh)(struct util_mr *mr);
	int (*attach_counter)(struct util_mr *mr, struct util_cntr *cntr);
	/* Returns 0 once nobody will touch the memory again, or -FI_EBUSY. */
	int (*revoke)(struct util_mr *mr);
};

struct util_domain {
	struct fid_domain fid;
	struct util_fabric *fabric;
	_Atomic size_t users;
	int mr_mode;
	/* Whether it has FI_HMEM. */
	bool has_hmem;
	struct hmem_domain hmem;

	const struct util_mr_hooks *mr_hooks;
	/* Nothing else is locked under this. */
	pthread_mutex_t mr_mutex;
	struct util_table mrs;
	uint64_t next_key;
};

/* A child that closes what it inherited, as exit handlers do, must leave the parent's alone. */
static inline bool util_inherited(const struct util_fabric *fabric)
{
	return !*fabric->fork_guard;
}

static inline int util_check_unused(const _Atomic size_t *users, enum fi_log_subsys subsystem,
				    const char *object)
{
	const size_t count = atomic_load(users);

	if (!count)
		return 0;
	return util_err(FI_EBUSY, subsystem, "%zu objects still use this %s: close those first",
			count, object);
}

#endif
