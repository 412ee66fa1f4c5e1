/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The back end for CUDA. Our streams and mappings are in a device's primary context, the only kind
 * that can be kept from being destroyed. Any thread may get here, so each call makes its context
 * current, and then puts back what was. Our streams do not wait for the program's, whose kernels
 * may be waiting for the message.
 */
#include "hmem/cuda_driver.h"
#include "hmem/hmem.h"
#include "os/cpu.h"

#include <pthread.h>
#include <string.h>

struct allocation {
	/* NULL for memory from a pool or from cuMemMap(). */
	cuda_context context;
	unsigned int type;
	unsigned int can_export;
	int ordinal;
	unsigned long long id;
	cuda_pointer base;
	size_t len;
};

/* By id, so that memory which is freed and allocated again at one address gets a new handle. */
static struct {
	pthread_mutex_t mutex;
	struct wire_device_handle recent[64];
} exported = { PTHREAD_MUTEX_INITIALIZER };

static int check(unsigned int code, const char *doing)
{
	return code ? util_err(FI_EIO, FI_LOG_EP_DATA,
			       "CUDA cannot %s (%s): check that the memory still exists, and "
			       "register it again after a reset of its device",
			       doing, cuda_error(code)) :
		      0;
}

static unsigned int swap_capture_mode(unsigned int mode)
{
	cuda.swap_capture_mode(&mode);
	return mode;
}

static void restore_capture_mode(const unsigned int *before)
{
	swap_capture_mode(*before);
}

/*
 * While any thread captures a graph, a call that allocates or waits fails and spoils the capture,
 * unless its thread has said that it is no part of that. A block with such calls starts with this.
 */
#define OUTSIDE_CAPTURES                                                                         \
	const unsigned int capture_mode __attribute__((cleanup(restore_capture_mode), unused)) = \
		swap_capture_mode(CUDA_CAPTURE_RELAXED)

/* Ends what a cuda.push() that succeeded has begun. */
static unsigned int leave(unsigned int code)
{
	cuda.pop(&(cuda_context){ NULL });
	return code;
}

static bool is_lost(const struct hmem_device *device)
{
	unsigned long long id;

	return cuda.get_id(device->context, &id) || id != device->context_id;
}

#define IN_CONTEXT(context, call)                              \
	({                                                     \
		OUTSIDE_CAPTURES;                              \
		const unsigned int code_ = cuda.push(context); \
		code_ ? code_ : leave(call);                   \
	})

/* A reset takes our streams and mappings with it, and the driver may crash on their handles. */
#define ON_DEVICE(device, call) \
	(is_lost(device) ? CUDA_DESTROYED : IN_CONTEXT((device)->context, call))

/* Memory that CUDA does not know gets zeros. */
static struct allocation examine(uintptr_t address)
{
	unsigned int asked[] = { CUDA_CONTEXT,	 CUDA_MEMORY_TYPE, CUDA_CAN_EXPORT, CUDA_ORDINAL,
				 CUDA_BUFFER_ID, CUDA_RANGE_START, CUDA_RANGE_SIZE };
	struct allocation found = { 0 };
	void *answers[] = { &found.context, &found.type, &found.can_export, &found.ordinal,
			    &found.id,	    &found.base, &found.len };

	return cuda.get_attributes(ARRAY_SIZE(asked), asked, answers, address) ?
		       (struct allocation){ 0 } :
		       found;
}

static bool holds(const struct allocation *allocation, uintptr_t address, size_t len)
{
	return allocation->type == CUDA_DEVICE_MEMORY &&
	       range_fits(address - allocation->base, len, allocation->len);
}

