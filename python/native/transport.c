/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm._transport: the provider's connected and passive endpoints. _transport.pyi says what each
 * call does. */
#include "message.h"

#define NAME_SIZE 256
#define CM_DATA_MAX 256

static PyObject *connect_to(PyObject *module, PyObject *args)
{
	const struct core_domain *core;
	struct endpoint *endpoint;
	const char *name;
	const char *data;
	Py_ssize_t len;
	int err;

	if (!PyArg_ParseTuple(args, "yy#", &name, &data, &len) || !(core = core_domain()) ||
	    !(endpoint = endpoint_open(core, core->info)))
		return NULL;
	err = fi_connect(endpoint->ep, name, data, (size_t)len);
	if (!err)
		return &endpoint->base;
	core_raise(err);
	Py_DECREF(&endpoint->base);
	return NULL;
}

static bool may_use(const struct endpoint *endpoint)
{
	return core_may_use(endpoint->generation, endpoint->is_closed || !endpoint->ep);
}

static PyObject *endpoint_accept(struct endpoint *endpoint, PyObject *unused)
{
	int err;

	if (!may_use(endpoint))
		return NULL;
	err = fi_accept(endpoint->ep, NULL, 0);
	return err ? core_raise(err) : none();
}

static bool has_answer(const struct endpoint *endpoint)
{
	return endpoint->state != CONNECTING;
}

static PyObject *endpoint_is_connected(struct endpoint *endpoint, PyObject *timeout)
{
	const int is_answered = endpoint_await(endpoint, has_answer, timeout);

	if (is_answered < 0)
		return NULL;
	if (endpoint->state == REFUSED)
		return raise_os_error(ECONNREFUSED,
				      "nobody listens there, or the Listener is another user's or "
				      "out of descriptors: start it first, or see FI_SHM_GROUP");
	return PyBool_FromLong(is_answered);
}

static PyObject *endpoint_news(const struct endpoint *endpoint, PyObject *unused)
{
	return PyLong_FromUnsignedLongLong(endpoint->news);
}

/* An event wakes the CQ's descriptor as its record arrives, but not once that has been read. */
static PyObject *endpoint_arm(struct endpoint *endpoint, PyObject *unused)
{
	struct fi_eq_cm_entry entry;

	if (!may_use(endpoint))
		return NULL;
	if (!core_arm(&endpoint->cq->fid) ||
	    fi_eq_read(endpoint->eq, NULL, &entry, sizeof(entry), FI_PEEK) != -FI_EAGAIN)
		return none();
	return core_fileno(&endpoint->cq->fid);
}

static PyObject *endpoint_close(struct endpoint *endpoint, PyObject *unused)
{
	endpoint->is_closed = true;
	if (endpoint->sleepers && endpoint->generation == core_generation)
		fi_cntr_add(endpoint->cntr, 1);
	endpoint_release(endpoint);
	return none();
}

static void endpoint_free(struct endpoint *endpoint)
{
	endpoint_release(endpoint);
	free_object(endpoint);
}

static PyObject *refuse_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	return PyErr_Format(PyExc_TypeError, "this type is made by connect() or listen()");
}

static PyMethodDef endpoint_methods[] = {
	METHOD("accept", endpoint_accept, METH_NOARGS),
	METHOD("is_connected", endpoint_is_connected, METH_O),
	METHOD("send", message_send, METH_FASTCALL),
	METHOD("flush", message_flush, METH_O),
	METHOD("poll", message_poll, METH_O),
	METHOD("receive", message_receive, METH_FASTCALL),
	METHOD("news", endpoint_news, METH_NOARGS),
	METHOD("arm", endpoint_arm, METH_NOARGS),
	METHOD("close", endpoint_close, METH_NOARGS),
	{ 0 },
};

static PyType_Spec endpoint_spec = {
	"fi_shm._transport.Endpoint",
	sizeof(struct endpoint),
	0,
	Py_TPFLAGS_DEFAULT,
	(PyType_Slot[]){ { Py_tp_new, refuse_new },
			 { Py_tp_methods, endpoint_methods },
			 { Py_tp_dealloc, endpoint_free },
			 { 0 } },
};

struct listener {
	PyObject base;
	unsigned int generation;
	struct fid_pep *pep;
	struct fid_eq *eq;
};

static PyTypeObject *listener_type;

static int start_listening(struct listener *listener, const struct core_domain *core,
			   const char *name)
{
	int err;

	if ((err = fi_eq_open(core->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD },
			      &listener->eq, NULL)) ||
	    (err = fi_passive_ep(core->fabric, core->info, &listener->pep, NULL)) ||
	    (*name && (err = fi_setname(&listener->pep->fid, unconst(name), strlen(name) + 1))) ||
	    (err = fi_pep_bind(listener->pep, &listener->eq->fid, 0)))
		return err;
	return fi_listen(listener->pep);
}

