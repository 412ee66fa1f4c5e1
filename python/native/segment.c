/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm._segment. A Handle makes its process a user of a segment, and a Memory maps one. */
#include "module.h"

#include "segment/file.h"
#include "segment/library.h"

#include <sys/mman.h>

static PyObject *result_of(int result)
{
	return result < 0 ? raise_os_error(-result, fi_shm_seg_errmsg()) : PyLong_FromLong(result);
}

struct handle {
	PyObject base;
	/* Its calls run without the GIL. */
	pthread_mutex_t mutex;
	struct fi_shm_seg *seg;
	/* The process that is loading it, or 0. A forked child leaves its parent's draft alone. */
	pid_t loader;
	bool is_closed;
};

/* Gives a number, or a negative errno. */
typedef int handle_step(struct handle *handle, const void *arg);

static PyObject *run(struct handle *handle, handle_step *step, const void *arg, bool needs_segment)
{
	bool may_run;
	int result;

	WITHOUT_GIL({
		pthread_mutex_lock(&handle->mutex);
		may_run = !handle->is_closed && !handle->seg != needs_segment;
		result = may_run ? step(handle, arg) : 0;
		pthread_mutex_unlock(&handle->mutex);
	});
	return may_run ? result_of(result) :
			 PyErr_Format(PyExc_ValueError, "the segment is closed");
}

/* Those who still map a draft would keep its pages. */
static void let_go(struct handle *handle)
{
	if (handle->loader == getpid())
		madvise(fi_shm_seg_addr(handle->seg), fi_shm_seg_size(handle->seg), MADV_REMOVE);
	if (handle->seg)
		fi_shm_seg_close(handle->seg);
	handle->seg = NULL;
	handle->loader = 0;
}

/* The name may pass to a replacement before the descriptor is had. */
static int begin(struct handle *handle, const void *attr)
{
	int fd;

	do {
		fd = fi_shm_seg_begin(attr, &handle->seg);
		if (fd)
			return fd;
		handle->loader = fi_shm_seg_created(handle->seg) ? getpid() : 0;
		fd = seg_handle_take_fd(handle->seg);
		if (fd < 0)
			let_go(handle);
	} while (fd == -ESTALE);
	return fd;
}

static PyObject *handle_begin(struct handle *handle, PyObject *args)
{
	struct fi_shm_seg_attr attr = { 0 };
	unsigned long long flags;
	Py_ssize_t size;

	if (!PyArg_ParseTuple(args, "ynKiII", &attr.name, &size, &flags, &attr.timeout_ms,
			      &attr.mode, &attr.group))
		return NULL;
	attr.size = (size_t)size;
	attr.flags = flags;
	return run(handle, begin, &attr, false);
}

struct arrival {
	int fd;
	unsigned long long flags;
};

/* The lock that held it on its way would last as long as any mapping of that descriptor. */
static int adopt(struct handle *handle, const void *arg)
{
	const struct arrival *arrival = arg;
	const int err = fi_shm_seg_open_fd(arrival->fd, arrival->flags, &handle->seg);

	if (err)
		return err;
	seg_unlock(arrival->fd);
	return seg_handle_take_fd(handle->seg);
}

static PyObject *handle_adopt(struct handle *handle, PyObject *args)
{
	struct arrival arrival;

	return PyArg_ParseTuple(args, "iK", &arrival.fd, &arrival.flags) ?
		       run(handle, adopt, &arrival, false) :
		       NULL;
}

static int lend(struct handle *handle, const void *unused)
{
	const int fd = seg_handle_take_fd(handle->seg);

	if (fd >= 0)
		seg_lock_shared(fd, SEG_LOCK_USERS);
	return fd;
}

static int publish(struct handle *handle, const void *unused)
{
	const int err = fi_shm_seg_publish(handle->seg);

	if (!err)
		handle->loader = 0;
	return err;
}

