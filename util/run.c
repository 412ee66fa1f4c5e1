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
	/* Open MPI: messages through the ofi MTL, and windows through the ofi BTL or the MTL. */
	{ "OMPI_MCA_pml", "cm" },
	{ "OMPI_MCA_mtl", "ofi" },
	{ "OMPI_MCA_mtl_ofi_provider_include", "shm" },
	{ "OMPI_MCA_btl", "self,ofi" },
	{ "OMPI_MCA_btl_ofi_provider_include", "shm" },
	{ "OMPI_MCA_osc", "^ucx" },
	{ "OMPI_MCA_osc_sm_priority", "0" },
	/* MPICH: libfabric, on this node too. */
	{ "MPIR_CVAR_CH4_NETMOD", "ofi" },
	{ "MPIR_CVAR_NOLOCAL", "1" },
};

static bool holds_plugin(const char *dirs)
{
	for (const char *at = dirs; at && *at; at += strcspn(at, ":"), at += *at == ':') {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%.*s/libshm-fi.so", (int)strcspn(at, ":"), at);
		if (!access(path, R_OK))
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

int command_run(const struct options *options)
{
	if (!*options->words)
		return complain(EXIT_USAGE,
				"run needs a command, as in: fi_shm run -- mpirun -n 2 ./app");
	if (!select_plugin())
		return EXIT_TROUBLE;
	for (size_t i = 0; i < ARRAY_SIZE(mpi_settings); i++)
		setenv(mpi_settings[i][0], mpi_settings[i][1], 0);
	return job_run(options->words, options->dir);
}