static PyObject *listen_at(PyObject *module, PyObject *args)
{
	const struct core_domain *core;
	struct listener *listener;
	char own_name[NAME_SIZE];
	const char *name;
	int err;

	if (!PyArg_ParseTuple(args, "y", &name) || !(core = core_domain()) ||
	    !(listener = (struct listener *)PyType_GenericAlloc(listener_type, 0)))
		return NULL;
	listener->generation = core_generation;
	if (!(err = start_listening(listener, core, name)) &&
	    !(err = fi_getname(&listener->pep->fid, own_name, &(size_t){ sizeof(own_name) })))
		return Py_BuildValue("Ny", listener, own_name);
	core_raise(err);
	Py_DECREF(&listener->base);
	return NULL;
}

static PyObject *listener_take_request(struct listener *listener, PyObject *unused)
{
	alignas(struct fi_eq_cm_entry) char event[sizeof(struct fi_eq_cm_entry) + CM_DATA_MAX];
	const struct fi_eq_cm_entry *entry = (const void *)event;
	struct endpoint *endpoint;
	ssize_t len;

	if (!core_may_use(listener->generation, !listener->pep))
		return NULL;
	len = fi_eq_read(listener->eq, NULL, event, sizeof(event), 0);
	if (len < 0)
		return len == -FI_EAGAIN ? none() : core_raise(len);
	endpoint = endpoint_open(core_domain(), entry->info);
	/* If an endpoint has taken the request and failed later, its close has told the client. */
	if (!endpoint)
		fi_reject(listener->pep, entry->info->handle, NULL, 0);
	core_free_info(entry->info);
	return endpoint ? Py_BuildValue("Ny#", endpoint, entry->data,
					(Py_ssize_t)((size_t)len - sizeof(*entry))) :
			  NULL;
}

static PyObject *listener_arm(struct listener *listener, PyObject *unused)
{
	if (!core_may_use(listener->generation, !listener->pep))
		return NULL;
	return core_arm(&listener->eq->fid) ? core_fileno(&listener->eq->fid) : none();
}

static void stop_listening(struct listener *listener)
{
	if (listener->pep)
		fi_close(&listener->pep->fid);
	if (listener->eq)
		fi_close(&listener->eq->fid);
	listener->pep = NULL;
	listener->eq = NULL;
}

static PyObject *listener_close(struct listener *listener, PyObject *unused)
{
	stop_listening(listener);
	return none();
}

static void listener_free(struct listener *listener)
{
	stop_listening(listener);
	free_object(listener);
}

static PyMethodDef listener_methods[] = {
	METHOD("take_request", listener_take_request, METH_NOARGS),
	METHOD("arm", listener_arm, METH_NOARGS),
	METHOD("close", listener_close, METH_NOARGS),
	{ 0 },
};

static PyType_Spec listener_spec = {
	"fi_shm._transport.PassiveEndpoint",
	sizeof(struct listener),
	0,
	Py_TPFLAGS_DEFAULT,
	(PyType_Slot[]){ { Py_tp_new, refuse_new },
			 { Py_tp_methods, listener_methods },
			 { Py_tp_dealloc, listener_free },
			 { 0 } },
};

static bool add_error(PyObject *module)
{
	PyObject *bases = PyTuple_Pack(2, PyExc_BrokenPipeError, PyExc_ConnectionResetError);

	peer_gone_error =
		bases ? PyErr_NewException("fi_shm._transport.PeerGoneError", bases, NULL) : NULL;
	Py_XDECREF(bases);
	return peer_gone_error && !PyModule_AddObject(module, "PeerGoneError", peer_gone_error);
}

PyMODINIT_FUNC PyInit__transport(void);

PyMODINIT_FUNC PyInit__transport(void)
{
	static PyMethodDef functions[] = {
		METHOD("connect", connect_to, METH_VARARGS),
		METHOD("listen", listen_at, METH_VARARGS),
		{ 0 },
	};
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, "fi_shm._transport", NULL, -1,
					  functions };
	PyObject *module = PyModule_Create(&definition);

	if (module && !((endpoint_type = add_type(module, &endpoint_spec)) &&
			(listener_type = add_type(module, &listener_spec)) && add_error(module) &&
			!PyModule_AddIntMacro(module, MOST_PARTS)))
		Py_CLEAR(module);
	return module;
}
