/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a rank knows of its job before MPI starts, and the variables that it sets for the start. */
#ifndef MPI_JOB_H
#define MPI_JOB_H

#include "base/compiler.h"

/* The library lies beside the plugin. */
#define JOB_LIBRARY "libfi_shm_mpi.so"
/* `fi_shm run` keeps here what FI_PROVIDER was, which is empty if that was not set. */
#define JOB_REPLACED_PROVIDER "FI_SHM_REPLACED_PROVIDER"
/* `fi_shm run --network` sets this. */
#define JOB_WANTS_LINK "FI_SHM_NETWORK"
#define JOB_CANNOT_LINK "only Open MPI 5 starts on lnx"

enum job_extent { JOB_UNKNOWN, JOB_ON_ONE_NODE, JOB_ON_MANY_NODES };

/* As its launcher has it. */
enum job_extent job_extent(void);

/* Whether it has several ranks, and as far as its launcher says one program. */
bool job_is_uniform(void);

/* Whether another job has spawned it. The two then need the same transport. */
bool job_is_spawned(void);
bool job_parent_has_plugin(void);

/* Tells that to the jobs that are spawned until the returned descriptor is closed. */
int job_show_plugin(void);

/* Prints a line to stderr, in the first rank alone. */
void job_say(const char *format, ...) PRINTF_LIKE(1, 2);

/* These last until job_restore_variables(), so the rank's own children do not get them. */
void job_replace(const char *name, const char *value);
void job_default(const char *name, const char *value);
void job_restore_variables(void);

/* Whether a variable is set to something else than this word. */
bool job_has_other(const char *name, const char *word);

/* One kind of MPI. */
struct mpi_kind {
	/* Whether it is this kind, by its library's file name and its version's text. */
	bool (*is)(const char *file, const char *version);
	/* Why this job cannot use the plugin, or NULL. */
	const char *(*objection)(void);
	/* Before the start of a job on one node. */
	void (*set_up)(void);
	/* After the start. False if the MPI has not taken libfabric. */
	bool (*mend)(void);
	/* In the place of set_up, for a job over lnx. It gives an objection, or NULL. */
	const char *(*set_up_link)(void);
};

extern const struct mpi_kind mpi_open_mpi;
extern const struct mpi_kind mpi_mpich;
extern const struct mpi_kind mpi_intel;

#endif