/* Kernels may use what malloc() gave, so a program may call that CUDA's too. */
static int check_host_memory(const struct allocation *allocation, const struct iovec *range,
			     uint64_t flags)
{
	const bool may_be_hosts = allocation->type || !(flags & FI_HMEM_DEVICE_ONLY);

	if (!range->iov_len || (may_be_hosts && os_can_read(range->iov_base)))
		return 1;
	return util_err(FI_EINVAL, FI_LOG_MR,
			"CUDA knows no device memory at %p: check that it is allocated, and "
			"register the host's as FI_HMEM_SYSTEM",
			range->iov_base);
}

static int identify(struct hmem_device *device, const struct iovec *range, uint64_t flags)
{
	const uintptr_t start = (uintptr_t)range->iov_base;
	const char *fault = cuda_load();

	if (fault)
		return util_err(
			FI_ENOSYS, FI_LOG_MR,
			"cannot reach FI_HMEM_CUDA memory (%s): install or upgrade NVIDIA's "
			"driver, or set hmem_override_ops",
			fault);
	const struct allocation allocation = examine(start);

	if (allocation.type != CUDA_DEVICE_MEMORY)
		return check_host_memory(&allocation, range, flags);
	if (!holds(&allocation, start, range->iov_len))
		return util_err(
			FI_EINVAL, FI_LOG_MR,
			"the region goes past the end of its CUDA allocation: check its length");
	device->number = (uint64_t)allocation.ordinal;
	return 0;
}

static unsigned int create_stream(const struct hmem_device *device, void **stream)
{
	cuda_stream created = NULL;
	const unsigned int code =
		ON_DEVICE(device, cuda.create_stream(&created, CUDA_NON_BLOCKING));

	*stream = created;
	return code;
}

static unsigned int retain(struct hmem_device *device)
{
	OUTSIDE_CAPTURES;
	cuda_context context = NULL;
	int handle;
	unsigned int code = cuda.get_device(&handle, (int)device->number);

	if (!code)
		code = cuda.retain(&context, handle);
	device->context = context;
	return code;
}

static void release(const struct hmem_device *device)
{
	OUTSIDE_CAPTURES;
	int handle;

	if (!cuda.get_device(&handle, (int)device->number))
		cuda.release(handle);
}

static int open_device(struct hmem_device *device)
{
	unsigned int code = retain(device);

	if (code)
		return check(code, "retain the primary context");
	if ((code = cuda.get_id(device->context, &device->context_id)) ||
	    (code = create_stream(device, &device->stream)))
		release(device);
	return check(code, "make a stream");
}

static void close_device(const struct hmem_device *device)
{
	ON_DEVICE(device, cuda.destroy_stream(device->stream));
	release(device);
}

/* Unlike a pointer's attribute, the flag does not wait for the copies that came before it. */
static unsigned int order_copies_of_context(void)
{
	unsigned int flags;
	unsigned int code = cuda.get_flags(&flags);

	if (code || (flags & CUDA_CONTEXT_SYNCS_MEMOPS))
		return code;
	/* MAP_HOST is reported, but is not among the flags that can be set. */
	code = cuda.set_flags((flags & ~(unsigned int)CUDA_CONTEXT_MAPS_HOST) |
			      CUDA_CONTEXT_SYNCS_MEMOPS);
	/* This fails where the wait would spoil a capture. */
	if (code || cuda.is_capturing(CUDA_LEGACY_STREAM, &(unsigned int){ 0 }))
		return code;
	return cuda.synchronize(CUDA_LEGACY_STREAM);
}

/*
 * Without this, the program's cudaMemcpy() may return before its bytes are there. Memory that takes
 * no such attribute needs it of a whole context, which slows the program's other copies too.
 */
static int order_copies(const struct hmem_device *device, const void *start)
{
	const struct allocation allocation = examine((uintptr_t)start);
	cuda_context context = allocation.context ? allocation.context : device->context;

	if (allocation.context &&
	    !IN_CONTEXT(context, cuda.set_attribute(&(unsigned int){ 1 }, CUDA_SYNC_MEMOPS,
						    (uintptr_t)start)))
		return 0;
	return check(IN_CONTEXT(context, order_copies_of_context()), "make its copies synchronous");
}

