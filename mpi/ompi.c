/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Open MPI: its set-up for the PML cm over libfabric, and the mends for sends and communicators. */
#include "ompi.h"

#include "calls.h"
#include "job.h"

#include "base/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The plugin injects up to this size, which waits for no receive. */
#define LARGEST_UNMATCHED (4 * KIB)

struct ompi ompi;
static int major;
static bool has_our_btls;
static bool is_over_lnx;
static int (*cancel_any)(struct ompi_mtl *, struct ompi_ofi_request *, int);

static bool is(const char *file, const char *version)
{
	major = 0;
	if (!strncmp(version, "Open MPI v4.1.", strlen("Open MPI v4.1.")))
		major = 4;
	else if (!strncmp(version, "Open MPI v5.0.", strlen("Open MPI v5.0.")))
		major = 5;
	return major;
}

/* From the user's own file. A site's is not asked, since Debian's rules out libfabric for all. */
static struct text read_setting(const char *name)
{
	struct text value = { "" };
	char text[PATH_MAX];
	char key[16];
	char found[sizeof(value.chars)];

	snprintf(text, sizeof(text), "%s/.openmpi/mca-params.conf", text_variable("HOME"));
	FILE *file = fopen(text, "re");

	while (file && fgets(text, sizeof(text), file))
		if (sscanf(text, " %15[a-z_] = %1023[^#\n]", key, found) == 2 && !strcmp(key, name))
			memcpy(value.chars, found, sizeof(found));
	if (file)
		fclose(file);
	return value;
}

/* A list names the components to take, or after a ^ those to leave. */
static bool rules_out(const char *variable, const char *component)
{
	const struct text in_file = read_setting(variable + strlen("OMPI_MCA_"));
	const char *list = *text_variable(variable) ? text_variable(variable) : in_file.chars;

	return *list && !strstr(list, component) != !!strchr(list, '^');
}

static const char *objection(void)
{
	if (text_variable_says("OMPI_MCA_mpi_ft_enable", true))
		return "only that tolerates faults";
	if (rules_out("OMPI_MCA_pml", "cm"))
		return "OMPI_MCA_pml or your mca-params.conf rules out cm: unset it";
	return rules_out("OMPI_MCA_mtl", "ofi") ?
		       "OMPI_MCA_mtl or your mca-params.conf rules out ofi: unset it" :
		       NULL;
}

static const char *const provider_lists[][2] = {
	{ "OMPI_MCA_mtl_ofi_provider_include", "OMPI_MCA_mtl_ofi_provider_exclude" },
	{ "OMPI_MCA_opal_common_ofi_provider_include",
	  "OMPI_MCA_opal_common_ofi_provider_exclude" },
};

/* Open MPI refuses a list to take beside one to leave. False if the user's lists rule it out. */
static bool take_provider(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(provider_lists); i++)
		if (rules_out(provider_lists[i][0], name) ||
		    strstr(text_variable(provider_lists[i][1]), name))
			return false;
	for (size_t i = 0; i < ARRAY_SIZE(provider_lists); i++) {
		job_replace(provider_lists[i][0], i ? NULL : name);
		job_replace(provider_lists[i][1], NULL);
	}
	return true;
}

/* With lists of what to leave, a build without libfabric takes ob1, and does not fail. */
static void set_up(void)
{
	job_default("OMPI_MCA_pml", "^ucx,yalla");
	job_default("OMPI_MCA_mtl", "^psm,psm2,portals4");
	if (!take_provider("shm"))
		job_default("OMPI_MCA_mtl_ofi_provider_include", "shm");
	job_default("OMPI_MCA_osc", "^ucx");
	has_our_btls = !getenv("OMPI_MCA_btl");
	job_default("OMPI_MCA_btl", "^tcp,uct,usnic,ugni,portals4,openib");
	job_default("OMPI_MCA_btl_ofi_provider_include", "shm");
	job_default("OMPI_MCA_osc_rdma_btls", "ofi");
	/* Allocated windows then go to the shared memory, whose priority is 100. */
	if (major == 4 && !getenv("OMPI_MCA_osc_sm_priority"))
		job_default("OMPI_MCA_osc_rdma_priority", "99");
}

static const char *set_up_link(void)
{
	if (major != 5)
		return JOB_CANNOT_LINK;
	if (!take_provider("lnx"))
		return "your list of Open MPI's OFI providers rules out lnx: unset it";
	ompi_set_up_lnx();
	is_over_lnx = true;
	return NULL;
}

/*
 * cm's blocking send polls only libfabric, so collectives and locks on our windows would wait for
 * it. Where it waits for a receive, which may wait for those, it has to poll all as a wait does.
 */
