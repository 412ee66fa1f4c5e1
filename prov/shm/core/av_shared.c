/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/av_shared.h"

#include "shm/core/addr.h"
#include "wire/av.h"

#include <errno.h>
#include <stdio.h>

static int init_shared_av(void *mem, size_t size, void *arg)
{
	wire_header_init(&((struct wire_av *)mem)->header, WIRE_AV_MAGIC, size);
	return 0;
}

int shm_av_shared_open(struct shm_av *av, struct fi_av_attr *attr)
{
	const struct seg_request request = {
		.size = sizeof(struct wire_av),
		.reserve = offsetof(struct wire_av, addresses),
		.intent = attr->flags & FI_READ ? SEG_OPEN_ONLY : SEG_CREATE_OR_WAIT,
		.life = SEG_WHILE_USED,
		.init = init_shared_av,
	};
	struct seg_fault fault;
	struct wire_av *shared_av;
	int err;

	if (!*attr->name || attr->count > WIRE_AV_ENTRIES)
		return util_err(FI_EINVAL, FI_LOG_AV,
				"a named AV needs a name, and has at most %d entries",
				WIRE_AV_ENTRIES);
	err = shm_file_open(&av->shared_av, WIRE_AV_MAGIC,
			    hash_text(shm_files_namespace(), attr->name), request, &fault);
	if (err == -ENOENT && (attr->flags & FI_READ))
		return util_err(FI_ENOENT, FI_LOG_AV,
				"no AV is called \"%s\": open it without FI_READ first",
				text_printable(attr->name).chars);
	if (err)
		return shm_file_failed(err, &fault);
	shared_av = av->shared_av.seg.mem;
	if (!wire_header_fits(&shared_av->header, WIRE_AV_MAGIC, sizeof(*shared_av))) {
		shm_file_close(&av->shared_av);
		return util_err(
			EPROTO, FI_LOG_AV,
			"the AV \"%s\" has another layout: run one release in every process",
			text_printable(attr->name).chars);
	}
	attr->map_addr = shared_av->addresses;
	return 0;
}

static struct wire_av *shared_av_of(const struct shm_av *av)
{
	return av->shared_av.seg.mem;
}

/* Brings one entry of the table up to date. False if there is no memory for it. */
static bool read_entry(struct shm_av *av, size_t index)
{
	const struct wire_av_entry *shared = &shared_av_of(av)->entries[index];
	const uint64_t step = load_acquire(&shared->step);
	struct util_av_entry *own = util_av_at(&av->table, index);
	char name[WIRE_NAME_MAX] = "";

	if (step % WIRE_AV_PHASES == WIRE_AV_IN_USE)
		memcpy(name, shared->name, sizeof(name) - 1);
	/* If it was removed meanwhile, the name may be torn. A new generation will follow. */
	atomic_thread_fence(memory_order_acquire);
	if (load_relaxed(&shared->step) != step)
		*name = '\0';
	if (own && !strcmp(own->name, name))
		return true;
	if (own)
		util_av_remove(&av->table, own);
	return !*name || util_av_add(&av->table, index, shm_name_id(name), name);
}

void shm_av_shared_read(struct shm_av *av)
{
	const uint64_t generation = load_acquire(&shared_av_of(av)->generation);
	bool whole = true;

	if (generation == av->generation)
		return;
	for (size_t i = 0, count = min_u64(shared_av_of(av)->count, WIRE_AV_ENTRIES); i < count;
	     i++)
		whole &= read_entry(av, i);
	if (whole)
		av->generation = generation;
	av->epoch++;
}

/* If the change was the only one, the other entries need not be read again. */
static void publish_change(struct shm_av *av, size_t index)
{
	const bool only = atomic_fetch_add(&shared_av_of(av)->generation, 1) == av->generation;

	if (read_entry(av, index) && only)
		av->generation++;
}

static int claim_entry(struct wire_av *shared_av, size_t *index)
{
	for (; *index < WIRE_AV_ENTRIES; ++*index) {
		struct wire_av_entry *entry = &shared_av->entries[*index];
		uint64_t count = *index;

		if (os_reserve(entry, sizeof(*entry)) ||
		    os_reserve(&shared_av->addresses[*index], sizeof(*shared_av->addresses)))
			return util_err(FI_ENOSPC, FI_LOG_AV,
					"no room for the AV: enlarge FI_SHM_DIR");
		atomic_compare_exchange_strong(&shared_av->count, &count, count + 1);
		if (wire_av_advance(entry, WIRE_AV_FREE))
			return 0;
	}
	return util_err(FI_ENOSPC, FI_LOG_AV, "a named AV has at most %d entries", WIRE_AV_ENTRIES);
}

void shm_av_shared_remove(struct shm_av *av, size_t index)
{
	shared_av_of(av)->addresses[index] = FI_ADDR_NOTAVAIL;
	wire_av_advance(&shared_av_of(av)->entries[index], WIRE_AV_IN_USE);
	publish_change(av, index);
}

int shm_av_shared_add(struct shm_av *av, const char *name, size_t *index)
{
	struct wire_av *shared_av = shared_av_of(av);
	const int err = claim_entry(shared_av, index);

	if (err)
		return err;
	snprintf(shared_av->entries[*index].name, WIRE_NAME_MAX, "%s", name);
	shared_av->addresses[*index] = *index;
	wire_av_advance(&shared_av->entries[*index], WIRE_AV_FILLING);
	publish_change(av, *index);
	if (util_av_at(&av->table, *index))
		return 0;
	shm_av_shared_remove(av, *index);
	return util_no_memory(FI_LOG_AV);
}
