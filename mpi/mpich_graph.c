/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * MPICH sends each edge of a graph to its two ends. Over libfabric it then probes one message and
 * receives another, if a rank has also sent to itself. So the edges travel by collectives here.
 */
#include "calls.h"
#include "mpich.h"

#include <stdlib.h>

enum end { SOURCE, DESTINATION };

struct edges {
	int source_count;
	const int *sources;
	const int *degrees;
	const int *destinations;
	/* NULL if they have none. */
	const int *weights;
};

struct neighbors {
	int count;
	/* The weights follow them, in the same allocation. */
	int *ranks;
};

/* -1 if MPICH has to say what is wrong with them. */
static long count_edges(const struct edges *edges, int ranks)
{
	long count = 0;

	if (edges->source_count < 0 || (edges->source_count && !(edges->sources && edges->degrees)))
		return -1;
	for (int i = 0; i < edges->source_count; i++) {
		if (edges->sources[i] < 0 || edges->sources[i] >= ranks || edges->degrees[i] < 0)
			return -1;
		count += edges->degrees[i];
	}
	for (long i = 0; i < count; i++)
		if (!edges->destinations || edges->destinations[i] < 0 ||
		    edges->destinations[i] >= ranks)
			return -1;
	return count;
}

static int add_up(const int *counts, int *places, int ranks)
{
	int sum = 0;

	for (int rank = 0; rank < ranks; sum += counts[rank++])
		places[rank] = sum;
	return sum;
}

/* Sends each edge to its rank at that end. */
static int exchange(const struct edges *edges, size_t count, enum end end, mpich_comm comm,
		    int ranks, struct neighbors *mine)
{
	int *counts = calloc(4 * (size_t)ranks + 2 * count, sizeof(int));

	if (!counts)
		return MPICH_NO_MEMORY;

	int *places = counts + ranks;
	int *counts_in = places + ranks;
	int *places_in = counts_in + ranks;
	int *others = places_in + ranks;
	int err;

	for (int i = 0, edge = 0; i < edges->source_count; i++)
		for (int left = edges->degrees[i]; left; left--, edge++)
			counts[end == SOURCE ? edges->sources[i] : edges->destinations[edge]]++;
	add_up(counts, places, ranks);
	for (int i = 0, edge = 0; i < edges->source_count; i++)
		for (int left = edges->degrees[i]; left; left--, edge++) {
			const int ends[] = { edges->sources[i], edges->destinations[edge] };
			const size_t place = (size_t)places[ends[end]]++;

			others[place] = ends[!end];
			others[count + place] = edges->weights ? edges->weights[edge] : 0;
		}
	add_up(counts, places, ranks);
	err = mpich.alltoall(counts, 1, MPICH_INT, counts_in, 1, MPICH_INT, comm);
	mine->count = add_up(counts_in, places_in, ranks);
	mine->ranks = calloc(2 * (size_t)mine->count + 1, sizeof(int));
	err = err || mine->ranks ? err : MPICH_NO_MEMORY;
	for (size_t half = 0; !err && half < 2; half++)
		err = mpich.alltoallv(others + half * count, counts, places, MPICH_INT,
				      mine->ranks + half * (size_t)mine->count, counts_in,
				      places_in, MPICH_INT, comm);
	free(counts);
	return err;
}

static int graph_create(mpich_comm comm, int source_count, const int *sources, const int *degrees,
			const int *destinations, const int *weights, mpich_info info, int reorder,
			mpich_comm *graph)
{
	const int *const *unweighted = mpi_variable("MPI_UNWEIGHTED");
	const bool has_weights = weights != *unweighted;
	const struct edges edges = { source_count, sources, degrees, destinations,
				     has_weights ? weights : NULL };
	struct neighbors in = { 0 };
	struct neighbors out = { 0 };
	int ranks;
	int err = mpich.comm_size(comm, &ranks);

	if (err)
		return err;

	const long count = count_edges(&edges, ranks);

	if (count < 0)
		return mpich.graph_create(comm, source_count, sources, degrees, destinations,
					  weights, info, reorder, graph);
	if (!(err = exchange(&edges, (size_t)count, DESTINATION, comm, ranks, &in)) &&
	    !(err = exchange(&edges, (size_t)count, SOURCE, comm, ranks, &out)))
		err = mpich.graph_create_adjacent(
			comm, in.count, in.ranks, has_weights ? in.ranks + in.count : weights,
			out.count, out.ranks, has_weights ? out.ranks + out.count : weights, info,
			reorder, graph);
	if (err == MPICH_NO_MEMORY)
		mpich.comm_raise(comm, err);
	free(in.ranks);
	free(out.ranks);
	return err;
}

void mpich_mend_graphs(void)
{
	call_mend(CALL_Dist_graph_create, graph_create);
}
