/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Copies of a message's bytes, which are often few, or in another core's cache, or scattered. */
#ifndef BASE_BYTES_H
#define BASE_BYTES_H

#include "base/compiler.h"

#include <string.h>
#include <sys/uio.h>

/* Copies up to 32 bytes as two overlapping moves, which is cheaper than a call. */
static ALWAYS_INLINE void copy_short(void *to, const void *from, size_t len)
{
	char *out = to;
	const char *in = from;

	if (len >= 16) {
		memcpy(out, in, 16);
		memcpy(out + len - 16, in + len - 16, 16);
	} else if (len >= 8) {
		memcpy(out, in, 8);
		memcpy(out + len - 8, in + len - 8, 8);
	} else if (len >= 4) {
		memcpy(out, in, 4);
		memcpy(out + len - 4, in + len - 4, 4);
	} else if (len) {
		out[0] = in[0];
		out[len / 2] = in[len / 2];
		out[len - 1] = in[len - 1];
	}
}

/* The buffers of an empty copy may be NULL. */
static ALWAYS_INLINE void copy_bytes(void *to, const void *from, size_t len)
{
	if (len <= 32)
		copy_short(to, from, len);
	else
		memcpy(to, from, len);
}

/* The same by a loop of vector moves, where there is one that libc would not use. */
void copy_by_vectors(void *to, const void *from, size_t len);

/* The part of one entry that lies in a range. Moves the range on to the next entry. */
static inline struct iovec iov_clip(const struct iovec *entry, size_t *offset, size_t *len)
{
	const size_t skip = min_u64(*offset, entry->iov_len);
	const size_t take = min_u64(*len, entry->iov_len - skip);

	*offset -= skip;
	*len -= take;
	return (struct iovec){ take ? (char *)entry->iov_base + skip : NULL, take };
}

/* Describes a range of a list in at most count entries, and returns how many. */
static inline size_t iov_slice(struct iovec *slice, const struct iovec *iov, size_t count,
			       size_t offset, size_t len)
{
	size_t used = 0;

	for (size_t i = 0; i < count && len; i++) {
		const struct iovec part = iov_clip(&iov[i], &offset, &len);

		if (part.iov_len)
			slice[used++] = part;
	}
	return used;
}

#endif
