/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The copies of base/iov.h, for lists that may hold device memory. They give 0, or a positive code.
 */
#ifndef HMEM_IOV_H
#define HMEM_IOV_H

#include "base/iov.h"
#include "hmem/hmem.h"

static ALWAYS_INLINE bool hmem_is_among(const struct iovec *iov, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (unlikely(hmem_is_device(iov[i].iov_base)))
			return true;
	return false;
}

int hmem_copy_list(const struct iovec *iov, size_t count, size_t offset, void *host, size_t len,
		   bool scatters);

static inline int hmem_scatter(const struct iovec *iov, size_t count, size_t offset,
			       const void *from, size_t len)
{
	if (hmem_is_among(iov, count))
		return hmem_copy_list(iov, count, offset, unconst(from), len, true);
	iov_scatter(iov, count, offset, from, len);
	return 0;
}

/* After a failure it leaves zeros. */
static inline int hmem_gather(void *to, const struct iovec *iov, size_t count, size_t offset,
			      size_t len)
{
	if (hmem_is_among(iov, count))
		return hmem_copy_list(iov, count, offset, to, len, false);
	iov_gather(to, iov, count, offset, len);
	return 0;
}

#endif
