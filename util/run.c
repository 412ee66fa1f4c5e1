/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm run: a command in the environment that makes it use the provider. */
#include "command.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct setting {
	const char *name;
	const char *value;
};

/* The user's own settings win over those of these tables. */
static const struct setting always[] = {
	{ "OMPI_MCA_pml", "cm" },
	{ "OMPI_MCA_mtl", "ofi" },
	{ "OMPI_MCA_osc", "^ucx" },
	/* Open MPI 5 passes only these to the ranks that it starts on other hosts. */
	{ "PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*,FI_*" },
	{ 0 },
};

static const struct setting on_one_node[] = {
	{ "OMPI_MCA_mtl_ofi_provider_include", "shm" },
	{ "OMPI_MCA_btl_ofi_provider_include", "shm" },
	{ "MPIR_CVAR_CH4_NETMOD", "ofi" },
	/* Intel MPI spins long between polls of libfabric unless told. */
	{ "I_MPI_FABRICS", "ofi" },
	{ "I_MPI_SHM_SPIN_RATIO", "1" },
	{ "I_MPI_SPIN_COUNT", "1" },
	{ 0 },
};

static const struct setting on_many_nodes[] = {
	{ "FI_SHM_USE_BUILTIN", "no" },
	{ "OMPI_MCA_mtl_ofi_provider_include", "lnx" },
	{ "OMPI_MCA_mtl_ofi_av", "table" },
	{ "OMPI_MCA_btl", "^ofi" },
	{ 0 },
};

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

static void set_all(const struct options *options, const struct setting *settings)
{
	for (; settings->name; settings++)
		set(options, settings->name, settings->value);
}

static bool bypasses_us(const char *name, const char *needed)
{
	const char *list = getenv(name);

	return list && *list && !strstr(list, needed) != (*list == '^') &&
	       complain(EXIT_TROUBLE,
			"%s is \"%s\", so Open MPI will not use the provider: unset it", name,
			text_printable(list).chars);
}

static bool imports(const char *path, const char *call)
{
	char fortran[32] = "";

	for (size_t i = 0; call[i] && i + 1 < sizeof(fortran); i++)
		fortran[i] = (char)tolower(call[i]);
	return file_holds(path, call) || file_holds(path, fortran);
}

/* MPICH either uses its own shared memory, or takes each rank to be alone on its node. */
static bool needs_to_know_its_node(const char *word, const char *path)
{
	static const char *const calls[] = { "MPI_Win_allocate_shared", "MPI_Comm_split_type" };

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		if (imports(path, calls[i]))
			return complain(EXIT_TROUBLE,
					"%s calls %s, so MPICH keeps its own shared memory: --all "
					"overrides that, and puts each rank alone on its node",
					text_printable(word).chars, calls[i]);
	return false;
}

/* Says what the programs of MPICH or Intel MPI lose. True if one must keep its node. */
static bool examine_programs(char **words)
{
	const char *with_windows = NULL;
	bool keeps_node = false;
	char path[PATH_MAX];

	for (; *words; words++) {
		if (!find_program(*words, path) ||
		    !(file_holds(path, "libmpi.so.12") || file_holds(path, "libmpich.so")))
			continue;
		if (!keeps_node && !getenv("MPIR_CVAR_NOLOCAL"))
			keeps_node = needs_to_know_its_node(*words, path);
		if (!with_windows && imports(path, "MPI_Win_allocate"))
			with_windows = *words;
	}
	if (with_windows)
		complain(EXIT_FINE,
			 "%s allocates windows, which MPICH and Intel MPI reach many times faster "
			 "without libfabric: if its time goes there, start it without fi_shm run",
			 text_printable(with_windows).chars);
	return keeps_node;
}

static void set_up_one_node(const struct options *options, bool bypassed)
{
	set_all(options, on_one_node);
	/* This is for windows. Another PML needs the other BTLs. */
	if (!bypassed)
		set(options, "OMPI_MCA_btl", "self,ofi");
	if (options->all || !examine_programs(options->words))
		set(options, "MPIR_CVAR_NOLOCAL", "1");
}

/* Open MPI 4 takes names and no patterns. Unlike mca_base_env_list, this list goes together with
 * -x. */
static void forward_variables(const struct options *options)
{
	char names[4096] = "";
	size_t used = 0;

	for (char **at = environ; *at; at++) {
		const int len = (int)strcspn(*at, "=;");

		if (!strncmp(*at, "FI_", strlen("FI_")) && used + (size_t)len + 1 < sizeof(names))
			used += (size_t)sprintf(names + used, "%s%.*s", used ? ";" : "", len, *at);
	}
	set(options, "OMPI_MCA_mca_base_env_list_internal", names);
}

int command_run(const struct options *options)
{
	char links[256];

	if (!*options->words && !options->dry_run)
		return complain(EXIT_USAGE,
				"run needs a command, as in: fi_shm run -- mpirun -n 2 ./app");
	if (!select_plugin())
		return EXIT_TROUBLE;
	if (options->network &&
	    (unsetenv("FI_PROVIDER") || !network_links(options, links, sizeof(links))))
		return EXIT_TROUBLE;
	if (options->dry_run) {
		puts(options->network ? "unset FI_PROVIDER" : "unset FI_SHM_USE_BUILTIN");
		if (!options->network)
			print_export("FI_PROVIDER");
		print_export("FI_PROVIDER_PATH");
	}
	set_all(options, always);
	const bool bypassed =
		bypasses_us("OMPI_MCA_pml", "cm") || bypasses_us("OMPI_MCA_mtl", "ofi");

	if (options->network) {
		set(options, "FI_LNX_PROV_LINKS", links);
		set_all(options, on_many_nodes);
	} else {
		set_up_one_node(options, bypassed);
	}
	/* Open MPI's own shared windows are plain loads and stores. */
	if (options->all)
		set(options, "OMPI_MCA_osc_sm_priority", "0");
	const int listener = options->dry_run ? -1 : job_listen();

	forward_variables(options);
	return options->dry_run ? EXIT_FINE : job_run(options->words, options->dir, listener);
}
