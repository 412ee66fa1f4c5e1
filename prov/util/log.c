/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

struct fi_provider util_provider;

void util_log(enum fi_log_level level, enum fi_log_subsys subsystem, const char *function, int line,
	      const char *format, ...)
{
	const int saved_errno = errno;
	char text[1024];
	va_list args;

	if (!fi_log_enabled(&util_provider, level, subsystem))
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fi_log(&util_provider, level, subsystem, function, line, "%s\n", text);
	errno = saved_errno;
}

void util_alert(const char *format, ...)
{
	static atomic_flag shown = ATOMIC_FLAG_INIT;
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (fi_log_enabled(&util_provider, FI_LOG_WARN, FI_LOG_CORE))
		util_warn(FI_LOG_CORE, "%s", text);
	else if (!atomic_flag_test_and_set(&shown))
		fprintf(stderr, "libfabric-shm: %s\n", text);
}

const char *util_strerror(int err, char *buf, size_t len)
{
	if (!buf || !len)
		return fi_strerror(err);
	snprintf(buf, len, "%s", fi_strerror(err));
	return buf;
}

long util_not_offered(void)
{
	return util_err(FI_ENOSYS, FI_LOG_CORE,
			"this object does not offer that call; fi_shm(7) lists what is offered");
}
