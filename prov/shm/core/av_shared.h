/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Named address vectors: keeps an AV's table in step with the segment that processes share. */
#ifndef SHM_CORE_AV_SHARED_H
#define SHM_CORE_AV_SHARED_H

#include "shm/core/domain.h"

int shm_av_shared_open(struct shm_av *av, struct fi_av_attr *attr);

/* In the calls below, the caller holds the AV's mutex. This one brings the table up to date. */
void shm_av_shared_read(struct shm_av *av);

/* These change both the segment and the table. An addition takes the first free entry from index
 * on. */
int shm_av_shared_add(struct shm_av *av, const char *name, size_t *index);
void shm_av_shared_remove(struct shm_av *av, size_t index);

#endif
