/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What libfi_shm has beside its public calls, for a program that is built with its source. */
#ifndef SEGMENT_LIBRARY_H
#define SEGMENT_LIBRARY_H

#include <fi_shm/segment.h>

/* As fi_shm_seg_fd(), but the descriptor is the caller's. */
int seg_handle_take_fd(struct fi_shm_seg *seg);

#endif
