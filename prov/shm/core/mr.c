/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/mr.h"

#include <inttypes.h>
#include <stdlib.h>

void shm_buffer_describe(struct wire_buffer *buffer, const struct iovec *iov, size_t count)
{
	*buffer = (struct wire_buffer){ 0 };
	for (size_t i = 0; i < count; i++) {
		buffer->parts[i].address = (uintptr_t)iov[i].iov_base;
		buffer->parts[i].len = iov[i].iov_len;
	}
}

struct shm_buffer shm_buffer_described(const struct wire_buffer *described)
{
	struct shm_buffer buffer = { 0 };

	for (size_t i = 0; i < WIRE_IOV_MAX; i++) {
		buffer.iov[buffer.count] =
			(struct iovec){ (void *)(uintptr_t)described->parts[i].address,
					described->parts[i].len };
		buffer.count += !!buffer.iov[buffer.count].iov_len;
	}
	return buffer;
}

int shm_mr_table_init(struct shm_mr_table *regions)
{
	pthread_mutex_init(&regions->mutex, NULL);
	util_table_init(&regions->by_key);
	return os_random(&regions->id);
}

void shm_mr_table_destroy(struct shm_mr_table *regions)
{
	wire_mr_view_destroy(&regions->view);
	if (regions->view.table)
		shm_file_close(&regions->file);
	util_table_clear(&regions->by_key);
	pthread_mutex_destroy(&regions->mutex);
}

static COLD struct wire_mr *add_level(struct shm_mr_table *regions, uint32_t level)
{
	const struct seg_params params = {
		.size = clamp_u64(seg_size_limit(), sizeof(struct wire_mr_table),
				  WIRE_MR_FILE_SIZE),
		.reserve = offsetof(struct wire_mr_table, first_level),
		.head = sizeof(struct wire_mr_table),
		.intent = SEG_CREATE_ONLY,
		.life = SEG_WITH_LIVENESS,
	};
	struct seg_fault fault;

	if (!regions->view.table &&
	    !shm_file_open(&regions->file, WIRE_MR_MAGIC, regions->id, params, &fault))
		regions->view =
			(struct wire_mr_view){ regions->file.seg.mem, &regions->file.seg.ref };
	/* Under a ulimit -f the file ends before the last levels. */
	if (!regions->view.table ||
	    (level && 2 * WIRE_MR_LEVEL_SIZE(level) > regions->file.seg.size) ||
	    !shm_files_have_room() || !wire_mr_level(&regions->view, level))
		return NULL;
	store_release(&regions->view.table->levels, level + 1);
	return regions->view.levels[level];
}

static void claim_slot(struct shm_mr_table *regions, struct shm_mr *mr)
{
	for (uint32_t level = 0; level < WIRE_MR_LEVELS; level++) {
		struct wire_mr *slots = regions->view.levels[level] ? regions->view.levels[level] :
								      add_level(regions, level);

		if (!slots)
			break;
		for (uint32_t probe = 0; probe < WIRE_MR_PROBES; probe++) {
			const uint32_t index = wire_mr_index(mr->fid.key, level, probe);

			if (!load_relaxed(&slots[index].flags)) {
				mr->slot = &slots[index];
				mr->slot_id = wire_mr_id(level, index);
				for (size_t i = 0; i < WIRE_VISITORS; i++)
					store_relaxed(&mr->slot->visitors[i], 0);
				return;
			}
		}
	}
	util_warn(FI_LOG_MR,
		  "no room to publish a region, so this process has to serve each access "
		  "to it: enlarge FI_SHM_DIR, or keep to mr_cnt regions");
}

/* Reads through this process's mappings, which a registration would rather not. */
static COLD void examine(struct shm_mr *mr)
{
	struct os_backing backing = { 0 };
	const bool found = !os_find_backing((uintptr_t)mr->buffer.iov->iov_base, mr->len, &backing);

	mr->slot->backing = backing;
	mr->unexamined = false;
	atomic_fetch_xor(&mr->slot->flags, WIRE_UNEXAMINED | (found ? WIRE_MAPPABLE : 0));
}

