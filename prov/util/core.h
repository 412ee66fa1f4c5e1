/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The core's exported calls. The plugin finds them in the core that loads it, rather than link one:
 * a program may have its own copy under another name, as a Python wheel does.
 */
#ifndef UTIL_CORE_H
#define UTIL_CORE_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <stdbool.h>

/* Each with a version that every core has, whichever headers we are built with. */
/* clang-format off */
#define UTIL_CORE_CALLS(CALL) \
	CALL(dupinfo, "1.3") CALL(freeinfo, "1.3") CALL(log, "1.0") CALL(log_enabled, "1.0") \
	CALL(param_define, "1.0") CALL(param_get, "1.0") CALL(strerror, "1.0") \
	CALL(tostr_r, "1.4") CALL(version, "1.0")
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name. */
#define UTIL_CORE_FIELD(name, version) __typeof__(fi_##name) *name;
extern struct util_core {
	UTIL_CORE_CALLS(UTIL_CORE_FIELD)
} util_core;

/* Takes the calls of the library that an address lies in, or else of the system's libfabric. */
bool util_core_bind(const void *address);

#endif