static unsigned int copy_and_wait(cuda_stream stream, void *to, const void *from, size_t len)
{
	const unsigned int code = cuda.copy((uintptr_t)to, (uintptr_t)from, len, stream);

	return code ? code : cuda.synchronize(stream);
}

static bool has(const void *start, size_t len)
{
	const struct allocation allocation = examine((uintptr_t)start);

	return holds(&allocation, (uintptr_t)start, len);
}

static int copy(const struct hmem_device *device, void *to, const void *from, size_t len)
{
	return check(ON_DEVICE(device, copy_and_wait(device->stream, to, from, len)), "copy");
}

static void export(const void *start, size_t len, struct wire_device_handle *handle)
{
	const struct allocation allocation = examine((uintptr_t)start);
	struct wire_device_handle *recent =
		&exported.recent[allocation.id % ARRAY_SIZE(exported.recent)];
	cuda_handle theirs;

	if (!allocation.can_export || !holds(&allocation, (uintptr_t)start, len))
		return;
	pthread_mutex_lock(&exported.mutex);
	if (recent->id != allocation.id + 1 &&
	    !IN_CONTEXT(allocation.context, cuda.get_handle(&theirs, allocation.base))) {
		*recent = (struct wire_device_handle){ allocation.id + 1, allocation.base,
						       allocation.len };
		memcpy(recent->bytes, &theirs, sizeof(theirs));
	}
	*handle = recent->id == allocation.id + 1 ? *recent : (struct wire_device_handle){ 0 };
	pthread_mutex_unlock(&exported.mutex);
}

static void unmap(const struct hmem_mapping *mapping)
{
	if (mapping->stream)
		ON_DEVICE(mapping->device, cuda.destroy_stream(mapping->stream));
	if (!mapping->is_own)
		ON_DEVICE(mapping->device, cuda.close_handle((uintptr_t)mapping->start));
}

static int map(struct hmem_mapping *mapping, const struct wire_device_handle *handle)
{
	cuda_pointer start = handle->base;
	cuda_handle theirs;
	unsigned int code;

	memcpy(&theirs, handle->bytes, sizeof(theirs));
	code = mapping->is_own ? 0 :
				 ON_DEVICE(mapping->device,
					   cuda.open_handle(&start, theirs, CUDA_LAZY_PEER_ACCESS));
	if (code) {
		util_note(FI_LOG_EP_DATA,
			  "cannot map a peer's CUDA memory (%s): copying through shared memory",
			  cuda_error(code));
		return -FI_EIO;
	}
	/* The length is the peer's word. */
	const struct allocation allocation = examine(start);

	mapping->start = (void *)(uintptr_t)start;
	if (holds(&allocation, start, handle->len) &&
	    (!mapping->is_own || allocation.id + 1 == handle->id) &&
	    !create_stream(mapping->device, &mapping->stream))
		return 0;
	unmap(mapping);
	return -FI_EIO;
}

static int start_copy(const struct hmem_mapping *mapping, void *to, const void *from, size_t len)
{
	return check(ON_DEVICE(mapping->device,
			       cuda.copy((uintptr_t)to, (uintptr_t)from, len, mapping->stream)),
		     "copy");
}

static int poll_copies(const struct hmem_mapping *mapping)
{
	const unsigned int code = ON_DEVICE(mapping->device, cuda.query(mapping->stream));

	return code == CUDA_NOT_READY ? -FI_EAGAIN : check(code, "copy");
}

const struct hmem_ops hmem_cuda_ops = {
	.identify = identify,
	.open = open_device,
	.close = close_device,
	.is_lost = is_lost,
	.order_copies = order_copies,
	.has = has,
	.copy_to = copy,
	.copy_from = copy,
	.export = export,
	.map = map,
	.unmap = unmap,
	.start_copy = start_copy,
	.poll = poll_copies,
};
