/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What we use of Open MPI 4.1 and 5.0, so as to build without its headers. A test compares the two.
 */
#ifndef MPI_OMPI_H
#define MPI_OMPI_H

#include "base/compiler.h"

typedef struct ompi_communicator_t *ompi_comm;
typedef struct ompi_datatype_t *ompi_type;
typedef struct ompi_errhandler_t *ompi_handler;
typedef struct ompi_group_t *ompi_group;
typedef struct ompi_info_t *ompi_info;
typedef struct ompi_message_t *ompi_message;
typedef struct ompi_proc_t *ompi_proc;
typedef struct ompi_request_t *ompi_request;
typedef struct ompi_status_public_t ompi_status;
typedef struct ompi_win_t *ompi_win;

struct ompi_status_fields {
	int source;
	int tag;
	int error;
	int cancelled;
	size_t bytes;
};

#ifndef OPEN_MPI
struct ompi_status_public_t {
	struct ompi_status_fields fields;
};
#endif

/* Our name, Open MPI's, and the value. */
#define OMPI_CONSTANTS(CONSTANT)                                      \
	CONSTANT(OMPI_NAMED_TYPE, MPI_COMBINER_NAMED, 0)              \
	CONSTANT(OMPI_NO_PROCESS, MPI_PROC_NULL, -2)                  \
	CONSTANT(OMPI_FLAVOR, MPI_WIN_CREATE_FLAVOR, 10)              \
	CONSTANT(OMPI_DYNAMIC, MPI_WIN_FLAVOR_DYNAMIC, 3)             \
	CONSTANT(OMPI_UNSUPPORTED, MPI_ERR_UNSUPPORTED_OPERATION, 52) \
	CONSTANT(OMPI_NO_MEMORY, MPI_ERR_NO_MEM, 39)
#define OMPI_INNER_CONSTANTS(CONSTANT)                               \
	CONSTANT(OMPI_OUT_OF_RESOURCE, OMPI_ERR_OUT_OF_RESOURCE, -2) \
	CONSTANT(OMPI_SYNCHRONOUS, MCA_PML_BASE_SEND_SYNCHRONOUS, 0) \
	CONSTANT(OMPI_BUFFERED, MCA_PML_BASE_SEND_BUFFERED, 2)

/* Our name, Open MPI's, and its parameters. Each gives 0 or a code. */
#define OMPI_FUNCTIONS(FUNCTION)                                                                 \
	FUNCTION(type_size, PMPI_Type_size_x, ompi_type, long long *)                            \
	FUNCTION(type_extent, PMPI_Type_get_extent_x, ompi_type, long long *, long long *)       \
	FUNCTION(type_envelope, PMPI_Type_get_envelope, ompi_type, int *, int *, int *, int *)   \
	FUNCTION(type_contiguous, PMPI_Type_contiguous, int, ompi_type, ompi_type *)             \
	FUNCTION(type_struct, PMPI_Type_create_struct, int, const int *, const ptrdiff_t *,      \
		 const ompi_type *, ompi_type *)                                                 \
	FUNCTION(type_commit, PMPI_Type_commit, ompi_type *)                                     \
	FUNCTION(type_free, PMPI_Type_free, ompi_type *)                                         \
	FUNCTION(comm_size, PMPI_Comm_size, ompi_comm, int *)                                    \
	FUNCTION(comm_remote_size, PMPI_Comm_remote_size, ompi_comm, int *)                      \
	FUNCTION(comm_raise, PMPI_Comm_call_errhandler, ompi_comm, int)                          \
	FUNCTION(request_status, PMPI_Request_get_status, ompi_request, int *, ompi_status *)    \
	FUNCTION(isend, PMPI_Isend, const void *, int, ompi_type, int, int, ompi_comm,           \
		 ompi_request *)                                                                 \
	FUNCTION(irecv, PMPI_Irecv, void *, int, ompi_type, int, int, ompi_comm, ompi_request *) \
	FUNCTION(waitall, PMPI_Waitall, int, ompi_request *, ompi_status *)                      \
	FUNCTION(bsend, PMPI_Bsend, const void *, int, ompi_type, int, int, ompi_comm)           \
	FUNCTION(bsend_init, PMPI_Bsend_init, const void *, int, ompi_type, int, int, ompi_comm, \
		 ompi_request *)                                                                 \
	FUNCTION(start, PMPI_Start, ompi_request *)                                              \
	FUNCTION(startall, PMPI_Startall, int, ompi_request *)                                   \
	FUNCTION(request_free, PMPI_Request_free, ompi_request *)                                \
	FUNCTION(grequest_start, PMPI_Grequest_start, int (*)(void *, ompi_status *),            \
		 int (*)(void *), int (*)(void *, int), void *, ompi_request *)                  \
	FUNCTION(grequest_complete, PMPI_Grequest_complete, ompi_request)                        \
	FUNCTION(win_create_dynamic, PMPI_Win_create_dynamic, ompi_info, ompi_comm, ompi_win *)  \
	FUNCTION(win_attach, PMPI_Win_attach, ompi_win, void *, ptrdiff_t)                       \
	FUNCTION(win_detach, PMPI_Win_detach, ompi_win, const void *)                            \
	FUNCTION(win_get_attr, PMPI_Win_get_attr, ompi_win, int, void *, int *)

