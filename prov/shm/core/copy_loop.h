/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* From a few KiB on, libc copies by `rep movsb`. On lines that another core has had, some
   processors run that at a third of a vector loop's speed, and others at three times. So each end
   of a lane times both. */
#ifndef SHM_CORE_COPY_LOOP_H
#define SHM_CORE_COPY_LOOP_H

#include "base/bytes.h"
#include "shm/core/chooser.h"

/* Zeros start with libc. */
struct shm_copy_loop {
	uint8_t untimed;
	struct shm_chooser chooser;
};

void shm_copy_long(struct shm_copy_loop *loop, void *to, const void *from, size_t len);

/* Copies to or from a record's body. */
static ALWAYS_INLINE void shm_copy_body(struct shm_copy_loop *loop, void *to, const void *from,
					size_t len)
{
	if (len > 2 * KIB)
		shm_copy_long(loop, to, from, len);
	else
		copy_bytes(to, from, len);
}

#endif
