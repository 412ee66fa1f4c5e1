/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hmem/iov.h"

NOINLINE int hmem_copy_list(const struct iovec *iov, size_t count, size_t offset, void *host,
			    size_t len, bool scatters)
{
	char *at = host;
	int err = 0;

	for (size_t i = 0, left = len; i < count && left && !err; i++) {
		const struct iovec part = iov_clip(&iov[i], &offset, &left);

		err = scatters ? hmem_copy(part.iov_base, at, part.iov_len) :
				 hmem_copy(at, part.iov_base, part.iov_len);
		at += part.iov_len;
	}
	if (err && !scatters)
		memset(host, 0, len);
	return -err;
}
