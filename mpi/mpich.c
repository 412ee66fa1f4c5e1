/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* MPICH and Intel MPI: their set-up for libfabric, and the node that MPICH then forgets. */
#include "mpich.h"

#include "calls.h"
#include "job.h"
#include "window.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

struct mpich mpich;
static bool has_ofi;

#define BIND(name, theirs, ...) &&(mpich.name = mpi_function(#theirs))

/* The library of the standard ABI has other handles, and releases before MPI 4 lack calls. */
static bool has_abi(const char *file)
{
	return !strstr(file, "abi") MPICH_FUNCTIONS(BIND);
}

static bool is_mpich(const char *file, const char *version)
{
	const char *device = strstr(version, "ch4:");

	has_ofi = device && memmem(device, strcspn(device, "\n"), "ofi", strlen("ofi"));
	return !strncmp(version, "MPICH Version:", strlen("MPICH Version:")) && has_abi(file);
}

static bool is_intel(const char *file, const char *version)
{
	return !strncmp(version, "Intel(R) MPI", strlen("Intel(R) MPI")) && has_abi(file);
}

static const char *mpich_objection(void)
{
	if (!has_ofi || !mpi_function("fi_version"))
		return "this MPICH is not built on a shared libfabric";
	if (text_variable_says("MPIR_CVAR_NOLOCAL", false))
		return "MPIR_CVAR_NOLOCAL says so: unset it";
	return job_has_other("MPIR_CVAR_CH4_NETMOD", "ofi") ?
		       "MPIR_CVAR_CH4_NETMOD is not ofi: unset it" :
		       NULL;
}

static const char *intel_objection(void)
{
	if (job_has_other("I_MPI_OFI_PROVIDER", "shm"))
		return "I_MPI_OFI_PROVIDER is not shm: unset it";
	return job_has_other("I_MPI_FABRICS", "ofi") ? "I_MPI_FABRICS is not ofi: unset it" : NULL;
}

/* It takes libfabric only for other nodes, so each rank has to pass for one. */
static void set_up_mpich(void)
{
	job_default("MPIR_CVAR_CH4_NETMOD", "ofi");
	job_default("MPIR_CVAR_NOLOCAL", "1");
}

/* It spins long between polls of libfabric unless told. */
static void set_up_intel(void)
{
	job_default("I_MPI_FABRICS", "ofi");
	job_default("I_MPI_SHM_SPIN_RATIO", "1");
	job_default("I_MPI_SPIN_COUNT", "1");
}

/* A rank that gives no type cannot know the others', so the first split is the same for all. */
static int split_type(mpich_comm comm, int type, int key, mpich_info info, mpich_comm *result)
{
	mpich_comm node;
	int err;

	if (!result)
		return mpich.comm_split_type(comm, type, key, info, result);
	err = mpich.comm_split(comm, type == MPICH_UNDEFINED ? MPICH_UNDEFINED : 0, key, result);
	if (err || *result == MPICH_NO_COMM || type == MPICH_BY_SHARED_MEMORY ||
	    mpich_info_says(info, "mpi_hw_resource_type", "mpi_shared_memory"))
		return err;
	node = *result;
	err = mpich.comm_split_type(node, type, key, info, result);
	mpich.comm_free(&node);
	return err;
}

static bool mend_intel(void)
{
	windows_mend();
	epochs_mend();
	accesses_mend();
	return true;
}

static bool mend_mpich(void)
{
	call_mend(CALL_Comm_split_type, split_type);
	mpich_mend_graphs();
	return mend_intel();
}

const struct mpi_kind mpi_mpich = { is_mpich, mpich_objection, set_up_mpich, mend_mpich };
const struct mpi_kind mpi_intel = { is_intel, intel_objection, set_up_intel, mend_intel };
