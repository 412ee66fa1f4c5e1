/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What we use of MPICH's ABI, which Intel MPI shares, so as to build without its header. A test
 * compares the two.
 */
#ifndef MPI_MPICH_H
#define MPI_MPICH_H

#include "base/compiler.h"

typedef int mpich_comm;
typedef int mpich_group;
typedef int mpich_info;
typedef int mpich_op;
typedef int mpich_request;
typedef int mpich_type;
typedef int mpich_win;
typedef struct MPI_Status mpich_status;
typedef long mpich_aint;
typedef long long mpich_count;

/* Our name, MPICH's, and the value. */
#define MPICH_CONSTANTS(CONSTANT)                                 \
	CONSTANT(MPICH_NO_COMM, MPI_COMM_NULL, 0x04000000)        \
	CONSTANT(MPICH_SELF, MPI_COMM_SELF, 0x44000001)           \
	CONSTANT(MPICH_NO_INFO, MPI_INFO_NULL, 0x1c000000)        \
	CONSTANT(MPICH_BYTE, MPI_BYTE, 0x4c00010d)                \
	CONSTANT(MPICH_INT, MPI_INT, 0x4c000405)                  \
	CONSTANT(MPICH_MIN, MPI_MIN, 0x58000002)                  \
	CONSTANT(MPICH_REPLACE, MPI_REPLACE, 0x5800000d)          \
	CONSTANT(MPICH_NO_OP, MPI_NO_OP, 0x5800000e)              \
	CONSTANT(MPICH_NO_PROCESS, MPI_PROC_NULL, -1)             \
	CONSTANT(MPICH_UNDEFINED, MPI_UNDEFINED, -32766)          \
	CONSTANT(MPICH_BY_SHARED_MEMORY, MPI_COMM_TYPE_SHARED, 1) \
	CONSTANT(MPICH_NO_CHECK, MPI_MODE_NOCHECK, 1024)          \
	CONSTANT(MPICH_NO_STATUS, MPI_STATUS_IGNORE, 1)           \
	CONSTANT(MPICH_STRUCT, MPI_COMBINER_STRUCT, 12)           \
	CONSTANT(MPICH_FLAVOR, MPI_WIN_CREATE_FLAVOR, 0x66000007) \
	CONSTANT(MPICH_ALLOCATED, MPI_WIN_FLAVOR_ALLOCATE, 2)     \
	CONSTANT(MPICH_SHARED, MPI_WIN_FLAVOR_SHARED, 4)          \
	CONSTANT(MPICH_TRUNCATED, MPI_ERR_TRUNCATE, 14)           \
	CONSTANT(MPICH_NO_MEMORY, MPI_ERR_NO_MEM, 34)             \
	CONSTANT(MPICH_OUT_OF_RANGE, MPI_ERR_RMA_RANGE, 55)

