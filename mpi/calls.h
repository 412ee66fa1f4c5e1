/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The calls that this library takes, under their MPI_ and their PMPI_ names, and where each goes.
 * An MPI_ name leads to the next profiling tool if there is one, and else to its PMPI_ name. That
 * leads to the call's mend if it has one, and else to the MPI.
 */
#ifndef MPI_CALLS_H
#define MPI_CALLS_H

#include "base/compiler.h"

/*
 * Each MPI has its own types for handles. But all parameters are integers or pointers, which
 * travel in a register or a stack slot each. So they pass through here as words.
 */
typedef uintptr_t word;

/*
 * A call's name, and how many parameters it has. One with large counts also has a bit for each of
 * those, since an MPI may lack it: see narrow().
 */
/* clang-format off */
#define MPI_CALLS(CALL, LARGE) \
	CALL(Init, 2) CALL(Init_thread, 4) CALL(Session_init, 3) \
	CALL(Comm_spawn, 8) CALL(Comm_spawn_multiple, 9) \
	CALL(Comm_create_from_group, 5) CALL(Intercomm_create_from_groups, 8) \
	CALL(Bsend_init, 7) CALL(Start, 1) CALL(Startall, 2) CALL(Request_free, 1) \
	CALL(Win_create_dynamic, 3) CALL(Win_attach, 3) CALL(Win_detach, 2) \
	CALL(Comm_split_type, 5) CALL(Dist_graph_create, 9) CALL(Win_free, 1) CALL(Win_get_attr, 4) \
	CALL(Win_flush, 2) CALL(Win_flush_local, 2) CALL(Win_flush_all, 1) CALL(Win_flush_local_all, 1) \
	CALL(Fetch_and_op, 7) CALL(Compare_and_swap, 7) CALL(Win_post, 3) CALL(Win_start, 3) \
	LARGE(Win_allocate, 6, 0x2) LARGE(Win_allocate_shared, 6, 0x2) \
	LARGE(Win_create, 6, 0x4) LARGE(Win_shared_query, 5, 0) \
	LARGE(Put, 8, 0x22) LARGE(Rput, 9, 0x22) LARGE(Get, 8, 0x22) LARGE(Rget, 9, 0x22) \
	LARGE(Accumulate, 9, 0x22) LARGE(Raccumulate, 10, 0x22) \
	LARGE(Get_accumulate, 12, 0x112) LARGE(Rget_accumulate, 13, 0x112)
/* clang-format on */

#define CALL_ID(name, arity) CALL_##name,
#define LARGE_IDS(name, arity, counts) CALL_##name, CALL_##name##_c,
/* The last is MPICH's own way from Fortran to a window's attributes. */
enum call { MPI_CALLS(CALL_ID, LARGE_IDS) CALL_II_Win_get_attr, CALL_COUNT };

/* From now on, a call leads to this function, which has the type that this MPI gives the call. */
void call_mend(enum call call, void *mend);

/* Within a mend: the MPI's own function for that call. */
void *call_own(enum call call);

/* Takes the library that has this function for the MPI. Returns its path, or NULL. */
const char *mpi_library_bind(const void *function);

/* What that library, or one that it needs, has under a name, or NULL. */
void *mpi_function(const char *name);

/* The same for a variable, of which the program may have the copy that counts. */
void *mpi_variable(const char *name);

#endif
