/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The start of MPI: which MPI this is, and whether its job is to use the plugin. */
#include "calls.h"
#include "job.h"
#include "lnx.h"

#include "base/text.h"
#include "os/cpu.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The largest MPI_MAX_LIBRARY_VERSION_STRING. */
#define VERSION_MAX 8192
#define OMPI_THREAD_MULTIPLE 3

static const struct mpi_kind *identify(const void *start)
{
	static const struct mpi_kind *const kinds[] = { &mpi_open_mpi, &mpi_mpich, &mpi_intel };
	static char version[VERSION_MAX];
	const char *path = mpi_library_bind(start);
	int (*get_version)(char *, int *) = path ? mpi_function("PMPI_Get_library_version") : NULL;

	if (!get_version || get_version(version, &(int){ 0 }))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (kinds[i]->is(basename(path), version))
			return kinds[i];
	return NULL;
}

/* Has libfabric find the plugin first, or not at all. */
static void place_plugin(bool wanted)
{
	const char *dirs = text_variable("FI_PROVIDER_PATH");
	Dl_info own;

	if (!dladdr(place_plugin, &own) || !strchr(own.dli_fname, '/'))
		return;
	const size_t own_len = (size_t)(strrchr(own.dli_fname, '/') - own.dli_fname);
	char *list = calloc(1, own_len + strlen(dirs) + 2);
	char *end = list && wanted ? mempcpy(list, own.dli_fname, own_len) : list;

	for (size_t len; list && *dirs; dirs += len + !!dirs[len]) {
		len = strcspn(dirs, ":");
		if (len != own_len || strncmp(dirs, own.dli_fname, len) != 0)
			end += sprintf(end, "%s%.*s", end == list ? "" : ":", (int)len, dirs);
	}
	if (list)
		job_replace("FI_PROVIDER_PATH", *list ? list : NULL);
	free(list);
}

static void give_provider_back(void)
{
	const char *before = getenv(JOB_REPLACED_PROVIDER);

	if (before && !job_has_other("FI_PROVIDER", "shm"))
		job_replace("FI_PROVIDER", *before ? before : NULL);
}

static bool needs_libfabric(const struct link_map *map)
{
	const char *strings = NULL;

	for (const ElfW(Dyn) *entry = map->l_ld; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == DT_STRTAB)
			strings = (const char *)entry->d_un.d_ptr;
	for (const ElfW(Dyn) *entry = map->l_ld; strings && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == DT_NEEDED &&
		    !strcmp(strings + entry->d_un.d_val, "libfabric.so.1"))
			return true;
	return false;
}

/* FI_PROVIDER holds for a whole process, so it would take the network from Mercury or its like. */
static bool has_other_client(void)
{
	for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
		if (needs_libfabric(map) && !strstr(map->l_name, "/libmpi") &&
		    !strstr(map->l_name, "/libopen-"))
			return true;
	return false;
}

/* Where nobody has asked for the plugin, as under a site's module, only a sure gain will do. */
static bool surely_helps(void)
{
	return job_extent() == JOB_ON_ONE_NODE && job_is_uniform() && !os_has_accelerator(false) &&
	       !has_other_client();
}

struct start {
	bool is_session;
	bool has_threads;
};

/* If that cannot be, the job runs as it would without us. */
static bool link_with_network(const struct mpi_kind *kind, const char *objection, struct start how)
{
	if (!objection && how.is_session)
		objection = "lnx carries no sessions";
	if (!objection)
		objection = kind && kind->set_up_link ? kind->set_up_link() : JOB_CANNOT_LINK;
	if (!objection && !lnx_make_links(how.has_threads))
		objection = "lnx does not make the links of FI_LNX_PROV_LINKS: it takes libfabric "
			    "2, with that provider and interface";
	/* The other nodes may have none, and all ranks have to choose alike. */
	if (!objection && os_has_accelerator(text_variable_says("FI_SHM_CUDA", true)))
		job_say("lnx gets the built-in shm on nodes with an accelerator: start the job on "
			"one, and it keeps its own transport");
	if (!objection)
		return true;
	job_restore_variables();
	job_replace("FI_LNX_PROV_LINKS", NULL);
	give_provider_back();
	place_plugin(false);
	job_say("MPI keeps its own transport, since %s", objection);
	return false;
}

