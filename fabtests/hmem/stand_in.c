/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A libcuda.so.1 without a GPU. It aborts a program that breaks a rule of the driver's
 * documentation.
 *
 * An allocation is a file that is mapped twice: where the program sees it, without access, and for
 * our copies. A copy on a stream happens only at the third query, or at a synchronisation. Without
 * SYNC_MEMOPS, the bytes of a cuMemcpyHtoD() arrive only when something waits for them.
 */
#include "base/compiler.h"
#include "hmem/cuda_driver.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define ALLOCATIONS 64
#define STREAMS 64
#define QUEUE_LENGTH 64
#define QUERIES_PER_COPY 3
#define INVALID_VALUE 1
#define ALREADY_MAPPED 208
#define NOT_SUPPORTED 801
#define CAPTURE_IMPLICIT 906

#define RULE(condition)                                                                          \
	((condition) ? (void)0 :                                                                 \
		       (fprintf(stderr, "%s breaks a rule of CUDA: %s\n", __func__, #condition), \
			abort()))
#define DECLARE(name, theirs, version, ...) unsigned int theirs##version(__VA_ARGS__);
CUDA_CALLS(DECLARE)
/* Later headers give the first another symbol, so tests look these two up by name. */
DECLARE(create, cuCtxCreate, _v2, cuda_context *, unsigned int, int)
DECLARE(destroy, cuCtxDestroy, _v2, cuda_context)

struct handle {
	pid_t pid;
	int fd;
	ino_t inode;
	char *base;
	size_t len;
};

struct allocation {
	char *base;
	char *bytes;
	size_t len;
	unsigned long long id;
	cuda_context context;
	bool can_export;
	bool syncs_memops;
	struct handle handle;
	/* For another process's. */
	unsigned int opened;
	unsigned int copies;
};

struct CUstream_st {
	/* 0 while this one is free. */
	unsigned long long context_id;
	bool blocks;
	unsigned int queries;
	size_t count;
	struct copy {
		void *to;
		const void *from;
		size_t len;
		struct allocation *used[2];
	} copies[QUEUE_LENGTH];
};

/* The second is the one that a program may create for itself. */
static struct CUctx_st {
	_Atomic int users;
	/* 0 while it is destroyed. */
	_Atomic unsigned long long id;
	unsigned int flags;
} primary, created;

/* What is under way on the legacy stream, from a buffer of its own. */
static struct {
	void *to;
	void *from;
	size_t len;
} staged;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct allocation allocations[ALLOCATIONS];
static struct CUstream_st streams[STREAMS];
static _Atomic unsigned long long last_id;
static pid_t started_in;
/* The program and the plugin may each push one. More means that a pop is missing. */
static _Thread_local cuda_context stack[2];
static _Thread_local size_t pushed;
static _Thread_local unsigned int capture_mode;
static _Atomic(cuda_stream) captured;

/* For the tests to look at. */
_Atomic size_t stand_in_opens, stand_in_mappings, stand_in_streams, stand_in_device_copies;
_Atomic size_t stand_in_refusals;
_Atomic bool stand_in_stalls, stand_in_refuses_handles;

#define STARTED (started_in == getpid())
#define CURRENT (stack[pushed - 1])
#define HAS_CONTEXT (STARTED && pushed && CURRENT->id)
/* For the calls that a capture in any thread forbids. */
#define SPARES_CAPTURES (!captured || capture_mode == CUDA_CAPTURE_RELAXED)
#define LEGACY_IS_CAPTURED (captured && captured->blocks)
#define LIVES(stream) (HAS_CONTEXT && (stream) && (stream)->context_id == CURRENT->id)

unsigned int cuInit(unsigned int flags)
{
	RULE(!flags && (!started_in || STARTED));
	started_in = getpid();
	return 0;
}

unsigned int cuGetErrorName(unsigned int code, const char **name)
{
	*name = code == ALREADY_MAPPED ? "CUDA_ERROR_ALREADY_MAPPED" :
		code == CUDA_DESTROYED ? "CUDA_ERROR_CONTEXT_IS_DESTROYED" :
					 "CUDA_ERROR_INVALID_VALUE";
	return 0;
}

unsigned int cuDeviceGet(int *device, int ordinal)
{
	RULE(STARTED);
	*device = ordinal;
	return ordinal ? INVALID_VALUE : 0;
}

static unsigned int unlock(unsigned int code)
{
	pthread_mutex_unlock(&mutex);
	return code;
}

static void land_staged(void)
{
	if (staged.from)
		memcpy(staged.to, staged.from, staged.len);
	free(staged.from);
	staged.from = NULL;
}

static void drop(struct allocation *allocation)
{
	RULE(!allocation->copies);
	land_staged();
	if (allocation->handle.pid == getpid())
		close(allocation->handle.fd);
	munmap(allocation->bytes, allocation->len);
	*allocation = (struct allocation){ 0 };
}

/* Its streams keep their places, so that no later one is taken for them. */
static unsigned int destroy(cuda_context context)
{
	pthread_mutex_lock(&mutex);
	for (struct allocation *at = allocations; at < allocations + ALLOCATIONS; at++) {
		if (at->context != context)
			continue;
		stand_in_mappings -= at->opened;
		drop(at);
	}
	for (size_t i = 0; context->id && i < STREAMS; i++)
		stand_in_streams -= streams[i].context_id == context->id;
	context->id = context->flags = 0;
	return unlock(0);
}

unsigned int cuDevicePrimaryCtxRetain(cuda_context *context, int device)
{
	RULE(STARTED && SPARES_CAPTURES && !device);
	primary.users++;
	atomic_compare_exchange_strong(&primary.id, &(unsigned long long){ 0 }, ++last_id);
	*context = &primary;
	return 0;
}

unsigned int cuDevicePrimaryCtxRelease_v2(int device)
{
	RULE(STARTED && SPARES_CAPTURES && primary.users);
	return --primary.users ? 0 : destroy(&primary);
}

unsigned int cuDevicePrimaryCtxReset_v2(int device)
{
	RULE(STARTED);
	return destroy(&primary);
}

unsigned int cuCtxCreate_v2(cuda_context *context, unsigned int flags, int device)
{
	RULE(STARTED && !created.users++);
	created.id = ++last_id;
	*context = &created;
	return cuCtxPushCurrent_v2(&created);
}

unsigned int cuCtxDestroy_v2(cuda_context context)
{
	RULE(STARTED && context == &created && created.users--);
	pushed -= pushed && CURRENT == context;
	return destroy(context);
}

unsigned int cuCtxGetId(cuda_context context, unsigned long long *id)
{
	RULE(STARTED && context->users);
	*id = context->id;
	return *id ? 0 : CUDA_DESTROYED;
}

unsigned int cuCtxGetFlags(unsigned int *flags)
{
	RULE(HAS_CONTEXT);
	*flags = CURRENT->flags | CUDA_CONTEXT_MAPS_HOST;
	return 0;
}

unsigned int cuCtxSetFlags(unsigned int flags)
{
	RULE(HAS_CONTEXT && !(flags & CUDA_CONTEXT_MAPS_HOST));
	CURRENT->flags = flags;
	return 0;
}

unsigned int cuCtxPushCurrent_v2(cuda_context context)
{
	RULE(STARTED && context->id && pushed < ARRAY_SIZE(stack));
	stack[pushed++] = context;
	return 0;
}

unsigned int cuCtxPopCurrent_v2(cuda_context *context)
{
	RULE(STARTED && pushed);
	*context = stack[--pushed];
	return 0;
}

static struct allocation *find(cuda_pointer pointer)
{
	for (struct allocation *at = allocations; at < allocations + ALLOCATIONS; at++)
		if (pointer - (uintptr_t)at->base < at->len)
			return at;
	return NULL;
}

unsigned int cuPointerGetAttributes(unsigned int count, unsigned int *asked, void **answers,
				    cuda_pointer pointer)
{
	RULE(STARTED);
	pthread_mutex_lock(&mutex);
	const struct allocation found = find(pointer) ? *find(pointer) : (struct allocation){ 0 };

	for (unsigned int i = 0; i < count; i++) {
		if (asked[i] == CUDA_CONTEXT)
			*(cuda_context *)answers[i] = found.context;
		else if (asked[i] == CUDA_MEMORY_TYPE)
			*(unsigned int *)answers[i] = found.len ? CUDA_DEVICE_MEMORY : 0;
		else if (asked[i] == CUDA_CAN_EXPORT)
			*(unsigned int *)answers[i] = found.can_export;
		else if (asked[i] == CUDA_ORDINAL)
			*(int *)answers[i] = found.len ? 0 : -2;
		else if (asked[i] == CUDA_BUFFER_ID)
			*(unsigned long long *)answers[i] = found.id;
		else if (asked[i] == CUDA_RANGE_START)
			*(cuda_pointer *)answers[i] = (uintptr_t)found.base;
		else if (asked[i] == CUDA_RANGE_SIZE)
			*(size_t *)answers[i] = found.len;
		else
			return unlock(INVALID_VALUE);
	}
	return unlock(0);
}

unsigned int cuPointerSetAttribute(const void *value, unsigned int attribute, cuda_pointer pointer)
{
	RULE(HAS_CONTEXT && attribute == CUDA_SYNC_MEMOPS);
	pthread_mutex_lock(&mutex);
	struct allocation *allocation = find(pointer);

	if (!allocation || !allocation->context)
		return unlock(allocation ? NOT_SUPPORTED : INVALID_VALUE);
	allocation->syncs_memops = *(const unsigned int *)value;
	land_staged();
	return unlock(0);
}

unsigned int cuStreamCreate(cuda_stream *stream, unsigned int flags)
{
	RULE(HAS_CONTEXT);
	pthread_mutex_lock(&mutex);
	for (*stream = streams; (*stream)->context_id;)
		RULE(++*stream < streams + STREAMS);
	(*stream)->context_id = CURRENT->id;
	(*stream)->blocks = flags != CUDA_NON_BLOCKING;
	stand_in_streams++;
	return unlock(0);
}

unsigned int cuStreamDestroy_v2(cuda_stream stream)
{
	RULE(LIVES(stream) && !stream->count);
	pthread_mutex_lock(&mutex);
	stream->context_id = 0;
	stand_in_streams--;
	return unlock(0);
}

static void drain(cuda_stream stream)
{
	for (struct copy *copy = stream->copies; copy < stream->copies + stream->count; copy++) {
		memmove(copy->to, copy->from, copy->len);
		for (size_t i = 0; i < ARRAY_SIZE(copy->used); i++)
			if (copy->used[i])
				copy->used[i]->copies--;
	}
	stream->count = stream->queries = 0;
}

unsigned int cuStreamQuery(cuda_stream stream)
{
	RULE(LIVES(stream) && SPARES_CAPTURES);
	pthread_mutex_lock(&mutex);
	if (!stand_in_stalls && ++stream->queries >= QUERIES_PER_COPY)
		drain(stream);
	return unlock(stream->count ? CUDA_NOT_READY : 0);
}

unsigned int cuStreamSynchronize(cuda_stream stream)
{
	const bool is_legacy = stream == CUDA_LEGACY_STREAM;

	RULE(SPARES_CAPTURES && (is_legacy ? HAS_CONTEXT && !LEGACY_IS_CAPTURED : LIVES(stream)));
	pthread_mutex_lock(&mutex);
	if (is_legacy)
		land_staged();
	else
		drain(stream);
	return unlock(0);
}

unsigned int cuThreadExchangeStreamCaptureMode(unsigned int *mode)
{
	const unsigned int before = capture_mode;

	RULE(STARTED && *mode <= CUDA_CAPTURE_RELAXED);
	capture_mode = *mode;
	*mode = before;
	return 0;
}

unsigned int cuStreamIsCapturing(cuda_stream stream, unsigned int *status)
{
	RULE(HAS_CONTEXT);
	*status = stream == captured;
	return stream == CUDA_LEGACY_STREAM && LEGACY_IS_CAPTURED ? CAPTURE_IMPLICIT : 0;
}

unsigned int cuStreamBeginCapture_v2(cuda_stream stream, unsigned int mode)
{
	RULE(LIVES(stream) && mode == CUDA_CAPTURE_GLOBAL && !atomic_exchange(&captured, stream));
	return 0;
}

unsigned int cuStreamEndCapture(cuda_stream stream, cuda_graph *graph)
{
	RULE(LIVES(stream) && atomic_exchange(&captured, NULL) == stream);
	*graph = NULL;
	return 0;
}

static void *reach(struct allocation *allocation, cuda_pointer pointer, size_t len)
{
	if (!allocation)
		return (void *)(uintptr_t)pointer;
	RULE(range_fits(pointer - (uintptr_t)allocation->base, len, allocation->len));
	allocation->copies++;
	return allocation->bytes + (pointer - (uintptr_t)allocation->base);
}

unsigned int cuMemcpyAsync(cuda_pointer to, cuda_pointer from, size_t len, cuda_stream stream)
{
	RULE(LIVES(stream) && !stream->blocks);
	pthread_mutex_lock(&mutex);
	if (stream->count == QUEUE_LENGTH)
		drain(stream);
	stream->copies[stream->count++] = (struct copy){ reach(find(to), to, len),
							 reach(find(from), from, len),
							 len,
							 { find(to), find(from) } };
	stand_in_device_copies += find(to) && find(from);
	return unlock(0);
}

unsigned int cuMemcpyHtoD_v2(cuda_pointer to, const void *from, size_t len)
{
	pthread_mutex_lock(&mutex);
	const struct allocation *allocation = find(to);

	RULE(HAS_CONTEXT && allocation &&
	     range_fits(to - (uintptr_t)allocation->base, len, allocation->len));
	land_staged();
	RULE((staged.from = malloc(len)));
	memcpy(staged.from, from, len);
	staged.to = allocation->bytes + (to - (uintptr_t)allocation->base);
	staged.len = len;
	if (allocation->syncs_memops || (CURRENT->flags & CUDA_CONTEXT_SYNCS_MEMOPS))
		land_staged();
	return unlock(0);
}

/* Like the driver, it gives an address out again as soon as it can. */
static struct allocation *add(int fd, size_t len)
{
	static char *places[ALLOCATIONS];
	size_t i = 0;

	while (allocations[i].len)
		RULE(++i < ALLOCATIONS);
	if (!places[i])
		places[i] = mmap(NULL, GIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
				 -1, 0);
	allocations[i] =
		(struct allocation){ places[i],
				     mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
				     len, ++last_id, CURRENT };
	RULE(len <= GIB && places[i] != MAP_FAILED && allocations[i].bytes != MAP_FAILED);
	return &allocations[i];
}

static unsigned int allocate(cuda_pointer *pointer, size_t len, bool has_context, bool can_export)
{
	const int fd = memfd_create("device", MFD_CLOEXEC);
	struct stat status;

	RULE(HAS_CONTEXT && len && !ftruncate(fd, (off_t)len) && !fstat(fd, &status));
	pthread_mutex_lock(&mutex);
	struct allocation *allocation = add(fd, len);

	allocation->context = has_context ? CURRENT : NULL;
	allocation->can_export = can_export;
	allocation->handle = (struct handle){ getpid(), fd, status.st_ino, allocation->base, len };
	*pointer = (uintptr_t)allocation->base;
	return unlock(0);
}

unsigned int cuMemAlloc_v2(cuda_pointer *pointer, size_t len)
{
	return allocate(pointer, len, true, true);
}

unsigned int cuMemAllocManaged(cuda_pointer *pointer, size_t len, unsigned int flags)
{
	return allocate(pointer, len, true, false);
}

/* It also stands for cuMemMap(), whose memory is of no context either. */
unsigned int cuMemAllocAsync(cuda_pointer *pointer, size_t len, cuda_stream stream)
{
	return allocate(pointer, len, false, false);
}

unsigned int cuMemFree_v2(cuda_pointer pointer)
{
	pthread_mutex_lock(&mutex);
	struct allocation *allocation = find(pointer);

	RULE(HAS_CONTEXT && allocation && pointer == (uintptr_t)allocation->base &&
	     !allocation->opened);
	drop(allocation);
	return unlock(0);
}

unsigned int cuIpcGetMemHandle(cuda_handle *handle, cuda_pointer pointer)
{
	pthread_mutex_lock(&mutex);
	const struct allocation *allocation = find(pointer);

	RULE(HAS_CONTEXT && allocation && pointer == (uintptr_t)allocation->base &&
	     allocation->can_export);
	*handle = (cuda_handle){ 0 };
	memcpy(handle, &allocation->handle, sizeof(allocation->handle));
	return unlock(0);
}

unsigned int cuIpcOpenMemHandle_v2(cuda_pointer *pointer, cuda_handle opaque, unsigned int flags)
{
	struct allocation *allocation = NULL;
	struct handle handle;
	struct stat status;
	char path[64];

	memcpy(&handle, &opaque, sizeof(handle));
	RULE(HAS_CONTEXT && SPARES_CAPTURES && flags == CUDA_LAZY_PEER_ACCESS &&
	     handle.pid != getpid());
	if (stand_in_refuses_handles) {
		stand_in_refusals++;
		return INVALID_VALUE;
	}
	pthread_mutex_lock(&mutex);
	for (struct allocation *at = allocations; at < allocations + ALLOCATIONS; at++)
		if (at->opened && at->handle.pid == handle.pid && at->handle.base == handle.base)
			allocation = at;
	if (allocation && allocation->handle.inode != handle.inode)
		return unlock(ALREADY_MAPPED);
	if (!allocation) {
		snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle.pid, handle.fd);
		const int fd = open(path, O_RDWR | O_CLOEXEC);

		if (fd >= 0 && !fstat(fd, &status) && status.st_ino == handle.inode)
			allocation = add(fd, handle.len);
		if (fd >= 0)
			close(fd);
		if (!allocation)
			return unlock(INVALID_VALUE);
		allocation->handle = handle;
	}
	allocation->opened++;
	stand_in_opens++;
	stand_in_mappings++;
	*pointer = (uintptr_t)allocation->base;
	return unlock(0);
}

unsigned int cuIpcCloseMemHandle(cuda_pointer pointer)
{
	pthread_mutex_lock(&mutex);
	struct allocation *allocation = find(pointer);

	RULE(HAS_CONTEXT && allocation && pointer == (uintptr_t)allocation->base &&
	     allocation->opened && SPARES_CAPTURES);
	if (!--allocation->opened)
		drop(allocation);
	stand_in_mappings--;
	return unlock(0);
}
