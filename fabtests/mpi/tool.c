/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A profiling tool, which says that it has seen a shared window. */
#include <mpi.h>
#include <stdio.h>

int MPI_Win_allocate_shared(MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
			    void *baseptr, MPI_Win *win)
{
	puts("the tool sees a window");
	return PMPI_Win_allocate_shared(size, disp_unit, info, comm, baseptr, win);
}