static int send(const void *buf, size_t count, ompi_type type, int to, int tag, unsigned int mode,
		ompi_comm comm)
{
	ompi_request request;
	long long size = 0;
	int err;

	ompi.type_size(type, &size);
	if (mode == OMPI_BUFFERED ||
	    (mode != OMPI_SYNCHRONOUS && count * (size_t)size <= LARGEST_UNMATCHED))
		return ompi.pml.send(buf, count, type, to, tag, mode, comm);
	err = ompi.pml.isend(buf, count, type, to, tag, mode, comm, &request);
	return err ? err : ompi.wait(&request, NULL);
}

/*
 * On a communicator that is made from groups, the first send to a rank blocks until that rank has
 * used it too. So all do that at once, while they are in a collective call anyway.
 */
static int introduce(ompi_comm comm, int (*count_ranks)(ompi_comm, int *))
{
	ompi_request *requests;
	int ranks = 0;
	int err;

	if (comm == mpi_variable("ompi_mpi_comm_null"))
		return 0;
	err = count_ranks(comm, &ranks);
	requests = calloc(2 * (size_t)ranks, sizeof(ompi_request));
	if (!requests)
		return OMPI_NO_MEMORY;
	for (int rank = 0; !err && rank < ranks; rank++)
		err = ompi.irecv(NULL, 0, ompi.byte, rank, 0, comm, &requests[rank]);
	for (int rank = 0; !err && rank < ranks; rank++)
		err = ompi.isend(NULL, 0, ompi.byte, rank, 0, comm, &requests[ranks + rank]);
	if (!err)
		err = ompi.waitall(2 * ranks, requests, NULL);
	free(requests);
	return err;
}

static int comm_from_group(ompi_group group, const char *tag, ompi_info info, ompi_handler handler,
			   ompi_comm *comm)
{
	const int err = ompi.comm_from_group(group, tag, info, handler, comm);

	return err ? err : introduce(*comm, ompi.comm_size);
}

static int comm_from_groups(ompi_group local, int local_leader, ompi_group remote,
			    int remote_leader, const char *tag, ompi_info info,
			    ompi_handler handler, ompi_comm *comm)
{
	const int err = ompi.comm_from_groups(local, local_leader, remote, remote_leader, tag, info,
					      handler, comm);

	return err ? err : introduce(*comm, ompi.comm_remote_size);
}

/* In a job that does not tolerate faults, to revoke is only to mark. Open MPI leaves that to the
 * PML. */
static int revoke_comm(ompi_comm comm, bool only_collectives)
{
	const struct ompi_class *class = mpi_variable("ompi_communicator_t_class");
	struct ompi_comm_end *end = (struct ompi_comm_end *)((char *)comm + class->size) - 1;

	end->are_collectives_revoked = true;
	end->is_revoked |= !only_collectives;
	return 0;
}

/* No send can be cancelled, but 4.1 first looks at a communicator that only receives have. */
static int cancel(struct ompi_mtl *mtl, struct ompi_ofi_request *request, int flag)
{
	return request->type == OMPI_OFI_RECEIVE ? cancel_any(mtl, request, flag) : 0;
}

#define BIND(name, theirs, ...) &&(ompi.name = mpi_function(#theirs))

static bool mend(void)
{
	struct ompi_mtl *const *mtl = mpi_variable("ompi_mtl");
	void **table = mpi_variable("mca_pml");

	ompi.byte = mpi_variable("ompi_mpi_byte");
	ompi.packed = mpi_variable("ompi_mpi_packed");
	if (!(mtl && *mtl && table OMPI_FUNCTIONS(BIND) OMPI_INNER_FUNCTIONS(BIND)))
		return false;

	struct ompi_pml *pml = (struct ompi_pml *)(table + OMPI_PML_START(major));

	ompi_mend_btl();
	if (has_our_btls)
		ompi_mend_dynamic_windows();
	if (pml->send == send)
		return true;
	ompi.pml = *pml;
	pml->send = send;
	ompi_mend_matched_receives(pml);
	ompi_mend_buffered_sends();
	if (major == 4) {
		cancel_any = (*mtl)->cancel;
		(*mtl)->cancel = cancel;
	}
	if (major == 5 OMPI_5_FUNCTIONS(BIND)) {
		table[OMPI_5_PML_REVOKE] = revoke_comm;
		call_mend(CALL_Comm_create_from_group, comm_from_group);
		call_mend(CALL_Intercomm_create_from_groups, comm_from_groups);
	}
	if (is_over_lnx)
		ompi_mend_lnx(*mtl);
	return true;
}

const struct mpi_kind mpi_open_mpi = { is, objection, set_up, mend, set_up_link };