/* Our name, MPICH's, and its parameters. Each gives 0 or a code. */
#define MPICH_FUNCTIONS(FUNCTION)                                                                  \
	FUNCTION(comm_rank, PMPI_Comm_rank, mpich_comm, int *)                                     \
	FUNCTION(comm_size, PMPI_Comm_size, mpich_comm, int *)                                     \
	FUNCTION(comm_split, PMPI_Comm_split, mpich_comm, int, int, mpich_comm *)                  \
	FUNCTION(comm_split_type, PMPI_Comm_split_type, mpich_comm, int, int, mpich_info,          \
		 mpich_comm *)                                                                     \
	FUNCTION(comm_free, PMPI_Comm_free, mpich_comm *)                                          \
	FUNCTION(comm_raise, PMPI_Comm_call_errhandler, mpich_comm, int)                           \
	FUNCTION(info_get, PMPI_Info_get_string, mpich_info, const char *, int *, char *, int *)   \
	FUNCTION(allgather, PMPI_Allgather, const void *, int, mpich_type, void *, int,            \
		 mpich_type, mpich_comm)                                                           \
	FUNCTION(allreduce, PMPI_Allreduce, const void *, void *, int, mpich_type, mpich_op,       \
		 mpich_comm)                                                                       \
	FUNCTION(alltoall, PMPI_Alltoall, const void *, int, mpich_type, void *, int, mpich_type,  \
		 mpich_comm)                                                                       \
	FUNCTION(alltoallv, PMPI_Alltoallv, const void *, const int *, const int *, mpich_type,    \
		 void *, const int *, const int *, mpich_type, mpich_comm)                         \
	FUNCTION(graph_create, PMPI_Dist_graph_create, mpich_comm, int, const int *, const int *,  \
		 const int *, const int *, mpich_info, int, mpich_comm *)                          \
	FUNCTION(graph_create_adjacent, PMPI_Dist_graph_create_adjacent, mpich_comm, int,          \
		 const int *, const int *, int, const int *, const int *, mpich_info, int,         \
		 mpich_comm *)                                                                     \
	FUNCTION(bcast, PMPI_Bcast, void *, int, mpich_type, int, mpich_comm)                      \
	FUNCTION(win_create, PMPI_Win_create_c, void *, mpich_aint, mpich_aint, mpich_info,        \
		 mpich_comm, mpich_win *)                                                          \
	FUNCTION(win_allocate, PMPI_Win_allocate_c, mpich_aint, mpich_aint, mpich_info,            \
		 mpich_comm, void *, mpich_win *)                                                  \
	FUNCTION(win_allocate_shared, PMPI_Win_allocate_shared_c, mpich_aint, mpich_aint,          \
		 mpich_info, mpich_comm, void *, mpich_win *)                                      \
	FUNCTION(win_create_dynamic, PMPI_Win_create_dynamic, mpich_info, mpich_comm, mpich_win *) \
	FUNCTION(win_post, PMPI_Win_post, mpich_group, int, mpich_win)                             \
	FUNCTION(win_start, PMPI_Win_start, mpich_group, int, mpich_win)                           \
	FUNCTION(win_group, PMPI_Win_get_group, mpich_win, mpich_group *)                          \
	FUNCTION(group_size, PMPI_Group_size, mpich_group, int *)                                  \
	FUNCTION(group_translate, PMPI_Group_translate_ranks, mpich_group, int, const int *,       \
		 mpich_group, int *)                                                               \
	FUNCTION(group_free, PMPI_Group_free, mpich_group *)                                       \
	FUNCTION(grequest_start, PMPI_Grequest_start, int (*)(void *, mpich_status *),             \
		 int (*)(void *), int (*)(void *, int), void *, mpich_request *)                   \
	FUNCTION(grequest_complete, PMPI_Grequest_complete, mpich_request)                         \
	FUNCTION(test, PMPI_Test, mpich_request *, int *, mpich_status *)                          \
	FUNCTION(win_query, PMPI_Win_shared_query_c, mpich_win, int, mpich_aint *, mpich_aint *,   \
		 void *)                                                                           \
	FUNCTION(win_get_attr, PMPI_Win_get_attr, mpich_win, int, void *, int *)                   \
	FUNCTION(flush, PMPI_Win_flush, int, mpich_win)                                            \
	FUNCTION(flush_local, PMPI_Win_flush_local, int, mpich_win)                                \
	FUNCTION(flush_all, PMPI_Win_flush_all, mpich_win)                                         \
	FUNCTION(flush_local_all, PMPI_Win_flush_local_all, mpich_win)                             \
	FUNCTION(win_free, PMPI_Win_free, mpich_win *)                                             \
	FUNCTION(win_raise, PMPI_Win_call_errhandler, mpich_win, int)                              \
	FUNCTION(type_size, PMPI_Type_size_c, mpich_type, mpich_count *)                           \
	FUNCTION(type_extent, PMPI_Type_get_extent_c, mpich_type, mpich_count *, mpich_count *)    \
	FUNCTION(type_true_extent, PMPI_Type_get_true_extent_c, mpich_type, mpich_count *,         \
		 mpich_count *)                                                                    \
	FUNCTION(type_envelope, PMPI_Type_get_envelope_c, mpich_type, mpich_count *,               \
		 mpich_count *, mpich_count *, mpich_count *, int *)                               \
	FUNCTION(type_contents, PMPI_Type_get_contents_c, mpich_type, mpich_count, mpich_count,    \
		 mpich_count, mpich_count, int *, mpich_aint *, mpich_count *, mpich_type *)       \
	FUNCTION(type_free, PMPI_Type_free, mpich_type *)                                          \
	FUNCTION(pack, PMPI_Pack_c, const void *, mpich_count, mpich_type, void *, mpich_count,    \
		 mpich_count *, mpich_comm)                                                        \
	FUNCTION(unpack, PMPI_Unpack_c, const void *, mpich_count, mpich_count *, void *,          \
		 mpich_count, mpich_type, mpich_comm)                                              \
	FUNCTION(reduce, PMPI_Reduce_local_c, const void *, void *, mpich_count, mpich_type,       \
		 mpich_op)                                                                         \
	FUNCTION(put, PMPI_Put_c, const void *, MPICH_ACCESS, mpich_win)                           \
	FUNCTION(rput, PMPI_Rput_c, const void *, MPICH_ACCESS, mpich_win, mpich_request *)        \
	FUNCTION(get, PMPI_Get_c, void *, MPICH_ACCESS, mpich_win)                                 \
	FUNCTION(rget, PMPI_Rget_c, void *, MPICH_ACCESS, mpich_win, mpich_request *)              \
	FUNCTION(accumulate, PMPI_Accumulate_c, const void *, MPICH_ACCESS, mpich_op, mpich_win)   \
	FUNCTION(raccumulate, PMPI_Raccumulate_c, const void *, MPICH_ACCESS, mpich_op, mpich_win, \
		 mpich_request *)                                                                  \
	FUNCTION(get_accumulate, PMPI_Get_accumulate_c, const void *, mpich_count, mpich_type,     \
		 void *, MPICH_ACCESS, mpich_op, mpich_win)                                        \
	FUNCTION(rget_accumulate, PMPI_Rget_accumulate_c, const void *, mpich_count, mpich_type,   \
		 void *, MPICH_ACCESS, mpich_op, mpich_win, mpich_request *)                       \
	FUNCTION(fetch_and_op, PMPI_Fetch_and_op, const void *, void *, mpich_type, int,           \
		 mpich_aint, mpich_op, mpich_win)                                                  \
	FUNCTION(compare_and_swap, PMPI_Compare_and_swap, const void *, const void *, void *,      \
		 mpich_type, int, mpich_aint, mpich_win)

/* After an access's own buffer: its count and type; the rank, place, count and type there. */
#define MPICH_ACCESS mpich_count, mpich_type, int, mpich_aint, mpich_count, mpich_type

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare the names. */
#define MPICH_ENUMERATOR(name, theirs, value) name = value,
#define MPICH_FIELD(name, theirs, ...) int (*name)(__VA_ARGS__);
/* NOLINTEND(bugprone-macro-parentheses) */

enum { MPICH_CONSTANTS(MPICH_ENUMERATOR) };

extern struct mpich {
	MPICH_FUNCTIONS(MPICH_FIELD)
} mpich;

/* The size of a predefined type without gaps, which its handle shows. Of any other it is 0. */
static inline size_t mpich_plain_size(mpich_type type)
{
	return type >> 24 == MPICH_BYTE >> 24 ? (size_t)type >> 8 & 0xff : 0;
}

/* Whether an info has this word under a key. */
bool mpich_info_says(mpich_info info, const char *key, const char *answer);

void mpich_mend_graphs(void);

#endif
