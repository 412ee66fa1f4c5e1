/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm run: a command in the environment that makes it use the provider. */
#include "command.h"

#include "../mpi/job.h"
#include "os/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct setting {
	const char *name;
	const char *value;
};

/* The user's own settings win over those of these tables. The preloaded library makes the rest. */
static const struct setting for_windows[] = {
	{ "OMPI_MCA_osc_sm_priority", "0" },
	{ "OMPI_MCA_btl", "self,ofi" },
	{ "OMPI_MCA_btl_ofi_provider_include", "shm" },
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

static bool append(const char *name, const char *item)
{
	char *list;

	if (asprintf(&list, "%s%s%s", text_variable(name), *text_variable(name) ? ":" : "", item) <
	    0)
		return !complain(EXIT_TROUBLE, "out of memory");
	setenv(name, list, 1);
	free(list);
	return true;
}

/* It comes last, so a profiling tool that the user preloads sees the program's own calls. */
static bool preload_library(void)
{
	char path[PATH_MAX];

	if (strstr(text_variable("LD_PRELOAD"), "/" JOB_LIBRARY))
		return true;
	if (!find_beside_plugin(JOB_LIBRARY, path))
		return !complain(EXIT_TROUBLE,
				 JOB_LIBRARY " is not beside the plugin: run make install");
	if (strpbrk(path, " :"))
		return complain(EXIT_TROUBLE,
				"an MPI will not use the plugin, since a library cannot be "
				"preloaded from \"%s\": install it under "
				"a path without spaces or colons",
				text_printable(path).chars);
	return append("LD_PRELOAD", path) && append("ASAN_OPTIONS", "verify_asan_link_order=0");
}

/* The library gives it back to a job on many nodes. */
static void keep_provider(const struct options *options)
{
	const char *provider = text_variable("FI_PROVIDER");

	if (text_is(provider, "shm") && !options->network)
		return;
	if (*provider)
		complain(EXIT_FINE, "FI_PROVIDER is \"%s\", which this job does not get",
			 text_printable(provider).chars);
	set(options, JOB_REPLACED_PROVIDER, text_is(provider, "shm") ? "" : provider);
}

/* To the ranks that Open MPI starts on other hosts. Version 4 takes names and no patterns, and
 * unlike mca_base_env_list, its list here goes together with -x. */
static void forward_variables(const struct options *options)
{
	char names[4096] = "LD_PRELOAD";
	size_t used = strlen(names);

	for (char **at = environ; *at; at++) {
		const int len = (int)strcspn(*at, "=;");

		if (!strncmp(*at, "FI_", strlen("FI_")) && used + (size_t)len + 1 < sizeof(names))
			used += (size_t)sprintf(names + used, ";%.*s", len, *at);
	}
	set(options, "OMPI_MCA_mca_base_env_list_internal", names);
	set(options, "PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*,FI_*,LD_PRELOAD");
}

int command_run(const struct options *options)
{
	char links[256];

	if (!*options->words && !options->dry_run)
		return complain(EXIT_USAGE,
				"run needs a command, as in: fi_shm run -- mpirun -n 2 ./app");
	if (options->network && os_has_accelerator(text_variable_says("FI_SHM_CUDA", true))) {
		complain(EXIT_FINE, "the job runs without the plugin, which cannot move the memory "
				    "of this node's accelerator: for NVIDIA's, see FI_SHM_CUDA");
		return options->dry_run ? EXIT_FINE : job_become(options->words, options->dir);
	}
	keep_provider(options);
	if (!select_plugin() || !preload_library())
		return EXIT_TROUBLE;
	if (options->network &&
	    (unsetenv("FI_PROVIDER") || !network_links(options, links, sizeof(links))))
		return EXIT_TROUBLE;
	if (options->dry_run) {
		printf("unset FI_SHM_USE_BUILTIN%s\n", options->network ? " FI_PROVIDER" : "");
		if (!options->network)
			print_export("FI_PROVIDER");
		print_export("FI_PROVIDER_PATH");
		print_export("LD_PRELOAD");
		print_export("ASAN_OPTIONS");
	}
	if (options->network) {
		set(options, "FI_LNX_PROV_LINKS", links);
		set(options, JOB_WANTS_LINK, "yes");
	}
	if (options->all && !options->network)
		set_all(options, for_windows);
	forward_variables(options);
	return options->dry_run ? EXIT_FINE : job_become(options->words, options->dir);
}
