/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An MPI job with the windows that an MPI's own libfabric layer gets wrong. With an argument, the
 * last rank kills itself while a window is open.
 */
#include "check.h"

#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SLOTS 64
#define ROUNDS 500

static int next;
static int previous;

static void check_flavor(MPI_Win window, int expected)
{
	const int *flavor;
	int found;

	MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
	CHECK(found && *flavor == expected);
}

/* Its slots are 0, and all ranks have an epoch open. */
static long *open_window(bool is_shared, MPI_Win *window)
{
	long *slots;

	(is_shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(
		SLOTS * sizeof(long), sizeof(long), MPI_INFO_NULL, WORLD, &slots, window);
	check_flavor(*window, is_shared ? MPI_WIN_FLAVOR_SHARED : MPI_WIN_FLAVOR_ALLOCATE);
	memset(slots, 0, SLOTS * sizeof(long));
	MPI_Barrier(WORLD);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, *window);
	return slots;
}

static void settle(MPI_Win window)
{
	MPI_Win_flush_all(window);
	MPI_Barrier(WORLD);
	MPI_Win_sync(window);
}

static void close_window(MPI_Win *window)
{
	MPI_Win_unlock_all(*window);
	MPI_Win_free(window);
}

static void all_ranks_share_a_node(void)
{
	MPI_Comm node;
	int size;

	MPI_Comm_split_type(WORLD, rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED, 0, MPI_INFO_NULL,
			    &node);
	CHECK((node == MPI_COMM_NULL) == !rank);
	if (rank) {
		MPI_Comm_size(node, &size);
		CHECK(size == ranks - 1);
		MPI_Comm_free(&node);
	}
}

static void a_shared_window_is_one_array(void)
{
	MPI_Win window;
	const long *own = open_window(true, &window);
	const long value = rank + 1;
	MPI_Aint size;
	long *first;
	int unit;

	MPI_Win_shared_query(window, MPI_PROC_NULL, &size, &unit, &first);
	CHECK(size == SLOTS * sizeof(long) && unit == sizeof(long));
	CHECK(own == first + (long)rank * SLOTS);
	MPI_Put(&value, 1, MPI_LONG, next, 1, 1, MPI_LONG, window);
	first[(long)next * SLOTS] = value;
	settle(window);
	CHECK(own[0] == previous + 1 && own[1] == previous + 1);
	close_window(&window);
}

static void an_accumulate_reaches_a_rank_that_only_watches(bool is_shared)
{
	MPI_Win window;
	const volatile long *flag = open_window(is_shared, &window);

	if (!rank) {
		MPI_Accumulate(&(long){ 1 }, 1, MPI_LONG, 1, 0, 1, MPI_LONG, MPI_SUM, window);
		MPI_Win_flush(1, window);
	}
	while (rank == 1 && !*flag)
		continue;
	close_window(&window);
}

