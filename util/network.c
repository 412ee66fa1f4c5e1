/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm run --network: what libfabric's lnx needs to link the provider with a network. */
#include "command.h"

#include <ctype.h>
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool find_launcher(char **words, char path[PATH_MAX])
{
	for (; *words; words++)
		if ((!strncmp(basename(*words), "mpirun", strlen("mpirun")) ||
		     !strncmp(basename(*words), "mpiexec", strlen("mpiexec"))) &&
		    find_program(*words, path))
			return true;
	return false;
}

/* The first line of what it prints for --version. */
static void ask_version(const char *program, char *line, size_t size)
{
	int ends[2];
	const pid_t child = pipe(ends) ? -1 : fork();

	*line = '\0';
	if (child < 0)
		return;
	if (!child) {
		dup2(ends[1], STDOUT_FILENO);
		execl(program, program, "--version", NULL);
		_exit(EXIT_TROUBLE);
	}
	close(ends[1]);
	const ssize_t len = read(ends[0], line, size - 1);

	line[len < 0 ? 0 : len] = '\0';
	line[strcspn(line, "\n")] = '\0';
	close(ends[0]);
	waitpid(child, NULL, 0);
}

static bool mpi_can_link(const char *launcher)
{
	char line[256];

	ask_version(launcher, line, sizeof(line));
	const char *name = strstr(line, "(Open MPI) ");

	return (name && strtol(name + strlen("(Open MPI) "), NULL, 10) >= 5) ||
	       !complain(EXIT_TROUBLE, "--network needs Open MPI 5 or later, and %s says \"%s\"",
			 text_printable(launcher).chars, text_printable(line).chars);
}

/* An MPI that has a libfabric in its own prefix uses that one. */
static uint32_t version_of_core(const char *launcher)
{
	const char *preload = getenv("LD_PRELOAD");
	uint32_t (*version)(void) = NULL;
	char path[PATH_MAX];
	void *library;

	if (launcher && !(preload && strstr(preload, "libfabric.so")) &&
	    find_beside(launcher, "../lib/libfabric.so.1", path) &&
	    (library = dlmopen(LM_ID_NEWLM, path, RTLD_LAZY)))
		version = dlsym(library, "fi_version");
	return version ? version() : fi_version();
}

static bool core_can_link(uint32_t version)
{
	return (version >= FI_VERSION(2, 3) && version != FI_VERSION(2, 6)) ||
	       !complain(EXIT_TROUBLE,
			 "--network needs the lnx of libfabric 2.3 to 2.5, and the job has %u.%u%s",
			 FI_MAJOR(version), FI_MINOR(version),
			 version == FI_VERSION(2, 6) ? ", on whose lnx no MPI starts" : "");
}

/* The first that libfabric lists, loopback aside. */
static bool find_interface(const char *provider, char *name, size_t size)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *infos = NULL;

	*name = '\0';
	if (hints) {
		hints->fabric_attr->prov_name = strdup(provider);
		hints->domain_attr->mr_mode = ~3;
		hints->mode = UINT64_MAX;
		fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &infos);
	}
	for (const struct fi_info *at = infos; at && !*name; at = at->next)
		if (strcmp(at->domain_attr->name, "lo") != 0)
			snprintf(name, size, "%s", at->domain_attr->name);
	fi_freeinfo(infos);
	fi_freeinfo(hints);
	if (!*name)
		return !complain(EXIT_TROUBLE,
				 "libfabric finds no interface for \"%s\": see fi_info -l, or give "
				 "--network NAME:INTERFACE",
				 text_printable(provider).chars);
	return !complain(EXIT_FINE, "linking with %s on %s; --network %s:INTERFACE picks another",
			 provider, text_printable(name).chars, provider);
}

bool network_links(const struct options *options, char *links, size_t size)
{
	const char *text = options->network;
	const size_t len = text_trim(&text, strlen(text));
	const size_t name_len = min_u64(strcspn(text, ":"), len);
	char launcher[PATH_MAX];
	char interface[128];
	char provider[64];
	const bool has_launcher = find_launcher(options->words, launcher);

	if (!name_len || name_len >= sizeof(provider) || len - name_len > sizeof(interface) ||
	    strcspn(text, "+|") < len)
		return !complain(EXIT_TROUBLE,
				 "--network is \"%s\": give a provider, as in tcp or tcp:eth0",
				 text_printable(options->network).chars);
	for (size_t i = 0; i < name_len; i++)
		provider[i] = (char)tolower((unsigned char)text[i]);
	provider[name_len] = '\0';
	snprintf(interface, sizeof(interface), "%.*s", (int)(len - name_len - (len > name_len)),
		 text + name_len + (len > name_len));
	if ((has_launcher && !mpi_can_link(launcher)) ||
	    !core_can_link(version_of_core(has_launcher ? launcher : NULL)) ||
	    (!*interface && !find_interface(provider, interface, sizeof(interface))))
		return false;
	snprintf(links, size, "shm+%s%s:%s", provider,
		 !strcmp(provider, "tcp") || !strcmp(provider, "verbs") ? ";ofi_rxm" : "",
		 interface);
	return true;
}
