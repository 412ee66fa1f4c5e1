/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An MPI job of an even number of ranks, with the messages that an MPI's own libfabric layer gets
 * wrong. Each even rank sends to the next. With an argument, it also has threads.
 */
#include "check.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LONG 300000
#define UNTOUCHED (-1)

static int out[2 * LONG];
static int in[2 * LONG];
static int partner;
static bool is_sender;
static int sleeps;

/* The job exports this, so it is the one that the MPI calls. */
unsigned int sleep(unsigned int seconds)
{
	sleeps++;
	return 0;
}

static MPI_Datatype every_other(int count)
{
	MPI_Datatype type;

	MPI_Type_vector(count, 1, 2, MPI_INT, &type);
	MPI_Type_commit(&type);
	return type;
}

static void receive_matched(void *buf, int count, MPI_Datatype type, int tag, bool is_blocking,
			    MPI_Status *status)
{
	MPI_Request request;
	MPI_Message message;

	MPI_Mprobe(partner, tag, WORLD, &message, status);
	if (is_blocking) {
		MPI_Mrecv(buf, count, type, &message, status);
	} else {
		MPI_Imrecv(buf, count, type, &message, &request);
		MPI_Waitall(1, &request, status);
	}
	CHECK(message == MPI_MESSAGE_NULL);
	CHECK(status->MPI_SOURCE == partner && status->MPI_TAG == tag);
}

/* Each message leaves the last element of its buffer empty. */
static void matched_receives_fill_gaps(int *buf, int tag)
{
	static const int counts[] = { 0, 3, 5000, LONG - 1 };

	for (int i = 0; i < 16; i++) {
		const int count = counts[i / 4];
		MPI_Datatype type = every_other(count + 1);
		MPI_Status status;
		int arrived;

		if (is_sender) {
			(i & 1 ? MPI_Ssend : MPI_Send)(out, count, MPI_INT, partner, tag, WORLD);
		} else {
			memset(buf, UNTOUCHED, sizeof(in));
			receive_matched(buf, 1, type, tag, i & 2, &status);
			MPI_Get_elements(&status, type, &arrived);
			CHECK(arrived == count);
			for (int at = 0; at < 2 * (count + 1); at++)
				CHECK(buf[at] == (at % 2 || at / 2 == count ? UNTOUCHED : at / 2));
		}
		MPI_Type_free(&type);
	}
}

static void matched_receives_fill_padded_pairs(void)
{
	for (int is_blocking = 0; is_blocking < 2; is_blocking++) {
		struct {
			double value;
			int index;
		} pairs[3] = { { 0 } };

		for (int i = 0; is_sender && i < 3; i++)
			pairs[i].value = pairs[i].index = i + 7;
		if (is_sender)
			MPI_Send(pairs, 3, MPI_DOUBLE_INT, partner, 0, WORLD);
		else
			receive_matched(pairs, 3, MPI_DOUBLE_INT, 0, is_blocking,
					&(MPI_Status){ 0 });
		for (int i = 0; i < 3; i++)
			CHECK(pairs[i].value == i + 7 && pairs[i].index == i + 7);
	}
}

/* The receive is posted only after the collective, whose later rounds need the sender. */
static void a_send_lets_a_collective_go_on(void)
{
	static const struct {
		int count;
		int times;
	} loads[] = { { 0, 1 }, { LONG, 1 }, { LONG / 6, 700 } };

	for (int i = 0; i < 3; i++) {
		MPI_Request request;

		MPI_Iallreduce(out, in, LONG, MPI_INT, MPI_SUM, WORLD, &request);
		for (int sent = 0; is_sender && sent < loads[i].times; sent++)
			(i ? MPI_Send : MPI_Ssend)(out, loads[i].count, MPI_INT, partner, 0, WORLD);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		CHECK(in[LONG - 1] == ranks * (LONG - 1));
		for (int taken = 0; !is_sender && taken < loads[i].times; taken++)
			MPI_Recv(in, LONG, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
	}
}

static void a_truncated_synchronous_send_ends(void)
{
	MPI_Comm comm;
	int class;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	if (is_sender) {
		CHECK(!MPI_Ssend(out, 8, MPI_INT, partner, 0, comm));
	} else {
		MPI_Error_class(MPI_Recv(in, 4, MPI_INT, partner, 0, comm, MPI_STATUS_IGNORE),
				&class);
		CHECK(class == MPI_ERR_TRUNCATE);
	}
	MPI_Comm_free(&comm);
}

static void a_truncated_matched_receive_fails_on_its_communicator(void)
{
#ifdef OPEN_MPI
	MPI_Datatype type = every_other(2);
	MPI_Request request;
	MPI_Message message;
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	if (is_sender) {
		MPI_Ssend(out, 3, MPI_INT, partner, 0, comm);
	} else {
		MPI_Mprobe(partner, 0, comm, &message, MPI_STATUS_IGNORE);
		MPI_Imrecv(in, 1, type, &message, &request);
		CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_ERR_TRUNCATE);
	}
	MPI_Comm_free(&comm);
	MPI_Type_free(&type);
#endif
}

