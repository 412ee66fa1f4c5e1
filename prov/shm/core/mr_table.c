/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/mr_table.h"

#include "base/iov.h"

int shm_mr_table_init(struct shm_mr_table *regions)
{
	list_init(&regions->mappable);
	return os_random(&regions->id);
}

void shm_mr_table_destroy(struct shm_mr_table *regions)
{
	for (size_t i = 0; i < WIRE_MR_LEVELS && regions->levels[i].seg.mem; i++)
		shm_file_close(&regions->levels[i]);
}

static int init_table(void *mem, size_t size, void *arg)
{
	struct wire_mr_table *table = mem;

	wire_header_init(&table->header, WIRE_MR_MAGIC, size);
	for (size_t i = 0; i < size / sizeof(*table->slots) - 1; i++)
		store_relaxed(&table->slots[i].generation, UINT32_MAX - 3);
	return 0;
}

static struct wire_mr_table *level_of(struct shm_mr_table *regions, uint32_t level)
{
	const struct seg_request request = {
		.size = wire_mr_table_size(level),
		.intent = SEG_CREATE_ONLY,
		.life = SEG_WITH_LIVENESS,
		.init = init_table,
	};
	struct shm_file *file = &regions->levels[level];
	struct seg_fault fault;

	if (!file->seg.mem && shm_files_have_room() &&
	    !shm_file_open(file, WIRE_MR_MAGIC, wire_mr_table_id(regions->id, level), request,
			   &fault) &&
	    level)
		store_release(
			&((struct wire_mr_table *)regions->levels[level - 1].seg.mem)->has_next, 1);
	return file->seg.mem;
}

/* A region for local use has no key of its own, so RTSs name it by one that nobody would pick. */
static uint64_t key_of(const struct util_mr *mr)
{
	return util_mr_is_remote(mr) ? mr->fid.key : hash_mix((uintptr_t)mr, mr->len);
}

static void fill_slot(struct wire_mr *slot, const struct util_mr *mr,
		      const struct os_backing *backing)
{
	uint32_t access = mr->access & FI_REMOTE_READ ? WIRE_MAY_READ : 0;

	access |= mr->access & FI_REMOTE_WRITE ? WIRE_MAY_WRITE : 0;
	access |= mr->cntr ? WIRE_COUNTED : 0;
	if (backing) {
		access |= WIRE_MAPPABLE;
		slot->device = backing->device;
		slot->inode = backing->inode;
		slot->offset = backing->offset;
		memcpy(slot->path, backing->path, strlen(backing->path) + 1);
	}
	/* Releases, so that whoever reads a new field also sees that the old generation ended. */
	store_release(&slot->access, access);
	store_release(&slot->key, key_of(mr));
	store_release(&slot->base, mr->base);
	store_release(&slot->address, (uintptr_t)mr->iov->iov_base);
	store_release(&slot->len, mr->len);
	atomic_fetch_add(&slot->generation, 1);
}

static bool claim_slot(struct shm_mr_table *regions, struct util_mr *mr)
{
	struct wire_mr_table *table;

	for (uint32_t level = 0; level < WIRE_MR_LEVELS && (table = level_of(regions, level));
	     level++) {
		for (uint32_t probe = 0; probe < WIRE_MR_PROBES; probe++) {
			const uint32_t slot = wire_mr_slot(key_of(mr), level, probe);

			if (wire_mr_is_open(&table->slots[slot]))
				continue;
			mr->slot = &table->slots[slot];
			mr->slot_bits |= wire_mr_bit(slot);
			return true;
		}
	}
	return false;
}

/* A peer's mapping does not follow ours, so the program must have promised that the pages stay. */
static bool may_be_window(const struct util_mr *mr)
{
	return mr->len && (mr->domain->mr_mode & FI_MR_ALLOCATED ? shm_env.windows_if_promised :
								   shm_env.windows_unpromised);
}

