/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/mr_table.h"

#include "base/iov.h"

#include <search.h>

int shm_mr_table_init(struct shm_mr_table *regions)
{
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

static COLD void create_level(struct shm_mr_table *regions, uint32_t level)
{
	const struct seg_request request = {
		.size = wire_mr_table_size(level),
		.intent = SEG_CREATE_ONLY,
		.life = SEG_WITH_LIVENESS,
		.init = init_table,
	};
	struct seg_fault fault;

	if (shm_files_have_room() &&
	    !shm_file_open(&regions->levels[level], WIRE_MR_MAGIC,
			   wire_mr_table_id(regions->id, level), request, &fault) &&
	    level)
		store_release(
			&((struct wire_mr_table *)regions->levels[level - 1].seg.mem)->has_next, 1);
}

static struct wire_mr_table *level_of(struct shm_mr_table *regions, uint32_t level)
{
	if (!regions->levels[level].seg.mem)
		create_level(regions, level);
	return regions->levels[level].seg.mem;
}

/* A region for local use has no key of its own, so RTSs name it by one that nobody would pick. */
static uint64_t key_of(const struct util_mr *mr)
{
	return util_mr_is_remote(mr) ? mr->fid.key : hash_mix((uintptr_t)mr, mr->len);
}

/* A peer's mapping does not follow ours, so the program must have promised that the pages stay. */
static bool may_be_window(const struct util_mr *mr)
{
	return mr->len && !hmem_is_device(mr->iov->iov_base) &&
	       (mr->domain->mr_mode & FI_MR_ALLOCATED ? shm_env.windows_if_promised :
							shm_env.windows_unpromised);
}

static void fill_slot(struct wire_mr *slot, const struct util_mr *mr)
{
	uint32_t access = mr->access & FI_REMOTE_READ ? WIRE_MAY_READ : 0;

	access |= mr->access & FI_REMOTE_WRITE ? WIRE_MAY_WRITE : 0;
	access |= mr->cntr ? WIRE_COUNTED : 0;
	access |= may_be_window(mr) ? WIRE_MAPPABLE : 0;
	if (hmem_is_device(mr->iov->iov_base)) {
		access |= WIRE_DEVICE;
		slot->handle.id = 0;
		if (!shm_env.disable_p2p)
			hmem_export(mr->iov->iov_base, mr->len, &slot->handle);
	}
	/* Releases, so that whoever reads a new field also sees that the old generation ended. */
	store_release(&slot->access, access);
	store_release(&slot->key, key_of(mr));
	store_release(&slot->base, mr->base);
	store_release(&slot->address, (uintptr_t)hmem_unmark(mr->iov->iov_base));
	store_release(&slot->len, mr->len);
	store_release(&slot->generation, load_relaxed(&slot->generation) + 1);
}

static void claim_slot(struct shm_mr_table *regions, struct util_mr *mr)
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
			fill_slot(mr->slot, mr);
			return;
		}
	}
	util_warn(FI_LOG_MR,
		  "no room to publish a region, so accesses to it wait for this process to "
		  "poll: enlarge FI_SHM_DIR, or keep to mr_cnt regions");
}

/* Ranges that overlap count as equal, so the tree holds only one of them. */
static int by_address(const void *a, const void *b)
{
	const struct iovec *x = a;
	const struct iovec *y = b;

	if ((uintptr_t)x->iov_base + x->iov_len <= (uintptr_t)y->iov_base)
		return -1;
	return (uintptr_t)y->iov_base + y->iov_len <= (uintptr_t)x->iov_base;
}

void shm_mr_publish(struct util_mr *mr)
{
	struct shm_mr_table *regions = &shm_domain_of(mr->domain)->mr_table;
	const bool for_sends = mr->len >= SHM_WINDOW_SENDS_FROM && may_be_window(mr);

	if (mr->iov_count != 1 || (!util_mr_is_remote(mr) && !for_sends))
		return;
	pthread_mutex_lock(&mr->domain->mr_mutex);
	mr->examined = !may_be_window(mr);
	claim_slot(regions, mr);
	if (for_sends && mr->slot) {
		struct iovec *const *node = tsearch(mr->iov, &regions->tree, by_address);

		mr->in_tree = node && *node == mr->iov;
		store_relaxed(&regions->tree_size, load_relaxed(&regions->tree_size) + mr->in_tree);
	}
	pthread_mutex_unlock(&mr->domain->mr_mutex);
}

