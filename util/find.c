/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finding the plugin, and the programs of a job. */
#include "command.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The plugin is smaller. */
#define LONGEST_SEARCH (16 * MIB)

static bool file_holds(const char *path, const char *text)
{
	struct stat status;
	FILE *file = !stat(path, &status) && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
	char *start = file ? malloc(LONGEST_SEARCH) : NULL;
	const bool found =
		start && memmem(start, fread(start, 1, LONGEST_SEARCH, file), text, strlen(text));

	free(start);
	if (file)
		fclose(file);
	return found;
}

/* Intel MPI ships the built-in provider as a file of our name. */
static bool is_our_plugin(const char *path)
{
	return file_holds(path, "FI_SHM_USE_BUILTIN");
}

static bool find_plugin(const char *dirs, char path[PATH_MAX])
{
	for (const char *at = dirs; at && *at; at += strcspn(at, ":"), at += *at == ':') {
		snprintf(path, PATH_MAX, "%.*s/libshm-fi.so", (int)strcspn(at, ":"), at);
		if (is_our_plugin(path))
			return true;
	}
	return false;
}

/* What exists at a path that is relative to the directory in which a program really is. */
static bool find_beside(const char *program, const char *relative, char path[PATH_MAX])
{
	char joined[2 * PATH_MAX];

	if (!realpath(program, path))
		return false;
	snprintf(joined, sizeof(joined), "%.*s/%s", (int)(strrchr(path, '/') - path), path,
		 relative);
	return realpath(joined, path);
}

const char *plugin_dir(void)
{
	static char dir[PATH_MAX];

	return find_beside("/proc/self/exe", PLUGIN_DIR_FROM_BIN, dir) ?
		       dir :
		       "PREFIX/bin/" PLUGIN_DIR_FROM_BIN;
}

bool select_plugin(void)
{
	const char *given = getenv("FI_PROVIDER_PATH");
	const char *own = plugin_dir();
	char found[PATH_MAX];
	char *path;

	setenv("FI_PROVIDER", "shm", 1);
	unsetenv("FI_SHM_USE_BUILTIN");
	if (find_plugin(given, found))
		return true;
	if (!find_plugin(own, found))
		return !complain(EXIT_TROUBLE,
				 "libshm-fi.so is not in %s: run make install, or set "
				 "FI_PROVIDER_PATH to its directory",
				 text_printable(own).chars);
	if (asprintf(&path, "%s%s%s", own, given && *given ? ":" : "", given ? given : "") < 0)
		return !complain(EXIT_TROUBLE, "out of memory");
	setenv("FI_PROVIDER_PATH", path, 1);
	free(path);
	return true;
}

bool find_beside_plugin(const char *name, char path[PATH_MAX])
{
	char plugin[PATH_MAX];

	return find_plugin(getenv("FI_PROVIDER_PATH"), plugin) && find_beside(plugin, name, path);
}
