/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/av_table.h"

#include "shm/core/av_shared.h"

#include <inttypes.h>

void shm_av_lock(struct shm_av *av)
{
	pthread_mutex_lock(&av->mutex);
	if (shm_av_is_named(av))
		shm_av_shared_read(av);
}

int shm_av_refuse_address(fi_addr_t addr)
{
	return util_err(FI_EINVAL, FI_LOG_AV,
			"address %#" PRIx64 " is not in the AV: use one from fi_av_insert", addr);
}

int shm_av_get(struct shm_av *av, fi_addr_t addr, struct shm_address *address)
{
	const struct util_av_entry *entry;

	shm_av_lock(av);
	entry = util_av_at(&av->table, shm_av_index(av, addr));
	if (entry) {
		address->id = entry->node.hash;
		address->was_alive = entry->was_alive;
		memcpy(address->name, entry->name, strlen(entry->name) + 1);
	}
	shm_av_unlock(av);
	return entry ? 0 : shm_av_refuse_address(addr);
}

bool shm_av_reverse(struct shm_av *av, uint64_t id, fi_addr_t *reported)
{
	const struct util_av_entry *entry;

	shm_av_lock(av);
	entry = util_av_find(&av->table, id);
	*reported = entry ? entry->reported : FI_ADDR_NOTAVAIL;
	shm_av_unlock(av);
	return entry;
}
