/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "message.h"

#include "os/clock.h"

#include <rdma/fi_tagged.h>
#include <sys/mman.h>

#define INJECT_SIZE (4 * KIB)
#define POLL_PERIOD (100 * MILLISECOND)
#define PATIENCE_SECONDS 1
#define HUGE_PAGE (2 * MIB)

PyObject *peer_gone_error;

static bool has_ended(const struct endpoint *endpoint)
{
	return endpoint->state > CONNECTED;
}

static PyObject *raise_gone(struct endpoint *endpoint)
{
	endpoint->out.has_failed = true;
	return raise_error(peer_gone_error, EPIPE, "the other end has closed or died");
}

/* The bytes of an object that stays as it is. False: an exception is set. */
static bool span_of(PyObject *object, struct iovec *span)
{
	Py_buffer buffer;

	if (PyObject_GetBuffer(object, &buffer, PyBUF_SIMPLE))
		return false;
	*span = (struct iovec){ buffer.buf, (size_t)buffer.len };
	PyBuffer_Release(&buffer);
	return true;
}

/* A view keeps its object from being resized or closed. */
static PyObject *views_of(PyObject *parts, Py_ssize_t count, struct iovec *spans)
{
	PyObject *views = PyTuple_New(count);

	for (Py_ssize_t i = 0; views && i < count; i++) {
		PyObject *view = PyMemoryView_FromObject(PyTuple_GetItem(parts, i));

		if (!view || PyTuple_SetItem(views, i, view) || !span_of(view, &spans[i]))
			Py_CLEAR(views);
	}
	return views;
}

static bool post_send(struct endpoint *endpoint, struct iovec span, enum tag tag)
{
	const bool is_posted =
		!fi_tsend(endpoint->ep, span.iov_base, span.iov_len, NULL, 0, tag, &endpoint->out);

	endpoint->out.pending += is_posted;
	return is_posted;
}

static bool post_message(struct endpoint *endpoint, const struct iovec *spans, size_t count,
			 uint64_t number)
{
	struct table *table = &endpoint->out.table;
	bool is_posted;

	if (count == 1 && !number && spans->iov_len <= HEAD_SIZE)
		return post_send(endpoint, *spans, TAG_WHOLE);
	table->number = number;
	for (size_t i = 0; i < count; i++)
		table->sizes[i] = spans[i].iov_len;
	is_posted = post_send(endpoint, (struct iovec){ table, (1 + count) * sizeof(uint64_t) },
			      TAG_TABLE);
	for (size_t i = 0; is_posted && i < count; i++)
		is_posted = post_send(endpoint, spans[i], TAG_PART);
	return is_posted;
}

static bool inject(const struct endpoint *endpoint, PyObject *part)
{
	struct iovec span;

	if (span_of(part, &span))
		return span.iov_len <= INJECT_SIZE &&
		       !fi_tinject(endpoint->ep, span.iov_base, span.iov_len, 0, TAG_WHOLE);
	PyErr_Clear();
	return false;
}

PyObject *message_send(struct endpoint *endpoint, PyObject *const *args, Py_ssize_t arg_count)
{
	const Py_ssize_t count = arg_count == 2 ? PyTuple_Size(args[0]) : 0;
	struct iovec spans[MOST_PARTS];
	PyObject *views;

	if (count < 1 || count > MOST_PARTS)
		return PyErr_Format(PyExc_ValueError, "a message has 1 to %d parts, and a number",
				    MOST_PARTS);

	const uint64_t number = PyLong_AsUnsignedLongLongMask(args[1]);

	if (!core_may_use(endpoint->generation, endpoint->is_closed))
		return NULL;
	/* Only a poll finds the peer dead, and an inject makes none. */
	if (os_coarse_now() >= endpoint->out.next_poll) {
		endpoint->out.next_poll = os_coarse_now() + POLL_PERIOD;
		endpoint_progress(endpoint);
	}
	if (endpoint->out.has_failed || endpoint->in.head == ENDED || has_ended(endpoint))
		return raise_gone(endpoint);
	if (count == 1 && !number && !endpoint->out.pending &&
	    inject(endpoint, PyTuple_GetItem(args[0], 0)))
		return PyBool_FromLong(true);
	/* This may run a finalizer, or another thread. */
	views = views_of(args[0], count, spans);
	if (!views || !core_may_use(endpoint->generation, endpoint->is_closed) ||
	    endpoint->out.views) {
		Py_XDECREF(views);
		return PyErr_Occurred() ? NULL : none();
	}
	endpoint->out.views = views;
	return post_message(endpoint, spans, (size_t)count, number) ? PyBool_FromLong(false) :
								      raise_gone(endpoint);
}

