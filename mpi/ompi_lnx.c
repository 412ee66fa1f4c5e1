/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Open MPI over lnx: its set-up, and errors for the calls that would wait for ever on what lnx
 * lacks. */
#include "ompi.h"

#include "calls.h"
#include "job.h"

#include <stdio.h>

void ompi_set_up_lnx(void)
{
	job_default("OMPI_MCA_pml", "cm");
	job_default("OMPI_MCA_mtl", "ofi");
	job_default("OMPI_MCA_mtl_ofi_provider_include", "lnx");
	job_default("OMPI_MCA_mtl_ofi_av", "table");
	job_default("OMPI_MCA_osc", "^ucx");
	job_default("OMPI_MCA_btl", "^ofi");
}

static int refuse(const char *what)
{
	fprintf(stderr,
		"libfabric-shm: libfabric's lnx cannot %s: run this job without --network\n", what);
	return OMPI_UNSUPPORTED;
}

static int cancel(struct ompi_mtl *mtl, struct ompi_ofi_request *request, int flag)
{
	int is_complete = request->type != OMPI_OFI_RECEIVE;

	if (!is_complete)
		ompi.request_status(request->request_and_callback[0], &is_complete, NULL);
	return is_complete ? 0 : refuse("cancel a receive");
}

/* Their ranks would find each other by messages without a tag. */
static int comm_from_groups(void)
{
	const int err = refuse("carry a communicator that is made from groups");

	ompi.comm_raise(mpi_variable("ompi_mpi_comm_world"), err);
	return err;
}

void ompi_mend_lnx(struct ompi_mtl *mtl)
{
	mtl->cancel = cancel;
	call_mend(CALL_Comm_create_from_group, comm_from_groups);
	call_mend(CALL_Intercomm_create_from_groups, comm_from_groups);
}
