/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/request.h"

void shm_buffer_describe(struct wire_buffer *buffer, const struct iovec *iov, size_t count)
{
	buffer->count = count;
	for (size_t i = 0; i < count; i++) {
		buffer->parts[i].address = (uintptr_t)iov[i].iov_base;
		buffer->parts[i].len = iov[i].iov_len;
	}
}

bool shm_buffer_read(struct shm_buffer *buffer, const struct wire_buffer *described)
{
	buffer->count = min_u64(described->count, WIRE_IOV_MAX);
	for (size_t i = 0; i < buffer->count; i++)
		buffer->iov[i] = (struct iovec){ (void *)(uintptr_t)described->parts[i].address,
						 described->parts[i].len };
	return buffer->count == described->count;
}
