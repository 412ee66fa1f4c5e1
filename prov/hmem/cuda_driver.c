/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hmem/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>

struct cuda_driver cuda;
static const char *fault;

#define BIND(name, theirs, version, ...) &&(cuda.name = dlsym(library, #theirs #version))

const char *cuda_error(unsigned int code)
{
	const char *name;

	return cuda.error_name(code, &name) ? "an unknown error" : name;
}

static void load(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	unsigned int code;

	if (!(library CUDA_CALLS(BIND)))
		fault = library ? "libcuda.so.1 is older than CUDA 12.1" :
				  "libcuda.so.1 is not found";
	else if ((code = cuda.init(0)))
		fault = cuda_error(code);
}

const char *cuda_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return fault;
}
