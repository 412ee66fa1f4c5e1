/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The memory of a benchmark: the host's, or the first CUDA device's. Calls give why they failed, or
 * NULL. */
#ifndef UTIL_BUFFER_H
#define UTIL_BUFFER_H

#include "base/compiler.h"

const char *buffer_allocate(char **start, size_t len, bool on_device);
void buffer_free(char *start, bool on_device);
/* Between any two kinds. It is over when it returns, as cudaMemcpy() and a synchronisation are. */
const char *buffer_copy(void *to, const void *from, size_t len, bool on_device);

#endif
