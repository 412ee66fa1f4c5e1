/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A libcuda.so.1 without a GPU. It aborts a program that breaks a rule of the driver's
 * documentation.
 *
 * An allocation is a file that is mapped twice: where the program sees it, without access, and for
 * our copies. A copy on a stream happens only at the third query, or at a synchronisation.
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
#define QUEUE_LENGTH 64
#define QUERIES_PER_COPY 3
#define INVALID_VALUE 1
#define ALREADY_MAPPED 208

#define RULE(condition)                                                                          \
	((condition) ? (void)0 :                                                                 \
		       (fprintf(stderr, "%s breaks a rule of CUDA: %s\n", __func__, #condition), \
			abort()))
#define DECLARE(name, theirs, version, ...) unsigned int theirs##version(__VA_ARGS__);
CUDA_CALLS(DECLARE)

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
	bool managed;
	struct handle handle;
	/* For another process's. */
	unsigned int opened;
	unsigned int copies;
};

struct CUstream_st {
	unsigned int queries;
	size_t count;
	struct copy {
		void *to;
		const void *from;
		size_t len;
		struct allocation *used[2];
	} copies[QUEUE_LENGTH];
};

static struct CUctx_st {
	_Atomic int users;
} primary;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct allocation allocations[ALLOCATIONS];
static unsigned long long last_id;
static pid_t started_in;
static _Thread_local int pushed;

/* For the tests to look at. */
_Atomic size_t stand_in_opens, stand_in_mappings, stand_in_streams, stand_in_device_copies;
_Atomic bool stand_in_stalls;

#define STARTED (started_in == getpid())
#define HAS_CONTEXT (STARTED && pushed && primary.users)

unsigned int cuInit(unsigned int flags)
{
	RULE(!flags && (!started_in || STARTED));
	started_in = getpid();
	return 0;
}

unsigned int cuGetErrorName(unsigned int code, const char **name)
{
	*name = code == ALREADY_MAPPED ? "CUDA_ERROR_ALREADY_MAPPED" : "CUDA_ERROR_INVALID_VALUE";
	return 0;
}

unsigned int cuDeviceGet(int *device, int ordinal)
{
	RULE(STARTED);
	*device = ordinal;
	return ordinal ? INVALID_VALUE : 0;
}

unsigned int cuDevicePrimaryCtxRetain(cuda_context *context, int device)
{
	RULE(STARTED && !device);
	primary.users++;
	*context = &primary;
	return 0;
}

unsigned int cuDevicePrimaryCtxRelease_v2(int device)
{
	RULE(STARTED && primary.users--);
	return 0;
}

unsigned int cuCtxPushCurrent_v2(cuda_context context)
{
	/* The program and the plugin may each push one. More means that a pop is missing. */
	RULE(STARTED && context == &primary && primary.users && pushed++ < 2);
	return 0;
}

unsigned int cuCtxPopCurrent_v2(cuda_context *context)
{
	RULE(STARTED && pushed--);
	*context = &primary;
	return 0;
}

static struct allocation *find(cuda_pointer pointer)
{
	for (struct allocation *at = allocations; at < allocations + ALLOCATIONS; at++)
		if (pointer - (uintptr_t)at->base < at->len)
			return at;
	return NULL;
}

static unsigned int unlock(unsigned int code)
{
	pthread_mutex_unlock(&mutex);
	return code;
}

unsigned int cuPointerGetAttributes(unsigned int count, unsigned int *asked, void **answers,
				    cuda_pointer pointer)
{
	RULE(STARTED);
	pthread_mutex_lock(&mutex);
	const struct allocation found = find(pointer) ? *find(pointer) : (struct allocation){ 0 };

	for (unsigned int i = 0; i < count; i++) {
		if (asked[i] == CUDA_CONTEXT)
			*(cuda_context *)answers[i] = found.len && !found.managed ? &primary : NULL;
		else if (asked[i] == CUDA_MEMORY_TYPE)
			*(unsigned int *)answers[i] = found.len ? CUDA_DEVICE_MEMORY : 0;
		else if (asked[i] == CUDA_CAN_EXPORT)
			*(unsigned int *)answers[i] = found.len && !found.managed && !found.opened;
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
	return 0;
}

unsigned int cuStreamCreate(cuda_stream *stream, unsigned int flags)
{
	RULE(HAS_CONTEXT && flags == CUDA_NON_BLOCKING);
	*stream = calloc(1, sizeof(**stream));
	stand_in_streams++;
	return *stream ? 0 : INVALID_VALUE;
}

unsigned int cuStreamDestroy_v2(cuda_stream stream)
{
	RULE(HAS_CONTEXT && !stream->count);
	stand_in_streams--;
	free(stream);
	return 0;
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
	RULE(HAS_CONTEXT && stream);
	pthread_mutex_lock(&mutex);
	if (!stand_in_stalls && ++stream->queries >= QUERIES_PER_COPY)
		drain(stream);
	return unlock(stream->count ? CUDA_NOT_READY : 0);
}

unsigned int cuStreamSynchronize(cuda_stream stream)
{
	RULE(HAS_CONTEXT && stream);
	pthread_mutex_lock(&mutex);
	drain(stream);
	return unlock(0);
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
	RULE(HAS_CONTEXT && stream);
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
				     len, ++last_id };
	RULE(len <= GIB && places[i] != MAP_FAILED && allocations[i].bytes != MAP_FAILED);
	return &allocations[i];
}

static unsigned int allocate(cuda_pointer *pointer, size_t len, bool managed)
{
	const int fd = memfd_create("device", MFD_CLOEXEC);
	struct stat status;

	RULE(HAS_CONTEXT && len && !ftruncate(fd, (off_t)len) && !fstat(fd, &status));
	pthread_mutex_lock(&mutex);
	struct allocation *allocation = add(fd, len);

	allocation->managed = managed;
	allocation->handle = (struct handle){ getpid(), fd, status.st_ino, allocation->base, len };
	*pointer = (uintptr_t)allocation->base;
	return unlock(0);
}

unsigned int cuMemAlloc_v2(cuda_pointer *pointer, size_t len)
{
	return allocate(pointer, len, false);
}

/* It also stands for memory of no context, as a pool's is. */
unsigned int cuMemAllocManaged(cuda_pointer *pointer, size_t len, unsigned int flags)
{
	return allocate(pointer, len, true);
}

static void drop(struct allocation *allocation)
{
	RULE(!allocation->copies);
	munmap(allocation->bytes, allocation->len);
	*allocation = (struct allocation){ 0 };
}

unsigned int cuMemFree_v2(cuda_pointer pointer)
{
	pthread_mutex_lock(&mutex);
	struct allocation *allocation = find(pointer);

	RULE(HAS_CONTEXT && allocation && pointer == (uintptr_t)allocation->base &&
	     !allocation->opened);
	close(allocation->handle.fd);
	drop(allocation);
	return unlock(0);
}

unsigned int cuIpcGetMemHandle(cuda_handle *handle, cuda_pointer pointer)
{
	pthread_mutex_lock(&mutex);
	const struct allocation *allocation = find(pointer);

	RULE(HAS_CONTEXT && allocation && pointer == (uintptr_t)allocation->base &&
	     !allocation->managed && !allocation->opened);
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
	RULE(HAS_CONTEXT && flags == CUDA_LAZY_PEER_ACCESS && handle.pid != getpid());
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
	     allocation->opened);
	if (!--allocation->opened)
		drop(allocation);
	stand_in_mappings--;
	return unlock(0);
}
