/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "buffer.h"

#include "hmem/cuda_driver.h"

#include <stdlib.h>
#include <string.h>

static cuda_stream stream;

static const char *explain(unsigned int code)
{
	return code ? cuda_error(code) : NULL;
}

static const char *use_device(void)
{
	const char *fault = cuda_load();
	cuda_context context;
	unsigned int code;
	int device;

	if (fault || stream)
		return fault;
	code = cuda.get_device(&device, 0);
	if (!code)
		code = cuda.retain(&context, device);
	if (!code)
		code = cuda.push(context);
	return explain(code ? code : cuda.create_stream(&stream, CUDA_NON_BLOCKING));
}

const char *buffer_allocate(char **start, size_t len, bool on_device)
{
	cuda_pointer pointer = 0;
	const char *fault;

	if (!on_device) {
		*start = aligned_alloc(4 * KIB, len);
		return *start ? NULL : "out of memory";
	}
	fault = use_device();
	if (!fault)
		fault = explain(cuda.allocate(&pointer, len));
	*start = (char *)(uintptr_t)pointer;
	return fault;
}

void buffer_free(char *start, bool on_device)
{
	if (on_device)
		cuda.free((uintptr_t)start);
	else
		free(start);
}

const char *buffer_copy(void *to, const void *from, size_t len, bool on_device)
{
	if (!on_device) {
		memcpy(to, from, len);
		return NULL;
	}
	const unsigned int code = cuda.copy((uintptr_t)to, (uintptr_t)from, len, stream);

	return explain(code ? code : cuda.synchronize(stream));
}