static void leave_tree(struct shm_mr_table *regions, struct util_mr *mr)
{
	if (mr->in_tree)
		tdelete(mr->iov, &regions->tree, by_address);
	store_relaxed(&regions->tree_size, load_relaxed(&regions->tree_size) - mr->in_tree);
	mr->in_tree = false;
}

void shm_mr_unpublish(struct util_mr *mr)
{
	pthread_mutex_lock(&mr->domain->mr_mutex);
	atomic_fetch_add(&mr->slot->generation, 1);
	mr->slot = NULL;
	leave_tree(&shm_domain_of(mr->domain)->mr_table, mr);
	pthread_mutex_unlock(&mr->domain->mr_mutex);
}

/* Reads through this process's mappings, which is why a registration does not. */
static COLD void examine(struct util_mr *mr)
{
	struct shm_mr_table *regions = &shm_domain_of(mr->domain)->mr_table;
	struct os_backing backing;
	const bool found = !os_find_backing(0, (uintptr_t)mr->iov->iov_base, mr->len, &backing);

	mr->examined = true;
	if (found) {
		mr->slot->backing = backing;
		atomic_fetch_or(&mr->slot->access, WIRE_HAS_BACKING);
		return;
	}
	store_relaxed(&mr->slot->without_backing, load_relaxed(&mr->slot->generation));
	leave_tree(regions, mr);
}

void shm_mr_publish_backing(struct util_mr *mr)
{
	pthread_mutex_lock(&mr->domain->mr_mutex);
	if (!mr->examined && mr->slot)
		examine(mr);
	pthread_mutex_unlock(&mr->domain->mr_mutex);
}

bool shm_mr_find_window(struct shm_domain *domain, const struct iovec *buffer,
			struct wire_rma_iov *window)
{
	struct iovec *const *node;
	bool found = false;

	if (buffer->iov_len < SHM_WINDOW_SENDS_FROM || !load_relaxed(&domain->mr_table.tree_size))
		return false;
	pthread_mutex_lock(&domain->util.mr_mutex);
	node = tfind(buffer, &domain->mr_table.tree, by_address);
	if (node) {
		struct util_mr *mr = container_of(*node, struct util_mr, iov);
		const uint64_t offset = (uintptr_t)buffer->iov_base - (uintptr_t)mr->iov->iov_base;

		if (!mr->examined)
			examine(mr);
		found = mr->in_tree && range_fits(offset, buffer->iov_len, mr->len);
		if (found)
			*window = (struct wire_rma_iov){ mr->base + offset, buffer->iov_len,
							 key_of(mr) };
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

static bool allows(const struct util_mr *mr, const struct wire_rma_iov *rma_iov, uint64_t rights)
{
	return !(rights & ~mr->access) && rma_iov->addr >= mr->base &&
	       range_fits(rma_iov->addr - mr->base, rma_iov->len, mr->len);
}

void *shm_mr_resolve_fast(struct shm_iface *iface, const struct wire_rma_iov *rma_iov,
			  uint64_t rights)
{
	const struct util_mr *mr = find_region(iface, rma_iov->key);
	struct os_pages *pages = mr ? load_acquire(&mr->pages) : NULL;

	if (!pages || mr->iov_count != 1 || hmem_is_device(mr->iov->iov_base) ||
	    load_relaxed(&mr->cntr) || !allows(mr, rma_iov, rights))
		return NULL;
	char *start = (char *)mr->iov->iov_base + (rma_iov->addr - mr->base);

	return os_pages_reserve(pages, start, rma_iov->len, rights & FI_REMOTE_WRITE) ? NULL :
											start;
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
		if (!allows(mr, &rma_iovs[i], rights))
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
