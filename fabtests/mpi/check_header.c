/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Compiles only if the preloaded library's declarations agree with this MPI's headers. With
 * -DINNER, those are Open MPI's own too.
 */
#ifdef INNER
#include <ompi_config.h>

#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/mtl/mtl.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/message/message.h>
#include <ompi/proc/proc.h>
#include <ompi/request/request_default.h>
#include <opal/memoryhooks/memory.h>
#include <opal/runtime/opal_progress.h>
#endif
#include <mpi.h>

#include "calls.h"

#define SAME_VALUE(name, theirs, value) static_assert((long)(theirs) == (value), #theirs);
#define SAME_TYPE(name, theirs, ...) \
	static_assert(__builtin_types_compatible_p(__typeof__(theirs), int(__VA_ARGS__)), #theirs);

#define ZEROS_1 0
#define ZEROS_2 0, 0
#define ZEROS_3 ZEROS_2, 0
#define ZEROS_4 ZEROS_3, 0
#define ZEROS_5 ZEROS_4, 0
#define ZEROS_6 ZEROS_5, 0
#define ZEROS_7 ZEROS_6, 0
#define ZEROS_8 ZEROS_7, 0
#define ZEROS_9 ZEROS_8, 0
#define ZEROS_10 ZEROS_9, 0
#define ZEROS_12 ZEROS_10, 0, 0
#define ZEROS_13 ZEROS_12, 0
#define SAME_ARITY(name, arity) \
	static_assert(sizeof(MPI_##name(ZEROS_##arity)) == sizeof(int), #name);
#define SAME_ARITIES(name, arity, counts) SAME_ARITY(name, arity) SAME_ARITY(name##_c, arity)

#ifdef OPEN_MPI
#include "ompi.h"

OMPI_CONSTANTS(SAME_VALUE)
OMPI_FUNCTIONS(SAME_TYPE)
static_assert(sizeof(struct ompi_status_fields) == sizeof(MPI_Status), "");
static_assert(offsetof(struct ompi_status_fields, error) == offsetof(MPI_Status, MPI_ERROR), "");
static_assert(offsetof(struct ompi_status_fields, bytes) == offsetof(MPI_Status, _ucount), "");
#if OMPI_MAJOR_VERSION >= 5
OMPI_5_FUNCTIONS(SAME_TYPE)
#endif

#ifdef INNER
#define SAME_PLACE(name)                                                            \
	static_assert(offsetof(mca_pml_base_module_t, pml_##name) ==                \
			      OMPI_PML_START(OMPI_MAJOR_VERSION) * sizeof(void *) + \
				      offsetof(struct ompi_pml, name),              \
		      #name);                                                       \
	static_assert(__builtin_types_compatible_p(__typeof__(mca_pml.pml_##name),  \
						   __typeof__(ompi.pml.name)),      \
		      #name)

OMPI_INNER_CONSTANTS(SAME_VALUE)
OMPI_INNER_FUNCTIONS(SAME_TYPE)
SAME_PLACE(isend);
SAME_PLACE(send);
SAME_PLACE(imrecv);
SAME_PLACE(mrecv);
static_assert(offsetof(struct ompi_component, close) ==
		      offsetof(mca_base_component_t, mca_close_component),
	      "");
static_assert(offsetof(ompi_message_t, count) + sizeof(size_t) == sizeof(ompi_message_t), "");
static_assert(offsetof(struct ompi_mtl, cancel) == offsetof(mca_mtl_base_module_t, mtl_cancel), "");
static_assert(offsetof(struct ompi_mtl, add_procs) ==
		      offsetof(mca_mtl_base_module_t, mtl_add_procs),
	      "");
#define MTL_PLACE \
	(offsetof(ompi_proc_t, proc_endpoints[OMPI_PROC_ENDPOINT_TAG_MTL]) - sizeof(opal_proc_t))
static_assert(MTL_PLACE == offsetof(struct ompi_proc_end, endpoints[OMPI_MAJOR_VERSION >= 5]), "");
static_assert(offsetof(struct ompi_ofi_request, type) == sizeof(mca_mtl_request_t), "");
static_assert(offsetof(struct ompi_class, size) == offsetof(opal_class_t, cls_sizeof), "");
#endif

#else
#include "mpich.h"

MPICH_CONSTANTS(SAME_VALUE)
MPICH_FUNCTIONS(SAME_TYPE)
MPI_CALLS(SAME_ARITY, SAME_ARITIES)
#endif
