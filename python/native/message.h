/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The methods of an end that send and receive. _transport.pyi says what each does. */
#ifndef NATIVE_MESSAGE_H
#define NATIVE_MESSAGE_H

#include "endpoint.h"

/* What a send raises when its peer has gone. */
extern PyObject *peer_gone_error;

PyObject *message_send(struct endpoint *endpoint, PyObject *const *args, Py_ssize_t count);
PyObject *message_flush(struct endpoint *endpoint, PyObject *timeout);
PyObject *message_poll(struct endpoint *endpoint, PyObject *timeout);
PyObject *message_receive(struct endpoint *endpoint, PyObject *const *args, Py_ssize_t count);

#endif
