/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Over libfabric, Open MPI 4.1 packs a persistent buffered send from its last copy, and not from
 * the program's buffer. And 5.0 takes its bytes for elements if that copy is still under way.
 * So the program gets a request that sends to nobody, and each start of that
 * is a plain buffered send.
 */
#include "calls.h"
#include "ompi.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

struct send {
	ompi_request request;
	const void *buf;
	/* All of the buffer as one element. The program may free its own type meanwhile. */
	ompi_type whole;
	int to;
	int tag;
	ompi_comm comm;
	/* It is never started, and keeps the communicator. */
	ompi_request real;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *sends;
static _Atomic size_t send_count;

static int by_request(const void *a, const void *b)
{
	const uintptr_t left = (uintptr_t)((const struct send *)a)->request;
	const uintptr_t right = (uintptr_t)((const struct send *)b)->request;

	return (left > right) - (left < right);
}

static struct send *find(const ompi_request *request)
{
	if (!load_relaxed(&send_count) || !request)
		return NULL;
	pthread_mutex_lock(&mutex);
	struct send *const *node = tfind(&(struct send){ *request }, &sends, by_request);
	struct send *send = node ? *node : NULL;

	pthread_mutex_unlock(&mutex);
	return send;
}

static void drop(struct send *send)
{
	if (send->whole)
		ompi.type_free(&send->whole);
	if (send->real)
		ompi.request_free(&send->real);
	free(send);
}

static int bsend_init(const void *buf, int count, ompi_type type, int to, int tag, ompi_comm comm,
		      ompi_request *request)
{
	struct send *send = calloc(1, sizeof(*send));
	int err;

	if (!send)
		return OMPI_NO_MEMORY;
	*send = (struct send){ .buf = buf, .to = to, .tag = tag, .comm = comm };
	if ((err = ompi.bsend_init(buf, count, type, to, tag, comm, &send->real)) ||
	    (err = ompi.type_contiguous(count, type, &send->whole)) ||
	    (err = ompi.type_commit(&send->whole)) ||
	    (err = ompi.bsend_init(NULL, 0, ompi.byte, OMPI_NO_PROCESS, tag, comm, request))) {
		drop(send);
		return err;
	}
	send->request = *request;
	pthread_mutex_lock(&mutex);
	err = tsearch(send, &sends, by_request) ? 0 : OMPI_NO_MEMORY;
	pthread_mutex_unlock(&mutex);
	send_count += !err;
	if (err) {
		ompi.request_free(request);
		drop(send);
	}
	return err;
}

static int start(ompi_request *request)
{
	const struct send *send = find(request);
	const int err =
		send ? ompi.bsend(send->buf, 1, send->whole, send->to, send->tag, send->comm) : 0;

	return err ? err : ompi.start(request);
}

static int startall(int count, ompi_request *requests)
{
	int err = 0;

	if (!load_relaxed(&send_count) || count <= 0 || !requests)
		return ompi.startall(count, requests);
	for (int i = 0; !err && i < count; i++)
		err = start(&requests[i]);
	return err;
}

static int request_free(ompi_request *request)
{
	struct send *send = find(request);

	if (send) {
		pthread_mutex_lock(&mutex);
		tdelete(send, &sends, by_request);
		pthread_mutex_unlock(&mutex);
		send_count--;
		drop(send);
	}
	return ompi.request_free(request);
}

void ompi_mend_buffered_sends(void)
{
	call_mend(CALL_Bsend_init, bsend_init);
	call_mend(CALL_Start, start);
	call_mend(CALL_Startall, startall);
	call_mend(CALL_Request_free, request_free);
}
