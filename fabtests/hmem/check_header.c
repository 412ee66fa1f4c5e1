/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Compiles only if hmem/cuda_driver.h agrees with NVIDIA's cuda.h. */
#include <cuda.h>

#include "hmem/cuda_driver.h"

#include <assert.h>

#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
#define SAME(a, b) __builtin_types_compatible_p(a, b)

#define CHECK_CONSTANT(name, theirs, value) static_assert((int)(theirs) == (int)(name), #theirs);
/* Their header renames a call to its symbol. Its enumerations are unsigned ints. */
#define CHECK_CALL(name, theirs, version, ...)                                      \
	static_assert(SAME(__typeof__(&(theirs)), __typeof__(cuda.name)), #theirs); \
	static_assert(!__builtin_strcmp(EXPANDED(theirs), #theirs #version), #theirs);

CUDA_CONSTANTS(CHECK_CONSTANT)
CUDA_CALLS(CHECK_CALL)
static_assert(CUDA_LEGACY_STREAM == CU_STREAM_LEGACY, "CU_STREAM_LEGACY");
static_assert(SAME(cuda_pointer, CUdeviceptr) && sizeof(cuda_handle) == 64 &&
		      _Alignof(cuda_handle) == 1,
	      "types");