static bool is_flushed(const struct endpoint *endpoint)
{
	return !endpoint->out.pending;
}

PyObject *message_flush(struct endpoint *endpoint, PyObject *timeout)
{
	const int is_done = endpoint_await(endpoint, is_flushed, timeout);

	if (is_done <= 0)
		return is_done ? NULL : PyBool_FromLong(false);
	Py_CLEAR(endpoint->out.views);
	return endpoint->out.has_failed ? raise_gone(endpoint) : PyBool_FromLong(true);
}

static bool is_readable(const struct endpoint *endpoint)
{
	return endpoint->in.head != AWAITED || endpoint->in.message || has_ended(endpoint);
}

PyObject *message_poll(struct endpoint *endpoint, PyObject *timeout)
{
	const int is_ready = endpoint_await(endpoint, is_readable, timeout);

	return is_ready < 0 ? NULL : PyBool_FromLong(is_ready);
}

static bool can_go_on(const struct endpoint *endpoint)
{
	if (endpoint->in.message)
		return !endpoint->in.pending || endpoint->in.has_failed || has_ended(endpoint);
	return is_readable(endpoint);
}

/* Its bytes are left unwritten, and few faults bring in its pages. */
static PyObject *new_part(size_t size, bool is_writable, struct iovec *span)
{
	PyObject *part = size > PY_SSIZE_T_MAX ? PyErr_NoMemory() :
			 is_writable ? PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)size) :
				       PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);

	if (part && span_of(part, span) && size >= 2 * HUGE_PAGE)
		madvise((void *)round_up((uintptr_t)span->iov_base, HUGE_PAGE), size - HUGE_PAGE,
			MADV_HUGEPAGE);
	return part;
}

/* The number, and a buffer for each part. The caller's own serves for a single part that fits. */
static PyObject *new_message(const struct table *table, size_t count, PyObject *into,
			     struct iovec *spans)
{
	PyObject *message = PyTuple_New(1 + (Py_ssize_t)count);
	const bool takes_into = into != Py_None && count == 1 && span_of(into, spans) &&
				*table->sizes <= spans->iov_len;

	for (size_t i = 0; message && i <= count; i++) {
		PyObject *item = !i ? PyLong_FromUnsignedLongLong(table->number) :
				 takes_into ?
				      PySequence_GetSlice(into, 0, (Py_ssize_t)*table->sizes) :
				      new_part(table->sizes[i - 1], i > 1, &spans[i - 1]);

		if (!item || PyTuple_SetItem(message, (Py_ssize_t)i, item))
			Py_CLEAR(message);
	}
	return message;
}

