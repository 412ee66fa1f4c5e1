/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/core.h"

#include "os/process.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define ALERT_PREFIX "libfabric-shm: "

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

bool util_core_claim(const void *address)
{
	static void *_Atomic first;
	void *known = NULL;
	Dl_info found;

	return !dladdr(address, &found) ||
	       atomic_compare_exchange_strong(&first, &known, found.dli_fbase) ||
	       known == found.dli_fbase;
}

static int copy_to_memory(const char *path)
{
	const int from = os_above_stdio(open(path, O_RDONLY | O_CLOEXEC));
	struct rlimit limit;
	struct stat file;
	int to = -1;

	if (from < 0)
		return -1;
	/* A write past the limit would raise SIGXFSZ. */
	if (!fstat(from, &file) && !getrlimit(RLIMIT_FSIZE, &limit) &&
	    (rlim_t)file.st_size <= limit.rlim_cur)
		to = os_above_stdio(memfd_create(basename(path), MFD_CLOEXEC));
	if (to >= 0 && sendfile(to, from, NULL, (size_t)file.st_size) != file.st_size) {
		close(to);
		to = -1;
	}
	close(from);
	return to;
}

void *util_load_copy(void *function)
{
	OS_UNCANCELLED;
	struct link_map *copy;
	Dl_info own;
	const int fd = dladdr(function, &own) ? copy_to_memory(own.dli_fname) : -1;
	char path[48];
	void *library;

	if (fd < 0)
		return NULL;
	/* The loader knows a library by its path, so the descriptor stays open. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	library = dlopen(path, RTLD_NOW);
	if (library && !dlinfo(library, RTLD_DI_LINKMAP, &copy))
		return (void *)(copy->l_addr + ((uintptr_t)function - (uintptr_t)own.dli_fbase));
	close(fd);
	return NULL;
}

struct fi_provider util_provider;

/* Lines are built on the heap, as a poll may be short of stack. Failing that, the format will do.
 */
void util_log(enum fi_log_level level, enum fi_log_subsys subsystem, const char *function, int line,
	      const char *format, ...)
{
	OS_UNCANCELLED;
	const int saved_errno = errno;
	va_list args;
	char *text;

	if (!util_core.log_enabled(&util_provider, level, subsystem))
		return;
	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	util_core.log(&util_provider, level, subsystem, function, line, "%s\n",
		      text ? text : format);
	free(text);
	errno = saved_errno;
}

void util_alert(const char *format, ...)
{
	OS_UNCANCELLED;
	static atomic_flag shown = ATOMIC_FLAG_INIT;
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);

	const char *line = text ? text : format;
	const struct iovec parts[] = { { unconst(ALERT_PREFIX), strlen(ALERT_PREFIX) },
				       { unconst(line), strlen(line) },
				       { unconst("\n"), 1 } };

	if (util_core.log_enabled(&util_provider, FI_LOG_WARN, FI_LOG_CORE))
		util_warn(FI_LOG_CORE, "%s", line);
	else if (!atomic_flag_test_and_set(&shown))
		(void)!writev(STDERR_FILENO, parts, ARRAY_SIZE(parts));
	free(text);
}

const char *util_strerror(void *queue, int err, const void *err_data, char *buf, size_t len)
{
	if (!buf || !len)
		return util_core.strerror(err);
	snprintf(buf, len, "%s", util_core.strerror(err));
	return buf;
}

long util_not_offered(void)
{
	return util_err(
		FI_ENOSYS, FI_LOG_CORE,
		"this object does not offer that call; libfabric-shm(7) lists what is offered");
}