/* Both calls leave the handle with a descriptor, whatever else has failed. */
static int end_change(struct handle *handle, int err)
{
	const int fd = err == -ESTALE ? err : seg_handle_take_fd(handle->seg);

	if (err && fd >= 0)
		close(fd);
	return err ? err : fd;
}

static int grow(struct handle *handle, const void *size)
{
	return end_change(handle, fi_shm_seg_grow(handle->seg, *(const size_t *)size));
}

static int seal(struct handle *handle, const void *unused)
{
	return end_change(handle, fi_shm_seg_seal(handle->seg));
}

static PyObject *handle_lend(struct handle *handle, PyObject *unused)
{
	return run(handle, lend, NULL, true);
}

static PyObject *handle_publish(struct handle *handle, PyObject *unused)
{
	return run(handle, publish, NULL, true);
}

static PyObject *handle_grow(struct handle *handle, PyObject *number)
{
	const size_t size = PyLong_AsSize_t(number);

	return PyErr_Occurred() ? NULL : run(handle, grow, &size, true);
}

static PyObject *handle_seal(struct handle *handle, PyObject *unused)
{
	return run(handle, seal, NULL, true);
}

static PyObject *handle_describe(struct handle *handle, PyObject *unused)
{
	size_t size;
	int created;

	WITHOUT_GIL({
		pthread_mutex_lock(&handle->mutex);
		size = fi_shm_seg_size(handle->seg);
		created = fi_shm_seg_created(handle->seg);
		pthread_mutex_unlock(&handle->mutex);
	});
	return Py_BuildValue("nN", (Py_ssize_t)size, PyBool_FromLong(created));
}

static PyObject *handle_close(struct handle *handle, PyObject *unused)
{
	WITHOUT_GIL({
		pthread_mutex_lock(&handle->mutex);
		let_go(handle);
		handle->is_closed = true;
		pthread_mutex_unlock(&handle->mutex);
	});
	return none();
}

static void handle_free(struct handle *handle)
{
	let_go(handle);
	free_object(handle);
}

static PyMethodDef handle_methods[] = {
	METHOD("begin", handle_begin, METH_VARARGS),
	METHOD("adopt", handle_adopt, METH_VARARGS),
	METHOD("lend", handle_lend, METH_NOARGS),
	METHOD("publish", handle_publish, METH_NOARGS),
	METHOD("grow", handle_grow, METH_O),
	METHOD("seal", handle_seal, METH_NOARGS),
	METHOD("describe", handle_describe, METH_NOARGS),
	METHOD("close", handle_close, METH_NOARGS),
	{ 0 },
};

static PyType_Spec handle_spec = {
	"fi_shm._segment.Handle",
	sizeof(struct handle),
	0,
	Py_TPFLAGS_DEFAULT,
	(PyType_Slot[]){ { Py_tp_methods, handle_methods }, { Py_tp_dealloc, handle_free }, { 0 } },
};

/* NumPy and PyTorch keep an address after they have released its buffer, so no mapping goes before
 * the object. */
struct memory {
	PyObject base;
	/* From the newest, which is the one that it shows. */
	struct mapping {
		struct mapping *older;
		char *start;
		size_t len;
	} * mappings;
	bool is_read_only;
	bool is_hidden;
};

/* Frameworks write to what they are told is read-only. In a private mapping that is no crash. */
static char *map_file(int fd, size_t len, bool is_private, bool is_read_only)
{
	char *start =
		mmap(NULL, len, PROT_READ | (is_read_only ? 0 : PROT_WRITE),
		     is_private || is_read_only ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED, fd, 0);

	if (start != MAP_FAILED && is_read_only)
		mprotect(start, len, PROT_READ | PROT_WRITE);
	return start;
}

