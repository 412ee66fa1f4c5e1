/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What we use of CUDA's driver API, so as to build without its header. A test compares the two. */
#ifndef HMEM_CUDA_DRIVER_H
#define HMEM_CUDA_DRIVER_H

#include <stdbool.h>
#include <stddef.h>

#ifndef CUDA_VERSION
struct CUipcMemHandle_st {
	char reserved[64];
};
#endif

typedef unsigned long long cuda_pointer;
typedef struct CUctx_st *cuda_context;
typedef struct CUstream_st *cuda_stream;
typedef struct CUgraph_st *cuda_graph;
typedef struct CUipcMemHandle_st cuda_handle;

/* The current context's default stream, on which cudaMemcpy() works. */
#define CUDA_LEGACY_STREAM ((cuda_stream)1)

/* Our name, the driver's, and the value. */
#define CUDA_CONSTANTS(CONSTANT)                                                       \
	CONSTANT(CUDA_NOT_READY, CUDA_ERROR_NOT_READY, 600)                            \
	CONSTANT(CUDA_DESTROYED, CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                 \
	CONSTANT(CUDA_CONTEXT, CU_POINTER_ATTRIBUTE_CONTEXT, 1)                        \
	CONSTANT(CUDA_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                \
	CONSTANT(CUDA_SYNC_MEMOPS, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                \
	CONSTANT(CUDA_BUFFER_ID, CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                    \
	CONSTANT(CUDA_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                 \
	CONSTANT(CUDA_CAN_EXPORT, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10) \
	CONSTANT(CUDA_RANGE_START, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)          \
	CONSTANT(CUDA_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                 \
	CONSTANT(CUDA_DEVICE_MEMORY, CU_MEMORYTYPE_DEVICE, 2)                          \
	CONSTANT(CUDA_CONTEXT_BLOCKS, CU_CTX_SCHED_BLOCKING_SYNC, 0x04)                \
	CONSTANT(CUDA_CONTEXT_MAPS_HOST, CU_CTX_MAP_HOST, 0x08)                        \
	CONSTANT(CUDA_CONTEXT_SYNCS_MEMOPS, CU_CTX_SYNC_MEMOPS, 0x80)                  \
	CONSTANT(CUDA_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1)                         \
	CONSTANT(CUDA_CAPTURE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                \
	CONSTANT(CUDA_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2)              \
	CONSTANT(CUDA_LAZY_PEER_ACCESS, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)         \
	CONSTANT(CUDA_ATTACH_GLOBAL, CU_MEM_ATTACH_GLOBAL, 1)

/* Our name, the driver's, the version in its symbol, and its parameters. Each gives 0 or a code. */
#define CUDA_CALLS(CALL)                                                                       \
	CALL(init, cuInit, , unsigned int)                                                     \
	CALL(error_name, cuGetErrorName, , unsigned int, const char **)                        \
	CALL(get_device, cuDeviceGet, , int *, int)                                            \
	CALL(retain, cuDevicePrimaryCtxRetain, , cuda_context *, int)                          \
	CALL(release, cuDevicePrimaryCtxRelease, _v2, int)                                     \
	CALL(reset, cuDevicePrimaryCtxReset, _v2, int)                                         \
	CALL(get_id, cuCtxGetId, , cuda_context, unsigned long long *)                         \
	CALL(get_flags, cuCtxGetFlags, , unsigned int *)                                       \
	CALL(set_flags, cuCtxSetFlags, , unsigned int)                                         \
	CALL(push, cuCtxPushCurrent, _v2, cuda_context)                                        \
	CALL(pop, cuCtxPopCurrent, _v2, cuda_context *)                                        \
	CALL(get_attributes, cuPointerGetAttributes, , unsigned int, unsigned int *, void **,  \
	     cuda_pointer)                                                                     \
	CALL(set_attribute, cuPointerSetAttribute, , const void *, unsigned int, cuda_pointer) \
	CALL(create_stream, cuStreamCreate, , cuda_stream *, unsigned int)                     \
	CALL(destroy_stream, cuStreamDestroy, _v2, cuda_stream)                                \
	CALL(query, cuStreamQuery, , cuda_stream)                                              \
	CALL(synchronize, cuStreamSynchronize, , cuda_stream)                                  \
	CALL(copy, cuMemcpyAsync, , cuda_pointer, cuda_pointer, size_t, cuda_stream)           \
	CALL(copy_in, cuMemcpyHtoD, _v2, cuda_pointer, const void *, size_t)                   \
	CALL(swap_capture_mode, cuThreadExchangeStreamCaptureMode, , unsigned int *)           \
	CALL(is_capturing, cuStreamIsCapturing, , cuda_stream, unsigned int *)                 \
	CALL(begin_capture, cuStreamBeginCapture, _v2, cuda_stream, unsigned int)              \
	CALL(end_capture, cuStreamEndCapture, , cuda_stream, cuda_graph *)                     \
	CALL(get_handle, cuIpcGetMemHandle, , cuda_handle *, cuda_pointer)                     \
	CALL(open_handle, cuIpcOpenMemHandle, _v2, cuda_pointer *, cuda_handle, unsigned int)  \
	CALL(close_handle, cuIpcCloseMemHandle, , cuda_pointer)                                \
	CALL(allocate, cuMemAlloc, _v2, cuda_pointer *, size_t)                                \
	CALL(allocate_managed, cuMemAllocManaged, , cuda_pointer *, size_t, unsigned int)      \
	CALL(allocate_pooled, cuMemAllocAsync, , cuda_pointer *, size_t, cuda_stream)          \
	CALL(free, cuMemFree, _v2, cuda_pointer)

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare the names. */
#define CUDA_ENUMERATOR(name, theirs, value) name = value,
#define CUDA_FIELD(name, theirs, version, ...) unsigned int (*name)(__VA_ARGS__);
/* NOLINTEND(bugprone-macro-parentheses) */

enum { CUDA_CONSTANTS(CUDA_ENUMERATOR) };

extern struct cuda_driver {
	CUDA_CALLS(CUDA_FIELD)
} cuda;

/* Loads and starts the driver, the first time. Returns why that failed, or NULL. */
const char *cuda_load(void);
/* The name of a code. */
const char *cuda_error(unsigned int code);

#endif