void shm_mr_examine_all(struct shm_mr_table *regions)
{
	pthread_mutex_lock(&regions->mutex);
	for (size_t i = 0; !regions->examines_all && i <= regions->by_key.mask; i++)
		list_for_each (at, &regions->by_key.buckets[i])
			if (container_of(at, struct shm_mr, node.link)->unexamined)
				examine(container_of(at, struct shm_mr, node.link));
	regions->examines_all = true;
	pthread_mutex_unlock(&regions->mutex);
}

/* A peer's mapping does not follow ours, so the program must have promised that the pages stay. */
static bool may_be_window(const struct shm_mr *mr)
{
	return mr->len && (mr->domain->mr_mode & FI_MR_ALLOCATED ? shm_env.windows_if_promised :
								   shm_env.windows_unpromised);
}

static void open_slot(struct shm_mr *mr)
{
	const struct iovec *iov = mr->buffer.iov;
	struct wire_mr *slot = mr->slot;
	uint32_t flags = mr->rights | (mr->cntr ? WIRE_COUNTED : 0);

	if (hmem_is_device(iov->iov_base)) {
		flags |= WIRE_DEVICE;
		slot->handle.id = 0;
		if (mr->buffer.count == 1 && !shm_env.disable_p2p)
			hmem_export(iov->iov_base, mr->len, &slot->handle);
	} else if (mr->buffer.count > 1) {
		flags |= WIRE_SCATTERED;
		shm_buffer_describe(&slot->buffer, iov, mr->buffer.count);
	} else if (may_be_window(mr)) {
		flags |= WIRE_UNEXAMINED;
		mr->unexamined = true;
	}
	/* Releases, so that whoever reads a new field also sees that the old generation ended. */
	store_release(&slot->flags, flags);
	store_release(&slot->key, mr->fid.key);
	store_release(&slot->base, mr->base);
	store_release(&slot->address, (uintptr_t)hmem_unmark(iov->iov_base));
	store_release(&slot->len, mr->len);
	if (mr->unexamined && mr->domain->mr_table.examines_all)
		examine(mr);
	atomic_fetch_add(&slot->generation, 1);
}

static void close_slot(struct shm_mr *mr)
{
	mr->unexamined = false;
	if (mr->slot && (load_relaxed(&mr->slot->generation) & 1))
		atomic_fetch_add(&mr->slot->generation, 1);
}

static struct shm_mr *find_listed(const struct shm_mr_table *regions, uint64_t key)
{
	util_table_for_hash (node, &regions->by_key, hash_mix(key, 0))
		if (container_of(node, struct shm_mr, node)->fid.key == key)
			return container_of(node, struct shm_mr, node);
	return NULL;
}

/* A region for local use has no key that matters, and programs give them all the same one. */
int shm_mr_publish(struct shm_mr *mr, uint64_t requested_key)
{
	struct shm_mr_table *regions = &mr->domain->mr_table;
	bool taken;

	pthread_mutex_lock(&regions->mutex);
	mr->fid.key = mr->domain->mr_mode & FI_MR_PROV_KEY ? ++regions->next_key : requested_key;
	taken = mr->rights && find_listed(regions, mr->fid.key);
	if (mr->rights && !taken) {
		util_table_insert(&regions->by_key, &mr->node, hash_mix(mr->fid.key, 0));
		claim_slot(regions, mr);
	}
	if (mr->slot)
		open_slot(mr);
	pthread_mutex_unlock(&regions->mutex);
	return taken ? util_err(FI_ENOKEY, FI_LOG_MR, "key %" PRIu64 " is in use: ask for another",
				requested_key) :
		       0;
}

void shm_mr_refresh(struct shm_mr *mr)
{
	pthread_mutex_lock(&mr->domain->mr_table.mutex);
	if (mr->pages)
		os_pages_forget(mr->pages);
	/* Peers keep only windows and handles. The kernel's copies go on, in the new pages. */
	if (mr->slot && !mr->closed &&
	    (may_be_window(mr) || hmem_is_device(mr->buffer.iov->iov_base))) {
		close_slot(mr);
		open_slot(mr);
	}
	pthread_mutex_unlock(&mr->domain->mr_table.mutex);
}

void shm_mr_withdraw(struct shm_mr *mr)
{
	pthread_mutex_lock(&mr->domain->mr_table.mutex);
	close_slot(mr);
	pthread_mutex_unlock(&mr->domain->mr_table.mutex);
}