static PyObject *memory_map(struct memory *memory, PyObject *args)
{
	struct mapping *mapping;
	int fd, is_private, is_read_only, wants_huge_pages;
	Py_ssize_t len;
	char *start;

	if (!PyArg_ParseTuple(args, "inppp", &fd, &len, &is_private, &is_read_only,
			      &wants_huge_pages))
		return NULL;
	start = map_file(fd, (size_t)len, is_private, is_read_only);
	if (start == MAP_FAILED)
		return raise_os_error(
			errno, "cannot map the segment: raise vm.max_map_count or ulimit -v");
	mapping = malloc(sizeof(*mapping));
	if (!mapping) {
		munmap(start, (size_t)len);
		return PyErr_NoMemory();
	}
	if (wants_huge_pages)
		madvise(start, (size_t)len, MADV_HUGEPAGE);
	*mapping = (struct mapping){ memory->mappings, start, (size_t)len };
	memory->mappings = mapping;
	memory->is_read_only = is_read_only;
	return none();
}

static PyObject *memory_hide(struct memory *memory, PyObject *unused)
{
	memory->is_hidden = true;
	return none();
}

static PyObject *memory_offset_of(const struct memory *memory, PyObject *number)
{
	const uintptr_t address = (uintptr_t)PyLong_AsVoidPtr(number);

	for (const struct mapping *at = memory->mappings; at; at = at->older)
		if (address - (uintptr_t)at->start < at->len)
			return PyLong_FromSize_t(address - (uintptr_t)at->start);
	return PyErr_Occurred() ? NULL : none();
}

static int memory_get_buffer(struct memory *memory, Py_buffer *view, int flags)
{
	if (memory->mappings && !memory->is_hidden)
		return PyBuffer_FillInfo(view, &memory->base, memory->mappings->start,
					 (Py_ssize_t)memory->mappings->len, memory->is_read_only,
					 flags);
	view->obj = NULL;
	PyErr_SetString(PyExc_ValueError, "the segment is closed");
	return -1;
}

static void memory_free(struct memory *memory)
{
	while (memory->mappings) {
		struct mapping *mapping = memory->mappings;

		memory->mappings = mapping->older;
		munmap(mapping->start, mapping->len);
		free(mapping);
	}
	free_object(memory);
}

static PyMethodDef memory_methods[] = {
	METHOD("_map", memory_map, METH_VARARGS),
	METHOD("_hide", memory_hide, METH_NOARGS),
	METHOD("_offset_of", memory_offset_of, METH_O),
	{ 0 },
};

static PyType_Spec memory_spec = {
	"fi_shm._segment.Memory",
	sizeof(struct memory),
	0,
	Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	(PyType_Slot[]){ { Py_tp_methods, memory_methods },
			 { Py_bf_getbuffer, memory_get_buffer },
			 { Py_tp_dealloc, memory_free },
			 { 0 } },
};

static PyObject *call_with_name(int (*call)(const char *name), PyObject *args)
{
	const char *name;
	int result;

	if (!PyArg_ParseTuple(args, "y", &name))
		return NULL;
	WITHOUT_GIL(result = call(name));
	return result_of(result);
}

static PyObject *exists(PyObject *module, PyObject *args)
{
	return call_with_name(fi_shm_seg_exists, args);
}

static PyObject *unlink_name(PyObject *module, PyObject *args)
{
	return call_with_name(fi_shm_seg_unlink, args);
}

static PyObject *sweep(PyObject *module, PyObject *args)
{
	return call_with_name(fi_shm_seg_sweep, args);
}

PyMODINIT_FUNC PyInit__segment(void);

PyMODINIT_FUNC PyInit__segment(void)
{
	static PyMethodDef functions[] = {
		METHOD("exists", exists, METH_VARARGS),
		METHOD("unlink", unlink_name, METH_VARARGS),
		METHOD("sweep", sweep, METH_VARARGS),
		{ 0 },
	};
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, "fi_shm._segment", NULL, -1,
					  functions };
	PyObject *module = PyModule_Create(&definition);

	if (module && !(add_type(module, &handle_spec) && add_type(module, &memory_spec)))
		Py_CLEAR(module);
	return module;
}
