/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Open MPI's matched receive over libfabric never unpacks. So one into a type that may have gaps
 * takes the bytes, and they are unpacked here.
 */
#include "calls.h"
#include "ompi.h"

#include "base/list.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

struct receive {
	struct list link;
	void *buf;
	/* All of the buffer as one element. The program may free its own type meanwhile. */
	ompi_type whole;
	char *bytes;
	ompi_request of_bytes;
	ompi_request of_program;
	ompi_status status;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list pending = { &pending, &pending };
static _Atomic size_t pending_count;
/* A message ends with its length. */
static const struct ompi_class *message_class;

/*
 * How many bytes have to be unpacked. Nothing tells whether a derived type is in order. A message
 * that is too long stays with Open MPI, which alone can raise that on its communicator.
 */
static size_t room_for(size_t count, ompi_type type, ompi_message message)
{
	const size_t len = ((const size_t *)((const char *)message + message_class->size))[-1];
	long long size = 0;
	long long extent = 0;
	int combiner = 0;

	ompi.type_size(type, &size);
	ompi.type_extent(type, &(long long){ 0 }, &extent);
	ompi.type_envelope(type, &(int){ 0 }, &(int){ 0 }, &(int){ 0 }, &combiner);
	return (combiner == OMPI_NAMED_TYPE && extent == size) || len > count * (size_t)size ? 0 :
											       len;
}

static int begin(struct receive *receive, void *buf, size_t count, ompi_type type,
		 ompi_message *message)
{
	const size_t room = room_for(count, type, *message);
	int err = OMPI_OUT_OF_RESOURCE;

	*receive = (struct receive){ .buf = buf, .bytes = malloc(room + 1) };
	if (receive->bytes && !ompi.type_contiguous((int)count, type, &receive->whole)) {
		ompi.type_commit(&receive->whole);
		err = ompi.pml.imrecv(receive->bytes, room, ompi.byte, message, &receive->of_bytes);
		if (err)
			ompi.type_free(&receive->whole);
	}
	if (err)
		free(receive->bytes);
	return err;
}

/* A count of bytes has only 31 bits. */
static int unpack_long(const struct receive *receive, size_t len)
{
	const int counts[] = { (int)(len / GIB), (int)(len % GIB) };
	const ptrdiff_t places[] = { 0, (ptrdiff_t)(len - len % GIB) };
	ompi_type parts[] = { NULL, ompi.byte };
	ompi_type all;
	int err = ompi.type_contiguous((int)GIB, ompi.byte, &parts[0]);

	if (err)
		return err;
	err = ompi.type_struct(2, counts, places, parts, &all);
	ompi.type_free(&parts[0]);
	if (err)
		return err;
	ompi.type_commit(&all);
	err = ompi.copy(receive->bytes, 1, all, receive->buf, 1, receive->whole);
	ompi.type_free(&all);
	return err;
}

/* The message may be shorter than the buffer, and may end within an element. */
static int finish(struct receive *receive, int err)
{
	const size_t len = err ? 0 : receive->status.fields.bytes;

	if (len > INT_MAX)
		err = unpack_long(receive, len);
	else if (len)
		err = ompi.copy(receive->bytes, (int32_t)len, ompi.packed, receive->buf, 1,
				receive->whole);
	ompi.type_free(&receive->whole);
	free(receive->bytes);
	receive->status.fields.error = err;
	return err;
}

static int mrecv(void *buf, size_t count, ompi_type type, ompi_message *message,
		 ompi_status *status)
{
	struct receive receive;
	int err;

	if (!room_for(count, type, *message))
		return ompi.pml.mrecv(buf, count, type, message, status);
	err = begin(&receive, buf, count, type, message);
	if (err)
		return err;
	err = finish(&receive, ompi.wait(&receive.of_bytes, &receive.status));
	/* A call with one status leaves its error alone. */
	if (status) {
		receive.status.fields.error = status->fields.error;
		*status = receive.status;
	}
	return err;
}

/* Open MPI calls this in each of its polls. A test polls too, and so gets here again. */
static int progress(void)
{
	int completed = 0;
	int done = true;

	if (!load_relaxed(&pending_count) || pthread_mutex_trylock(&mutex))
		return 0;
	for (; done && !list_empty(&pending); completed += done) {
		struct receive *receive = list_first(&pending, struct receive, link);
		const int err = ompi.test(&receive->of_bytes, &done, &receive->status);

		list_move(&pending, &receive->link);
		if (!done)
			continue;
		list_cut(&receive->link);
		pending_count--;
		finish(receive, err);
		ompi.grequest_complete(receive->of_program);
	}
	pthread_mutex_unlock(&mutex);
	return completed;
}

static int report(void *receive, ompi_status *status)
{
	*status = ((const struct receive *)receive)->status;
	return status->fields.error;
}

static int release(void *receive)
{
	free(receive);
	return 0;
}

/* What has been matched cannot be cancelled. */
static int refuse_to_cancel(void *receive, int is_complete)
{
	return 0;
}

static int imrecv(void *buf, size_t count, ompi_type type, ompi_message *message,
		  ompi_request *request)
{
	struct receive *receive;
	int err;

	if (!room_for(count, type, *message))
		return ompi.pml.imrecv(buf, count, type, message, request);
	receive = malloc(sizeof(*receive));
	err = receive ? begin(receive, buf, count, type, message) : OMPI_OUT_OF_RESOURCE;
	if (!err &&
	    (err = ompi.grequest_start(report, release, refuse_to_cancel, receive, request)))
		finish(receive, ompi.wait(&receive->of_bytes, &receive->status));
	if (err) {
		free(receive);
		return err;
	}
	receive->of_program = *request;
	pthread_mutex_lock(&mutex);
	list_append(&pending, &receive->link);
	pending_count++;
	pthread_mutex_unlock(&mutex);
	return ompi.add_progress(progress);
}

void ompi_mend_matched_receives(struct ompi_pml *pml)
{
	message_class = mpi_variable("ompi_message_t_class");
	pml->mrecv = mrecv;
	pml->imrecv = imrecv;
}
