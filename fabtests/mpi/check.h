/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the MPI jobs in C share. */
#ifndef MPI_CHECK_H
#define MPI_CHECK_H

#include <mpi.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition)                                                                       \
	((condition) ? 0 :                                                                     \
		       (fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #condition), \
			MPI_Abort(WORLD, 1)))

static int rank;
static int ranks;

static inline void start(int threads)
{
	MPI_Init_thread(NULL, NULL, threads, &(int){ 0 });
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
}

static inline int finish(void)
{
	MPI_Barrier(WORLD);
	if (!rank)
		printf("%d ranks agree\n", ranks);
	return MPI_Finalize();
}

#endif