/* False: an exception is set, and the head is still there. */
static bool post_parts(struct endpoint *endpoint, PyObject *into)
{
	const struct table table = endpoint->in.table;
	const size_t count = endpoint->in.len / sizeof(uint64_t) - 1;
	const uint64_t news = endpoint->news;
	struct iovec spans[MOST_PARTS] = { 0 };
	PyObject *message;

	if (endpoint->in.tag != TAG_TABLE || !count || count > MOST_PARTS)
		return raise_os_error(
			ECONNRESET,
			"the other end has sent garbage: it must be an fi_shm connection too");
	message = new_message(&table, count, into, spans);
	/* That may have run a finalizer, or another thread. */
	if (!message || endpoint->is_closed || endpoint->in.head != ARRIVED ||
	    endpoint->news != news) {
		Py_XDECREF(message);
		return message;
	}
	endpoint->in.message = message;
	endpoint->in.pending = count;
	for (size_t i = 0; i < count; i++) {
		endpoint->in.bytes_missing += table.sizes[i];
		endpoint->in.has_failed |=
			!!fi_trecv(endpoint->ep, spans[i].iov_base, table.sizes[i], NULL, 0,
				   TAG_PART, 0, &endpoint->in.message);
	}
	endpoint->in.has_failed |= !!endpoint_post_head(endpoint);
	return true;
}

static PyObject *take_message(struct endpoint *endpoint)
{
	PyObject *message = endpoint->in.message;

	if (endpoint->in.pending || endpoint->in.bytes_missing || endpoint->in.has_failed)
		return raise_os_error(
			ECONNRESET,
			"the other end has closed, died or stopped in the middle of a message");
	endpoint->in.message = NULL;
	return message;
}

static PyObject *take_whole(struct endpoint *endpoint)
{
	PyObject *bytes =
		PyBytes_FromStringAndSize(endpoint->in.bytes, (Py_ssize_t)endpoint->in.len);

	if (bytes && endpoint_post_head(endpoint))
		endpoint->in.head = ENDED;
	return bytes;
}

static PyObject *receive(struct endpoint *endpoint, PyObject *timeout, PyObject *into)
{
	for (;;) {
		/* A signal that came during a long copy would else be raised when the message has
		 * left. */
		if (endpoint_await(endpoint, can_go_on, timeout) <= 0 ||
		    (endpoint->in.message && PyErr_CheckSignals()) ||
		    !core_may_use(endpoint->generation, endpoint->is_closed))
			return PyErr_Occurred() ? NULL : none();
		if (!can_go_on(endpoint))
			continue;
		if (endpoint->in.message)
			return take_message(endpoint);
		if (endpoint->in.head != ARRIVED)
			return PyErr_SetNone(PyExc_EOFError), NULL;
		if (endpoint->in.tag == TAG_WHOLE)
			return take_whole(endpoint);
		if (!post_parts(endpoint, into))
			return NULL;
	}
}

static bool is_filling_a_view(const struct endpoint *endpoint)
{
	return endpoint->in.message && PyMemoryView_Check(PyTuple_GetItem(endpoint->in.message, 1));
}

/* The caller has its buffer again, so the message moves to one of its own, or else fails. */
static void give_buffer_back(struct endpoint *endpoint)
{
	PyObject *patience = PyLong_FromLong(PATIENCE_SECONDS);
	const bool is_whole =
		endpoint_await(endpoint, can_go_on, patience) > 0 && !endpoint->in.pending;

	Py_DECREF(patience);
	if (!is_filling_a_view(endpoint))
		return;

	PyObject *copy =
		is_whole ? PyBytes_FromObject(PyTuple_GetItem(endpoint->in.message, 1)) : NULL;

	endpoint->in.has_failed |= !copy || PyTuple_SetItem(endpoint->in.message, 1, copy);
}

PyObject *message_receive(struct endpoint *endpoint, PyObject *const *args, Py_ssize_t count)
{
	PyObject *message, *type, *error, *trace;

	if (count != 2)
		return PyErr_Format(PyExc_TypeError, "a receive takes a timeout and a buffer");
	message = receive(endpoint, args[0], args[1]);
	if (message || !is_filling_a_view(endpoint))
		return message;
	PyErr_Fetch(&type, &error, &trace);
	give_buffer_back(endpoint);
	PyErr_Restore(type, error, trace);
	return NULL;
}
