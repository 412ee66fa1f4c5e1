/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The core's exported calls, and log lines through it. The plugin finds them in the core that loads
 * it, rather than link one: a program may have its own copy under another name, as a Python wheel
 * does.
 */
#ifndef UTIL_CORE_H
#define UTIL_CORE_H

#include "base/compiler.h"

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

/* Whether the library that an address lies in is the first to have asked. */
bool util_core_claim(const void *address);

/* Loads the library of a function again, with variables of its own. Gives its twin, or NULL. */
void *util_load_copy(void *function);

/* Takes the calls of the library that an address lies in, or else of the system's libfabric. */
bool util_core_bind(const void *address);

/* Filled in by the provider that this layer serves. */
extern struct fi_provider util_provider;

/* A refusal names its cause and the remedy. */
void util_log(enum fi_log_level level, enum fi_log_subsys subsystem, const char *function, int line,
	      const char *format, ...) __attribute__((cold, format(printf, 5, 6)));

#define util_warn(subsystem, ...) util_log(FI_LOG_WARN, subsystem, __func__, __LINE__, __VA_ARGS__)
#define util_note(subsystem, ...) util_log(FI_LOG_INFO, subsystem, __func__, __LINE__, __VA_ARGS__)
/* Shown with FI_LOG_LEVEL=debug, by a build with --enable-debug. */
#define util_trace(...)                                                                          \
	(IS_DEBUG_BUILD && util_core.log_enabled(&util_provider, FI_LOG_DEBUG, FI_LOG_EP_DATA) ? \
		 util_log(FI_LOG_DEBUG, FI_LOG_EP_DATA, __func__, __LINE__, __VA_ARGS__) :       \
		 (void)0)

/* Logs a warning, and evaluates to the negative of the code. */
#define util_err(code, subsystem, ...) (util_warn(subsystem, __VA_ARGS__), -(code))
#define util_no_memory(subsystem) util_err(FI_ENOMEM, subsystem, "out of memory")

/* A warning about the set-up that ends a job. The first one is shown even if logging is off. */
void util_alert(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));

/* The strerror slot of a CQ or an EQ. */
const char *util_strerror(void *queue, int err, const void *err_data, char *buf, size_t len);

/* Fills any slot of an ops table, as the inline calls do not check: gives -FI_ENOSYS. */
long util_not_offered(void);
#define UTIL_NOT_OFFERED ((void *)util_not_offered)

#define UTIL_FID_OPS(close_fid, bind_fid, control_fid)                                   \
	{                                                                                \
		.size = sizeof(struct fi_ops), .close = (close_fid), .bind = (bind_fid), \
		.control = (control_fid), .ops_open = UTIL_NOT_OFFERED,                  \
	}

#endif
