/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What this layer's objects need to know of their fabric and their domain. */
#ifndef UTIL_DOMAIN_H
#define UTIL_DOMAIN_H

#include "util/abi.h"
#include "util/core.h"
#include "util/lock.h"

struct util_fabric {
	struct fid_fabric fid;
	_Atomic size_t users;
	struct util_locks locks;
};

struct util_domain {
	struct fid_domain fid;
	struct util_fabric *fabric;
	_Atomic size_t users;
};

/* A child that closes what it inherited, as exit handlers do, must leave the parent's alone. */
static inline bool util_inherited(const struct util_fabric *fabric)
{
	return !*fabric->locks.fork_guard;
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
