/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An MPI job that any transport can carry. With an argument, it first spawns two more ranks. */
#include "check.h"

int main(int argc, char **argv)
{
	MPI_Comm other;
	int sum;

	start(MPI_THREAD_SINGLE);
	MPI_Comm_get_parent(&other);
	if (argc > 1)
		MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &other,
			       MPI_ERRCODES_IGNORE);
	if (other != MPI_COMM_NULL) {
		MPI_Barrier(other);
		MPI_Comm_disconnect(&other);
	}
	MPI_Allreduce(&(int){ 1 }, &sum, 1, MPI_INT, MPI_SUM, WORLD);
	CHECK(sum == ranks);
	return finish();
}