static void each_start_of_a_buffered_send_takes_new_data(bool has_gaps)
{
	MPI_Datatype type = every_other(has_gaps ? 2 : 1);
	MPI_Request request;
	int values[3];
	void *room;

	MPI_Buffer_attach(in, sizeof(in));
	MPI_Bsend_init(values, 1, type, partner, 0, WORLD, &request);
	MPI_Type_free(&type);
	for (int round = 0; round < 4; round++) {
		if (is_sender) {
			values[0] = values[2] = round;
			values[1] = UNTOUCHED;
			round % 2 ? MPI_Start(&request) : MPI_Startall(1, &request);
			MPI_Wait(&request, MPI_STATUS_IGNORE);
		} else {
			MPI_Recv(values, 2, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
			CHECK(values[0] == round && values[has_gaps] == round);
		}
	}
	MPI_Request_free(&request);
	MPI_Buffer_detach(&room, &(int){ 0 });
}

static void a_buffered_send_starts_again_before_it_is_received(void)
{
	const int count = LONG / 4;
	MPI_Request request;
	void *room;

	MPI_Buffer_attach(in, sizeof(in));
	MPI_Bsend_init(out, count, MPI_INT, partner, 0, WORLD, &request);
	for (int i = 0; is_sender && i < 4; i++) {
		MPI_Start(&request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	}
	MPI_Request_free(&request);
	MPI_Barrier(WORLD);
	MPI_Buffer_detach(&room, &(int){ 0 });
	for (int i = 0; !is_sender && i < 4; i++) {
		MPI_Recv(in, count, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
		CHECK(in[count - 1] == count - 1);
	}
}

static void only_a_receive_is_cancelled(void)
{
	MPI_Request request;
	MPI_Status status;
	int is_cancelled;

	MPI_Irecv(in, 1, MPI_INT, rank, 1, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &is_cancelled);
	CHECK(is_cancelled);
#ifdef OPEN_MPI
	MPI_Issend(out + 9, 1, MPI_INT, rank, 0, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Recv(in, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	CHECK(*in == 9);
#endif
}

/* The receiver first uses the new communicator when the sender's call has returned. */
static void a_send_on_a_communicator_of_a_group_does_not_block(void)
{
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
	MPI_Request request;
	MPI_Group group;
	MPI_Comm comm;

	MPI_Comm_group(WORLD, &group);
	MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
	if (is_sender)
		MPI_Isend(out + 5, 1, MPI_INT, partner, 0, comm, &request);
	MPI_Barrier(WORLD);
	if (!is_sender)
		MPI_Irecv(in, 1, MPI_INT, partner, 0, comm, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	CHECK(is_sender || *in == 5);
	MPI_Comm_free(&comm);
	MPI_Group_free(&group);
#endif
}

static void what_lnx_lacks_is_an_error(void)
{
#if OMPI_MAJOR_VERSION >= 5
	MPI_Request request;
	MPI_Group group;
	MPI_Comm comm;

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
	MPI_Comm_group(WORLD, &group);
	CHECK(MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
	MPI_Group_free(&group);
	MPI_Irecv(in, 1, MPI_INT, rank, 1, WORLD, &request);
	CHECK(MPI_Cancel(&request) == MPI_ERR_UNSUPPORTED_OPERATION);
	MPI_Ssend(out + 9, 1, MPI_INT, rank, 1, WORLD);
	CHECK(!MPI_Cancel(&request));
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	CHECK(*in == 9);
#endif
}

/* Each rank names an edge to itself, and two to its partner. */
static void a_graph_has_its_edges(void)
{
	for (int round = 0; round < 20; round++) {
		const int weights[] = { round, round + 1, round + 1 };
		int ends[2][3];
		int found[2][3];
		int has_weights;
		MPI_Comm parent;
		MPI_Comm graph;

		/* Over any transport, Open MPI may hang on a parent that has had some 20
		 * nonblocking collectives. */
		MPI_Comm_dup(WORLD, &parent);
		MPI_Dist_graph_create(
			parent, 1, &rank, &(int){ 3 }, (int[]){ rank, partner, partner },
			round % 2 ? weights : MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
		MPI_Dist_graph_neighbors_count(graph, ends[0], ends[1], &has_weights);
		CHECK(*ends[0] == 3 && *ends[1] == 3 && has_weights == round % 2);
		MPI_Dist_graph_neighbors(graph, 3, ends[0], found[0], 3, ends[1], found[1]);
		for (int way = 0; way < 2; way++) {
			CHECK(ends[way][0] + ends[way][1] + ends[way][2] == rank + 2 * partner);
			for (int i = 0; has_weights && i < 3; i++)
				CHECK(found[way][i] == round + (ends[way][i] == partner));
		}
		MPI_Comm_free(&graph);
		MPI_Comm_free(&parent);
	}
}

static void *second_thread(void *buf)
{
	matched_receives_fill_gaps(buf, 1);
	return buf;
}

int main(int argc, char **argv)
{
	static int in_of_thread[2 * LONG];
	pthread_t thread;

	start(argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
	partner = rank ^ 1;
	is_sender = rank < partner;
	for (int i = 0; i < LONG; i++)
		out[i] = i;
	if (argc > 1)
		pthread_create(&thread, NULL, second_thread, in_of_thread);
	matched_receives_fill_gaps(in, 0);
	if (argc > 1)
		pthread_join(thread, NULL);
	matched_receives_fill_padded_pairs();
	a_send_lets_a_collective_go_on();
	a_truncated_synchronous_send_ends();
	a_truncated_matched_receive_fails_on_its_communicator();
	each_start_of_a_buffered_send_takes_new_data(false);
	each_start_of_a_buffered_send_takes_new_data(true);
	a_buffered_send_starts_again_before_it_is_received();
	if (getenv("FI_SHM_NETWORK")) {
		what_lnx_lacks_is_an_error();
	} else {
		a_send_on_a_communicator_of_a_group_does_not_block();
		only_a_receive_is_cancelled();
	}
	a_graph_has_its_edges();
	sleeps = 0;
	return finish() || sleeps;
}