void shm_mr_publish(struct util_mr *mr)
{
	struct shm_mr_table *regions = &shm_domain_of(mr->domain)->mr_table;
	struct os_backing backing;
	bool mappable;

	if (mr->iov_count != 1 || (!util_mr_is_remote(mr) && mr->len < SHM_WINDOW_SENDS_FROM))
		return;
	mappable = may_be_window(mr) && os_find_backing(mr->iov->iov_base, mr->len, &backing) &&
		   strlen(backing.path) < WIRE_PATH_MAX;
	if (!mappable && !util_mr_is_remote(mr))
		return;

	pthread_mutex_lock(&mr->domain->mr_mutex);
	if (claim_slot(regions, mr))
		fill_slot(mr->slot, mr, mappable ? &backing : NULL);
	else
		util_warn(FI_LOG_MR,
			  "no room to publish a region, so accesses to it wait for this process to "
			  "poll: enlarge FI_SHM_DIR, or keep to mr_cnt regions");
	if (mr->slot && mappable) {
		list_append(&regions->mappable, &mr->mappable);
		regions->any_mappable = true;
	}
	pthread_mutex_unlock(&mr->domain->mr_mutex);
}

void shm_mr_unpublish(struct util_mr *mr)
{
	struct shm_mr_table *regions = &shm_domain_of(mr->domain)->mr_table;

	pthread_mutex_lock(&mr->domain->mr_mutex);
	atomic_fetch_add(&mr->slot->generation, 1);
	mr->slot = NULL;
	list_remove(&mr->mappable);
	regions->any_mappable = !list_empty(&regions->mappable);
	pthread_mutex_unlock(&mr->domain->mr_mutex);
}

bool shm_mr_find_window(struct shm_domain *domain, const struct iovec *buffer,
			struct wire_rma_iov *window)
{
	bool found = false;

	if (buffer->iov_len < SHM_WINDOW_SENDS_FROM ||
	    !load_relaxed(&domain->mr_table.any_mappable))
		return false;
	pthread_mutex_lock(&domain->util.mr_mutex);
	list_for_each (at, &domain->mr_table.mappable) {
		const struct util_mr *mr = container_of(at, struct util_mr, mappable);
		const uint64_t offset = (uintptr_t)buffer->iov_base - (uintptr_t)mr->iov->iov_base;

		found = range_fits(offset, buffer->iov_len, mr->len);
		if (found) {
			*window = (struct wire_rma_iov){ mr->base + offset, buffer->iov_len,
							 key_of(mr) };
			break;
		}
	}
	pthread_mutex_unlock(&domain->util.mr_mutex);
	return found;
}

void shm_mr_forget_recent(struct shm_iface *iface)
{
	memset(iface->recent_mrs, 0, sizeof(iface->recent_mrs));
}

/* Each endpoint remembers a few, so that contexts do not meet at the domain's mutex. */
static struct util_mr *find_region(struct shm_iface *iface, uint64_t key)
{
	struct util_mr **recent = &iface->recent_mrs[key % SHM_RECENT_MRS];

	if (!*recent || (*recent)->fid.key != key)
		*recent = util_mr_find(&iface->domain->util, key);
	return *recent;
}

int shm_mr_resolve(struct shm_iface *iface, struct shm_rma_target *target,
		   const struct wire_rma_iov *rma_iovs, size_t count, uint64_t rights)
{
	size_t iov_count = 0;

	target->region_count = 0;
	target->iov_count = 0;
	for (size_t i = 0; i < count; i++) {
		struct util_mr *mr = find_region(iface, rma_iovs[i].key);

		if (!mr)
			return FI_ENOKEY;
		if ((rights & ~mr->access) || rma_iovs[i].addr < mr->base ||
		    !range_fits(rma_iovs[i].addr - mr->base, rma_iovs[i].len, mr->len))
			return FI_EACCES;
		target->regions[i] = mr;
		iov_count += iov_slice(target->iov + iov_count, mr->iov, mr->iov_count,
				       rma_iovs[i].addr - mr->base, rma_iovs[i].len);
		target->iov_ends[i] = (uint8_t)iov_count;
	}
	target->region_count = count;
	target->iov_count = iov_count;
	return 0;
}
