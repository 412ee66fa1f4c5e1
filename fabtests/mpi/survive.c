/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A job of Open MPI 5 that goes on without its last rank. With an argument, it only revokes. */
#include "check.h"

#include <mpi-ext.h>
#include <signal.h>

int main(int argc, char **argv)
{
	start(MPI_THREAD_SINGLE);
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
	MPI_Comm survivors;

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Barrier(WORLD);
	if (argc > 1) {
		MPI_Comm_dup(WORLD, &survivors);
		MPIX_Comm_revoke(survivors);
		CHECK(MPI_Barrier(survivors) == MPIX_ERR_REVOKED);
		CHECK(MPI_Send(NULL, 0, MPI_INT, 0, 0, survivors) == MPIX_ERR_REVOKED);
		MPI_Comm_free(&survivors);
		return finish();
	}
	if (rank == ranks - 1)
		raise(SIGKILL);
	CHECK(MPI_Recv(NULL, 0, MPI_INT, ranks - 1, 0, WORLD, MPI_STATUS_IGNORE));
	MPIX_Comm_revoke(WORLD);
	CHECK(!MPIX_Comm_shrink(WORLD, &survivors));
	MPI_Comm_size(survivors, &ranks);
	CHECK(!MPI_Barrier(survivors));
	printf("%d ranks survive\n", ranks);
#endif
	return MPI_Finalize();
}
