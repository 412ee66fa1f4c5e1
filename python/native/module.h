/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the two extension modules share. It comes first, as Python's header has to. */
#ifndef NATIVE_MODULE_H
#define NATIVE_MODULE_H

#include <patchlevel.h>
#include <pyconfig.h>

/*
 * The stable ABI has had buffers only since 3.11. But they are as they were, and nothing else here
 * is newer than 3.9, so such a build serves every Python from that on.
 */
#if PY_VERSION_HEX >= 0x030b0000 && !defined(Py_GIL_DISABLED)
#define Py_LIMITED_API 0x030b0000
#endif
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/compiler.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WITHOUT_GIL(statement)                               \
	do {                                                 \
		PyThreadState *state_ = PyEval_SaveThread(); \
		statement;                                   \
		PyEval_RestoreThread(state_);                \
	} while (0)

#define METHOD(name, function, flags)                                      \
	{                                                                  \
		name, (PyCFunction)(void (*)(void))(function), flags, NULL \
	}

/* Py_RETURN_NONE of later headers counts no reference. */
static inline PyObject *none(void)
{
	Py_INCREF(Py_None);
	return Py_None;
}

/* OSError itself makes the kind that Python has for that errno. */
static inline PyObject *raise_error(PyObject *type, int code, const char *message)
{
	PyObject *error = PyObject_CallFunction(
		type, "iN", code,
		PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace"));

	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

static inline PyObject *raise_os_error(int code, const char *message)
{
	return raise_error(PyExc_OSError, code, message);
}

/* How the deallocation of an object of our types ends. */
static inline void free_object(void *object)
{
	PyTypeObject *type = Py_TYPE((PyObject *)object);

	((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
	Py_DECREF(type);
}

/* NULL on failure. The module keeps the type for good. */
static inline PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
	PyObject *type = PyType_FromSpec(spec);

	return !type || PyModule_AddObject(module, strrchr(spec->name, '.') + 1, type) ?
		       NULL :
		       (PyTypeObject *)type;
}

#endif