typedef void ompi_release_hook(void *start, size_t size, void *context, bool is_from_allocator);

/* Those that mpi.h does not have. */
#define OMPI_INNER_FUNCTIONS(FUNCTION)                                                            \
	FUNCTION(find_setting, mca_base_var_find_by_name, const char *, int *)                    \
	FUNCTION(get_setting, mca_base_var_get_value, int, const void *, unsigned int *,          \
		 const char **)                                                                   \
	FUNCTION(wait, ompi_request_default_wait, ompi_request *, ompi_status *)                  \
	FUNCTION(test, ompi_request_default_test, ompi_request *, int *, ompi_status *)           \
	FUNCTION(copy, ompi_datatype_sndrcv, const void *, int32_t,                               \
		 const struct ompi_datatype_t *, void *, int32_t, const struct ompi_datatype_t *) \
	FUNCTION(add_release_hook, opal_mem_hooks_register_release, ompi_release_hook *, void *)  \
	FUNCTION(remove_release_hook, opal_mem_hooks_unregister_release, ompi_release_hook *)     \
	FUNCTION(add_progress, opal_progress_register, int (*)(void))

/* These came with 5.0. */
#define OMPI_5_FUNCTIONS(FUNCTION)                                                                 \
	FUNCTION(comm_from_group, PMPI_Comm_create_from_group, ompi_group, const char *,           \
		 ompi_info, ompi_handler, ompi_comm *)                                             \
	FUNCTION(comm_from_groups, PMPI_Intercomm_create_from_groups, ompi_group, int, ompi_group, \
		 int, const char *, ompi_info, ompi_handler, ompi_comm *)

/*
 * Every message, of the program or of a collective, goes through the table `mca_pml`. This part of
 * it follows 6 pointers in 4.1, and 7 in 5.0.
 */
struct ompi_pml {
	void *irecv_init, *irecv, *recv, *isend_init;
	int (*isend)(const void *buf, size_t count, ompi_type type, int to, int tag,
		     unsigned int mode, ompi_comm comm, ompi_request *request);
	int (*send)(const void *buf, size_t count, ompi_type type, int to, int tag,
		    unsigned int mode, ompi_comm comm);
	void *iprobe, *probe, *start, *improbe, *mprobe;
	int (*imrecv)(void *buf, size_t count, ompi_type type, ompi_message *message,
		      ompi_request *request);
	int (*mrecv)(void *buf, size_t count, ompi_type type, ompi_message *message,
		     ompi_status *status);
};
#define OMPI_PML_START(major) ((major) == 4 ? 6 : 7)
#define OMPI_5_PML_REVOKE 6

/* The last word of a communicator, in a 5.0 that can revoke one. */
struct ompi_comm_end {
	alignas(void *) bool takes_any_source;
	bool is_revoked;
	bool are_collectives_revoked;
};

/* How an MTL starts, and each request of the MTL ofi. */
struct ompi_ofi_request {
	void *request_and_callback[2];
	enum { OMPI_OFI_SEND, OMPI_OFI_RECEIVE } type;
};

struct ompi_mtl {
	void *limits[3];
	int (*add_procs)(struct ompi_mtl *mtl, size_t count, ompi_proc *procs);
	void *methods[8];
	int (*cancel)(struct ompi_mtl *mtl, struct ompi_ofi_request *request, int flag);
};

/* What a process has after its opal_proc_t in 5.0. The BML's endpoint comes first, if one was
 * built. */
struct ompi_proc_end {
	bool is_active;
	const void *endpoints[2];
};

struct ompi_class {
	void *name_and_methods[7];
	size_t size;
};

/* How each component starts. */
struct ompi_component {
	char names_and_versions[160];
	int (*open)(void);
	int (*close)(void);
};

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare the names. */
#define OMPI_ENUMERATOR(name, theirs, value) name = value,
#define OMPI_FIELD(name, theirs, ...) int (*name)(__VA_ARGS__);
/* NOLINTEND(bugprone-macro-parentheses) */

enum { OMPI_CONSTANTS(OMPI_ENUMERATOR) OMPI_INNER_CONSTANTS(OMPI_ENUMERATOR) };

extern struct ompi {
	OMPI_FUNCTIONS(OMPI_FIELD)
	OMPI_INNER_FUNCTIONS(OMPI_FIELD)
	OMPI_5_FUNCTIONS(OMPI_FIELD)
	ompi_type byte;
	ompi_type packed;
	/* That of the PML cm, as it was. */
	struct ompi_pml pml;
} ompi;

/* Has matched receives fill types with gaps. */
void ompi_mend_matched_receives(struct ompi_pml *pml);

/* For the BTL ofi. Dynamic windows need that of shared memory beside it. */
void ompi_mend_dynamic_windows(void);
void ompi_mend_btl(void);

/* Lets persistent buffered sends be started again. */
void ompi_mend_buffered_sends(void);

/* Before and after the start of a job over lnx. */
void ompi_set_up_lnx(void);
void ompi_mend_lnx(struct ompi_mtl *mtl);

#endif