/* Sets variables, and says whether the job is to go over the plugin. */
static bool choose(const struct mpi_kind *kind, bool is_asked_for, struct start how)
{
	const char *objection = kind ? kind->objection() : NULL;

	if (text_variable_says("FI_SHM_MPI", false))
		objection = "FI_SHM_MPI says so";
	if (getenv(JOB_WANTS_LINK) && !is_asked_for)
		return link_with_network(kind, objection, how);
	if (!kind)
		return false;
	if (getenv("FI_LNX_PROV_LINKS") && !is_asked_for)
		return kind == &mpi_open_mpi && !objection;
	if (job_extent() == JOB_ON_MANY_NODES) {
		give_provider_back();
		/* efa does its own linking. */
		if (!access("/sys/module/efa", F_OK))
			return false;
		place_plugin(false);
		if (!text_variable_says("FI_SHM_MPI", false))
			job_say("this job is on many nodes, so it runs without the plugin: for "
				"Open MPI 5, see fi_shm run --network");
		return false;
	}
	if (job_is_spawned() && !job_parent_has_plugin()) {
		give_provider_back();
		return false;
	}
	if (job_has_other("FI_PROVIDER", "shm") || text_variable_says("FI_SHM_USE_BUILTIN", true) ||
	    (!is_asked_for && (objection || !(job_is_spawned() || surely_helps()))))
		return false;
	if (objection) {
		give_provider_back();
		job_say("MPI keeps its own transport, since %s", objection);
		return false;
	}
	job_replace("FI_PROVIDER", "shm");
	place_plugin(true);
	kind->set_up();
	return true;
}

/* The first of the two calls takes one word less. Each returns when its children have started. */
static int spawn_by(enum call call, word a, word b, word c, word d, word e, word f, word g, word h,
		    word i)
{
	int (*own)(word, word, word, word, word, word, word, word, word) = call_own(call);
	const int shown = job_show_plugin();
	const int err = own(a, b, c, d, e, f, g, h, i);

	close(shown);
	return err;
}

static int spawn(word a, word b, word c, word d, word e, word f, word g, word h)
{
	return spawn_by(CALL_Comm_spawn, a, b, c, d, e, f, g, h, 0);
}

static int spawn_multiple(word a, word b, word c, word d, word e, word f, word g, word h, word i)
{
	return spawn_by(CALL_Comm_spawn_multiple, a, b, c, d, e, f, g, h, i);
}

/*
 * The three calls take four words at most. One may be within another, and a session may be a later
 * start.
 */
static int start(enum call call, word a, word b, word c, word d)
{
	static atomic_flag is_starting = ATOMIC_FLAG_INIT;
	static bool has_started;
	static bool is_ours;
	int (*own)(word, word, word, word) = call_own(call);

	if ((has_started && (!is_ours || getenv(JOB_WANTS_LINK))) ||
	    atomic_flag_test_and_set(&is_starting))
		return own(a, b, c, d);

	const struct mpi_kind *kind = identify(own);
	const bool is_asked_for = getenv("FI_PROVIDER") && text_is(getenv("FI_PROVIDER"), "shm");
	const struct start how = { call == CALL_Session_init,
				   (int)c == OMPI_THREAD_MULTIPLE ||
					   getenv("OMPI_MPI_THREAD_LEVEL") };

	is_ours = choose(kind, is_asked_for, how);
	/* Its libfabric finds its own providers only if ours is not the one directory named. */
	if (!is_ours && kind == &mpi_intel)
		place_plugin(false);
	if (is_ours && kind == &mpi_open_mpi && !getenv("OMPI_MCA_mtl_ofi_tag_mode"))
		job_replace("FI_SHM_ANSWER_SSEND", "yes");

	if (is_ours) {
		call_mend(CALL_Comm_spawn, spawn);
		call_mend(CALL_Comm_spawn_multiple, spawn_multiple);
	}

	const int err = own(a, b, c, d);

	job_restore_variables();
	if (!err && is_ours && !kind->mend() && is_asked_for)
		job_say("MPI keeps its own transport, since it has not taken the plugin: see "
			"fi_shm doctor, and FI_LOG_LEVEL=info");
	has_started = !err;
	atomic_flag_clear(&is_starting);
	return err;
}

static int init(word argc, word argv)
{
	return start(CALL_Init, argc, argv, 0, 0);
}

static int init_thread(word argc, word argv, word required, word provided)
{
	return start(CALL_Init_thread, argc, argv, required, provided);
}

static int session_init(word info, word handler, word session)
{
	return start(CALL_Session_init, info, handler, session, 0);
}

__attribute__((constructor)) static void take_starts(void)
{
	call_mend(CALL_Init, init);
	call_mend(CALL_Init_thread, init_thread);
	call_mend(CALL_Session_init, session_init);
}