void shm_mr_unlist(struct shm_mr *mr)
{
	pthread_mutex_lock(&mr->domain->mr_table.mutex);
	if (!atomic_exchange(&mr->closed, true))
		util_table_remove(&mr->domain->mr_table.by_key, &mr->node);
	pthread_mutex_unlock(&mr->domain->mr_table.mutex);
}

void shm_mr_release(struct shm_mr *mr)
{
	if (atomic_fetch_sub(&mr->holders, 1) > 1)
		return;
	/* Any sooner, a reference to this region could pass for one to the slot's next. */
	if (mr->slot)
		store_release(&mr->slot->flags, 0);
	free(mr->pages);
	free(mr);
}

void shm_mr_forget_recent(struct shm_iface *iface)
{
	memset(iface->recent_mrs, 0, sizeof(iface->recent_mrs));
}

static NOINLINE struct shm_mr *find_and_examine(const struct shm_iface *iface, uint64_t key)
{
	struct shm_mr_table *regions = &iface->domain->mr_table;
	const uint32_t server = iface->number * WIRE_LANE_COUNT;
	struct shm_mr *mr;

	pthread_mutex_lock(&regions->mutex);
	mr = find_listed(regions, key);
	if (mr && mr->server != server)
		mr->server = mr->server ? WIRE_CROWD : server;
	if (mr && mr->unexamined)
		examine(mr);
	pthread_mutex_unlock(&regions->mutex);
	return mr;
}

/* Each endpoint remembers a few, so that contexts do not meet at the table's mutex. */
static struct shm_mr *find_region(struct shm_iface *iface, uint64_t key)
{
	struct shm_mr **recent = &iface->recent_mrs[key % SHM_RECENT_MRS];

	if (!*recent || (*recent)->fid.key != key || load_relaxed(&(*recent)->unexamined))
		*recent = find_and_examine(iface, key);
	return *recent;
}

static bool allows(const struct shm_mr *mr, const struct wire_range *range, uint32_t rights)
{
	return !(rights & ~mr->rights) && range->addr >= mr->base &&
	       range_fits(range->addr - mr->base, range->len, mr->len);
}

static int reserve(struct shm_mr *mr, const struct iovec *part, uint32_t rights)
{
	struct os_pages *pages = load_acquire(&mr->pages);

	if (hmem_is_device(part->iov_base))
		return 0;
	if (unlikely(!pages)) {
		struct os_pages *own = os_pages_new(mr->len);

		if (!own)
			return -FI_EAGAIN;
		if (atomic_compare_exchange_strong(&mr->pages, &pages, own))
			pages = own;
		else
			free(own);
	}
	return os_pages_reserve(pages, part->iov_base, part->iov_len, rights & WIRE_MAY_WRITE);
}

void *shm_mr_resolve_fast(struct shm_iface *iface, const struct wire_range *range, uint32_t rights)
{
	struct shm_mr *mr = find_region(iface, range->key);

	if (!mr || mr->buffer.count != 1 || hmem_is_device(mr->buffer.iov->iov_base) ||
	    load_relaxed(&mr->cntr) || !allows(mr, range, rights))
		return NULL;
	const struct iovec part = { (char *)mr->buffer.iov->iov_base + (range->addr - mr->base),
				    range->len };

	return reserve(mr, &part, rights) ? NULL : part.iov_base;
}

int shm_mr_resolve(struct shm_iface *iface, struct shm_target *target,
		   const struct wire_range *ranges, size_t count, uint32_t rights, bool touches)
{
	size_t iov_count = 0;

	target->region_count = target->iov_count = 0;
	for (size_t i = 0; i < count; i++) {
		struct shm_mr *mr = target->regions[i] = find_region(iface, ranges[i].key);
		size_t part = iov_count;
		int err = 0;

		if (!mr || !allows(mr, &ranges[i], rights))
			return mr ? -FI_EACCES : -FI_ENOKEY;
		iov_count += iov_slice(target->iov + part, mr->buffer.iov, mr->buffer.count,
				       ranges[i].addr - mr->base, ranges[i].len);
		while (touches && !err && part < iov_count)
			err = reserve(mr, &target->iov[part++], rights);
		if (err)
			return err;
	}
	target->region_count = count;
	target->iov_count = iov_count;
	return 0;
}