/* Each form adds 1 to the first slot, and some also to the third. */
static void accumulates_of_all_forms_are_atomic(MPI_Datatype two_apart)
{
	static const long ones[] = { 1, 1 };
	MPI_Win window;
	const long *slots = open_window(false, &window);
	MPI_Request request;
	long old[2];

	for (int i = 0; i < ROUNDS; i++) {
		MPI_Fetch_and_op(ones, old, MPI_LONG, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		MPI_Accumulate(ones, 2, MPI_LONG, 0, 0, 1, two_apart, MPI_SUM, window);
		MPI_Rget_accumulate(ones, 2, MPI_LONG, old, 2, MPI_LONG, 0, 0, 1, two_apart,
				    MPI_SUM, window, &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		CHECK(old[0] >= 3 * i + 2 && old[1] >= 2 * i + 1);
	}
	for (long seen = 0, swaps = 0; swaps < ROUNDS; seen = *old) {
		MPI_Compare_and_swap(&(long){ seen + 1 }, &seen, old, MPI_LONG, 0, 1, window);
		MPI_Win_flush(0, window);
		swaps += *old == seen;
	}
	settle(window);
	for (int i = 0; !rank && i < 3; i++)
		CHECK(slots[i] == (long)ranks * ROUNDS * "\3\1\2"[i]);
	close_window(&window);
}

static void accesses_follow_their_types(MPI_Datatype two_apart)
{
	struct pair {
		double value;
		int index;
	} pairs[] = { { rank + 1, rank }, { ranks - rank, rank } };
	long values[] = { rank + 1, -1, rank + 2 };
	MPI_Win window;
	const long *slots = open_window(false, &window);
	const struct pair *best = (const struct pair *)(slots + 8);

	MPI_Put(values, 1, two_apart, next, 0, 2, MPI_LONG, window);
#if MPI_VERSION >= 4
	MPI_Put_c(values, 1, two_apart, next, 2, 1, two_apart, window);
#else
	MPI_Put(values, 1, two_apart, next, 2, 1, two_apart, window);
#endif
	MPI_Accumulate(pairs, 2, MPI_DOUBLE_INT, 0, 8, 2, MPI_DOUBLE_INT, MPI_MAXLOC, window);
	settle(window);
	CHECK(!memcmp(slots, (long[]){ previous + 1, previous + 2, previous + 1, 0, previous + 2 },
		      5 * sizeof(long)));
	CHECK(rank || (best[0].index == ranks - 1 && best[1].value == ranks && !best[1].index));
	MPI_Get(values, 1, two_apart, rank, 0, 2, MPI_LONG, window);
	MPI_Win_flush_local(rank, window);
	CHECK(values[0] == previous + 1 && values[1] == -1 && values[2] == previous + 2);
	close_window(&window);
}

/* The first rank visits the others in turn. Each posts only after the one behind it has. */
static void an_access_waits_for_its_own_targets_post(bool is_allocated)
{
	const long one = 1;
	long own = 0;
	long *slot = &own;
	MPI_Group all;
	MPI_Group other;
	MPI_Win window;

	if (is_allocated)
		MPI_Win_allocate(sizeof(own), 1, MPI_INFO_NULL, WORLD, &slot, &window);
	else
		MPI_Win_create(slot, sizeof(own), 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Comm_group(WORLD, &all);
	for (int target = 1; !rank && target < ranks; target++) {
		MPI_Group_incl(all, 1, &target, &other);
		MPI_Win_start(other, 0, window);
		MPI_Put(&one, 1, MPI_LONG, target, 0, 1, MPI_LONG, window);
		MPI_Win_complete(window);
		MPI_Group_free(&other);
	}
	if (rank) {
		MPI_Group_incl(all, 1, &(int){ 0 }, &other);
		MPI_Recv(NULL, 0, MPI_INT, next ? next : MPI_PROC_NULL, 0, WORLD,
			 MPI_STATUS_IGNORE);
		usleep(100000);
		*slot = 0;
		MPI_Win_post(other, 0, window);
		MPI_Send(NULL, 0, MPI_INT, previous ? previous : MPI_PROC_NULL, 0, WORLD);
		MPI_Win_wait(window);
		CHECK(*slot == 1);
		MPI_Group_free(&other);
	}
	MPI_Group_free(&all);
	MPI_Win_free(&window);
}

static void a_dynamic_window_serves_while_it_changes(void)
{
	static long slots[SLOTS];
	long *middle = &slots[SLOTS / 2];
	MPI_Aint address;
	MPI_Win window;
	long found;

	*middle = rank;
	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
	MPI_Win_attach(window, middle, sizeof(long));
	MPI_Get_address(middle, &address);
	MPI_Sendrecv_replace(&address, 1, MPI_AINT, previous, 0, next, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < 20; i++) {
		long *other = i % 2 ? slots : &slots[SLOTS - 1];

		MPI_Win_attach(window, other, sizeof(long));
		MPI_Get(&found, 1, MPI_LONG, next, address, 1, MPI_LONG, window);
		MPI_Win_flush(next, window);
		CHECK(found == next);
		MPI_Win_detach(window, other);
	}
	settle(window);
	MPI_Win_detach(window, middle);
	close_window(&window);
}

static void memory_may_go_before_its_window(void)
{
	const MPI_Aint size = 64 << 20;
	void *memory = malloc(size);
	MPI_Win window;

	MPI_Win_create(memory, size, 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_fence(0, window);
	free(memory);
	CHECK(!MPI_Win_free(&window));
}

int main(int argc, char **argv)
{
	MPI_Datatype two_apart;
	MPI_Win window;

	start(MPI_THREAD_SINGLE);
	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;
	if (argc > 1 && open_window(true, &window) && !next)
		raise(SIGKILL);
	MPI_Type_vector(2, 1, 2, MPI_LONG, &two_apart);
	MPI_Type_commit(&two_apart);
	all_ranks_share_a_node();
	a_shared_window_is_one_array();
	an_accumulate_reaches_a_rank_that_only_watches(false);
	an_accumulate_reaches_a_rank_that_only_watches(true);
	accumulates_of_all_forms_are_atomic(two_apart);
	accesses_follow_their_types(two_apart);
	an_access_waits_for_its_own_targets_post(false);
	an_access_waits_for_its_own_targets_post(true);
	a_dynamic_window_serves_while_it_changes();
	memory_may_go_before_its_window();
	MPI_Type_free(&two_apart);
	return finish();
}
