/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Open MPI over lnx: its set-up, and mends or errors for calls that would wait for ever. */
#include "ompi.h"

#include "calls.h"
#include "job.h"

#include <stdio.h>

static int (*add_any_procs)(struct ompi_mtl *, size_t, ompi_proc *);

void ompi_set_up_lnx(void)
{
	job_default("OMPI_MCA_pml", "cm");
	job_default("OMPI_MCA_mtl", "ofi");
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
static int refuse_groups(ompi_handler handler)
{
	const int err = refuse("carry a communicator that is made from groups");

	if (handler != mpi_variable("ompi_mpi_errors_return"))
		ompi.comm_raise(mpi_variable("ompi_mpi_comm_world"), err);
	return err;
}

static int comm_from_group(word group, word tag, word info, ompi_handler handler)
{
	return refuse_groups(handler);
}

static int comm_from_groups(word local, word local_leader, word remote, word remote_leader,
			    word tag, word info, ompi_handler handler)
{
	return refuse_groups(handler);
}

static const void *after(const char *class_name, const void *object)
{
	return (const char *)object + ((const struct ompi_class *)mpi_variable(class_name))->size;
}

/* The MTL's endpoint is an item of a list that goes on with the MTL's address. */
static bool is_added(const struct ompi_mtl *mtl, ompi_proc proc)
{
	const struct ompi_proc_end *end = after("opal_proc_t_class", proc);

	for (size_t i = 0; i < ARRAY_SIZE(end->endpoints); i++)
		if (end->endpoints[i] &&
		    *(const void *const *)after("opal_list_item_t_class", end->endpoints[i]) == mtl)
			return true;
	return false;
}

/* An intercommunicator adds known peers again. lnx would give each a second address, and receives
 * that are directed at that one match nothing. */
static int add_procs(struct ompi_mtl *mtl, size_t count, ompi_proc *procs)
{
	int err = 0;

	for (size_t i = 0; !err && i < count; i++)
		if (!is_added(mtl, procs[i]))
			err = add_any_procs(mtl, 1, &procs[i]);
	return err;
}

void ompi_mend_lnx(struct ompi_mtl *mtl)
{
	add_any_procs = mtl->add_procs;
	mtl->add_procs = add_procs;
	mtl->cancel = cancel;
	call_mend(CALL_Comm_create_from_group, comm_from_group);
	call_mend(CALL_Intercomm_create_from_groups, comm_from_groups);
}
