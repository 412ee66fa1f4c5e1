/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An MPI job that checks its results, and after each part that the plugin has carried it.
 *
 *	job		messages, collectives and windows
 *	job messages	no windows
 *	job linked	an intercommunicator, and windows by Open MPI's own transports
 *	job passive	one-sided operations on a rank that computes
 *	job logout	collectives, after FI_SHM_DIR has been emptied
 *	job die		the last rank kills itself while the others wait for it
 */
#include "check.h"

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT 500000

static int out[COUNT];
static int in[COUNT];

/* The bytes that the plugin's endpoints on this node have moved. */
static uint64_t traffic(void)
{
	uint64_t sum = 0;
	char word[64];
	FILE *stat;

	MPI_Barrier(WORLD);
	if (!rank) {
		stat = popen("fi_shm stat --json", "r"); /* NOLINT(cert-env33-c) */
		while (stat && fscanf(stat, "%63s", word) == 1)
			if (!strcmp(word, "\"bytes\":") && fscanf(stat, "%63s", word) == 1)
				sum += strtoull(word, NULL, 10);
		CHECK(stat);
		CHECK(!pclose(stat));
	}
	MPI_Bcast(&sum, 1, MPI_UINT64_T, 0, WORLD);
	return sum;
}

static void check_from(int sender, int count)
{
	for (int i = 0; i < count; i++)
		CHECK(in[i] == sender + i);
}

static void messages(void)
{
	const int next = (rank + 1) % ranks;
	const int previous = (rank + ranks - 1) % ranks;

	for (int count = 0; count <= COUNT; count = count * 3 + 1) {
		MPI_Request request;
		MPI_Message message;
		MPI_Status status;
		int arrived;

		MPI_Issend(out, count, MPI_INT, next, 1, WORLD, &request);
		MPI_Recv(in, count, MPI_INT, previous, 1, WORLD, &status);
		MPI_Wait(&request, &status);
		check_from(previous, count);
		memset(in, 0, sizeof(in));
		MPI_Isend(out, count, MPI_INT, previous, 2, WORLD, &request);
		MPI_Mprobe(MPI_ANY_SOURCE, 2, WORLD, &message, &status);
		MPI_Get_count(&status, MPI_INT, &arrived);
		CHECK(arrived == count);
		CHECK(status.MPI_SOURCE == next);
		MPI_Mrecv(in, count, MPI_INT, &message, &status);
		MPI_Wait(&request, &status);
		check_from(next, count);
	}
}

static void collectives(void)
{
	const int share = COUNT / ranks;

	MPI_Allreduce(out, in, COUNT, MPI_INT, MPI_MAX, WORLD);
	check_from(ranks - 1, COUNT);
	MPI_Alltoall(out, share, MPI_INT, in, share, MPI_INT, WORLD);
	for (int i = 0; i < share * ranks; i++)
		CHECK(in[i] == i / share + rank * share + i % share);
}

/* It makes Open MPI insert addresses that it has already. */
static void intercommunicator(void)
{
	MPI_Comm half;
	MPI_Comm across;
	int other = -1;

	MPI_Comm_split(WORLD, rank % 2, 0, &half);
	MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &across);
	MPI_Sendrecv(&rank, 1, MPI_INT, rank / 2, 0, &other, 1, MPI_INT, rank / 2, 0, across,
		     MPI_STATUS_IGNORE);
	CHECK(other == (rank ^ 1));
	MPI_Comm_free(&across);
	MPI_Comm_free(&half);
}

static void windows(void)
{
	const int next = (rank + 1) % ranks;
	const int one = 1;
	MPI_Win window;
	int old;

	memset(in, 0, sizeof(in));
	MPI_Win_create(in, sizeof(in), sizeof(*in), MPI_INFO_NULL, WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(out, COUNT, MPI_INT, next, 0, COUNT, MPI_INT, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	check_from((rank + ranks - 1) % ranks, COUNT);
	MPI_Barrier(WORLD);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < 100; i++) {
		MPI_Fetch_and_op(&one, &old, MPI_INT, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
	}
	MPI_Barrier(WORLD);
	MPI_Get(&old, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
	MPI_Win_unlock_all(window);
	CHECK(old == ranks - 1 + 100 * ranks);
	MPI_Win_free(&window);
}

/* Rank 1 does not call MPI until the last put has landed. */
static void passive_target(void)
{
	const volatile int *last = &in[COUNT - 1];
	MPI_Win window;
	int found;

	memset(in, 0, sizeof(in));
	MPI_Win_create(in, sizeof(in), sizeof(*in), MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
	MPI_Barrier(WORLD);
	for (int count = 2; !rank && count <= COUNT; count *= 500) {
		MPI_Put(out, count, MPI_INT, 1, 0, count, MPI_INT, window);
		MPI_Win_flush(1, window);
		MPI_Get(&found, 1, MPI_INT, 1, count - 2, 1, MPI_INT, window);
		MPI_Win_flush(1, window);
		CHECK(found == count - 2);
	}
	while (rank == 1 && !*last)
		continue;
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
}

static void log_out(void)
{
	CHECK(rank || !system("rm \"${FI_SHM_DIR:?}\"/*")); /* NOLINT(cert-env33-c) */
	MPI_Barrier(WORLD);
	collectives();
}

static void run(void (*part)(void))
{
	const uint64_t before = traffic();

	part();
	CHECK(traffic() - before >= sizeof(out) / 4);
}

int main(int argc, char **argv)
{
	start(MPI_THREAD_SINGLE);
	for (int i = 0; i < COUNT; i++)
		out[i] = rank + i;
	run(messages);
	if (argc > 1 && !strcmp(argv[1], "die") && rank == ranks - 1)
		raise(SIGKILL);
	if (argc > 1 && !strcmp(argv[1], "logout"))
		log_out();
	else
		run(collectives);
	if (argc == 1)
		run(windows);
	if (argc > 1 && !strcmp(argv[1], "linked")) {
		intercommunicator();
		windows();
	}
	if (argc > 1 && !strcmp(argv[1], "passive"))
		run(passive_target);
	return finish();
}
