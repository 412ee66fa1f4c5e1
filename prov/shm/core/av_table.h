/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Looking up addresses. A map is a table too: an fi_addr_t is an index, with a context above it. */
#ifndef SHM_CORE_AV_TABLE_H
#define SHM_CORE_AV_TABLE_H

#include "shm/core/domain.h"

struct shm_address {
	uint64_t id;
	bool was_alive;
	char name[WIRE_NAME_MAX];
};

static inline size_t shm_av_index(const struct shm_av *av, fi_addr_t addr)
{
	return addr << av->context_bits >> av->context_bits;
}

static inline size_t shm_av_context(const struct shm_av *av, fi_addr_t addr)
{
	return av->context_bits ? addr >> (64 - av->context_bits) : 0;
}

/* Gives -FI_EINVAL, and logs it, if there is no such entry. */
int shm_av_get(struct shm_av *av, fi_addr_t addr, struct shm_address *address);

/* Whether an id has an entry, and what completions report for it. */
bool shm_av_reverse(struct shm_av *av, uint64_t id, fi_addr_t *reported);

/* Takes the AV's mutex, and brings the table up to date. */
void shm_av_lock(struct shm_av *av);

static inline void shm_av_unlock(struct shm_av *av)
{
	store_relaxed(&av->count, av->table.by_id.count);
	pthread_mutex_unlock(&av->mutex);
}

int shm_av_refuse_address(fi_addr_t addr);

#endif
