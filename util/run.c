/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm run: a command in the environment that makes it use the provider. */
#include "command.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The user's own settings win over these. */
static const char *const mpi_settings[][2] = {
	{ "FI_SHM_PASSIVE_PROGRESS", "yes" },
	/* Open MPI: messages through the ofi MTL, and windows that are not shared through the ofi
	   BTL or the MTL. */
	{ "OMPI_MCA_pml", "cm" },
	{ "OMPI_MCA_mtl", "ofi" },
	{ "OMPI_MCA_mtl_ofi_provider_include", "shm" },
	{ "OMPI_MCA_btl", "self,ofi" },
	{ "OMPI_MCA_btl_ofi_provider_include", "shm" },
	{ "OMPI_MCA_osc", "^ucx" },
	/* MPICH: libfabric, on this node too. */
	{ "MPIR_CVAR_CH4_NETMOD", "ofi" },
	{ "MPIR_CVAR_NOLOCAL", "1" },
	/* Intel MPI: the same, and without its long spins between polls of libfabric. */
	{ "I_MPI_FABRICS", "ofi" },
	{ "I_MPI_SHM_SPIN_RATIO", "1" },
	{ "I_MPI_SPIN_COUNT", "1" },
};

/* Intel MPI ships the built-in provider as a file of our name. */
static bool is_our_plugin(const char *path)
{
	FILE *file = fopen(path, "re");
	size_t capacity = 0;
	char *text = NULL;
	bool ours = false;

	if (!file)
		return false;
	while (!ours && getdelim(&text, &capacity, '\0', file) > 0)
		ours = strstr(text, "FI_SHM_USE_BUILTIN");
	free(text);
	fclose(file);
	return ours;
}

static bool holds_plugin(const char *dirs)
{
	for (const char *at = dirs; at && *at; at += strcspn(at, ":"), at += *at == ':') {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%.*s/libshm-fi.so", (int)strcspn(at, ":"), at);
		if (is_our_plugin(path))
			return true;
	}
	return false;
}

bool select_plugin(void)
{
	const char *given = getenv("FI_PROVIDER_PATH");
	char *path;

	setenv("FI_PROVIDER", "shm", 1);
	unsetenv("FI_SHM_USE_BUILTIN");
	if (holds_plugin(given))
		return true;
	if (!holds_plugin(PLUGIN_DIR))
		return !complain(EXIT_TROUBLE,
				 "libshm-fi.so is not in " PLUGIN_DIR
				 ": run make install, or set FI_PROVIDER_PATH to its directory");
	if (asprintf(&path, "%s%s%s", PLUGIN_DIR, given && *given ? ":" : "", given ? given : "") <
	    0)
		return !complain(EXIT_TROUBLE, "out of memory");
	setenv("FI_PROVIDER_PATH", path, 1);
	free(path);
	return true;
}

static void print_export(const char *name)
{
	printf("export %s='", name);
	for (const char *at = getenv(name); at && *at; at++)
		*at == '\'' ? fputs("'\\''", stdout) : putchar(*at);
	puts("'");
}

static void set(const struct options *options, const char *name, const char *value)
{
	setenv(name, value, 0);
	if (options->dry_run)
		print_export(name);
}

static void warn_of_bypass(const char *name, const char *needed)
{
	const char *list = getenv(name);

	if (list && *list && !strstr(list, needed) != (*list == '^'))
		complain(EXIT_FINE, "%s is \"%s\", so Open MPI will not use the provider: unset it",
			 name, text_printable(list).chars);
}

int command_run(const struct options *options)
{
	if (!*options->words && !options->dry_run)
		return complain(EXIT_USAGE,
				"run needs a command, as in: fi_shm run -- mpirun -n 2 ./app");
	if (!select_plugin())
		return EXIT_TROUBLE;
	if (options->dry_run) {
		puts("unset FI_SHM_USE_BUILTIN");
		print_export("FI_PROVIDER");
		print_export("FI_PROVIDER_PATH");
	}
	for (size_t i = 0; i < ARRAY_SIZE(mpi_settings); i++)
		set(options, mpi_settings[i][0], mpi_settings[i][1]);
	/* Open MPI's own shared windows are plain loads and stores. */
	if (options->all)
		set(options, "OMPI_MCA_osc_sm_priority", "0");
	warn_of_bypass("OMPI_MCA_pml", "cm");
	warn_of_bypass("OMPI_MCA_mtl", "ofi");
	return options->dry_run ? EXIT_FINE : job_run(options->words, options->dir);
}
