/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An MPI job whose ranks share a window, as those of one node can. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	MPI_Comm node;
	MPI_Win window;
	MPI_Aint size;
	int *memory;
	int ranks;
	int unit;

	MPI_Init(&argc, &argv);
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &ranks);
	MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
	*memory = ranks;
	MPI_Win_fence(0, window);
	MPI_Win_shared_query(window, 0, &size, &unit, &memory);
	printf("%d ranks share\n", *memory);
	MPI_Win_free(&window);
	return MPI_Finalize();
}
