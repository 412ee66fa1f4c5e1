/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/av.h"

#include "shm/core/addr.h"
#include "util/container.h"
#include "wire/av.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define PORTS_PER_CHECK 64

struct held_port {
	struct list in_entry;
	struct list in_av;
	struct shm_av_entry *entry;
	struct shm_seg_map *map;
};

static struct shm_av_entry *entry_at(const struct shm_av *av, size_t index)
{
	return index < av->capacity ? av->entries[index] : NULL;
}

static int put_entry(struct shm_av *av, size_t index, const char *name)
{
	struct shm_av_entry **entries =
		util_array_cover(av->entries, sizeof(void *), &av->capacity, index);
	const size_t name_size = strlen(name) + 1;
	struct shm_av_entry *entry = entries ? malloc(sizeof(*entry) + name_size) : NULL;

	if (entries)
		av->entries = entries;
	if (!entry)
		return -FI_ENOMEM;
	*entry = (struct shm_av_entry){ .reported = index };
	list_init(&entry->ports);
	memcpy(entry->name, name, name_size);
	util_table_insert(&av->by_id, &entry->node, shm_name_id(name));
	entries[index] = entry;
	av->count++;
	av->changes++;
	return 0;
}

static const struct wire_port *hold_port(struct shm_av *av, struct shm_av_entry *entry,
					 size_t context)
{
	struct held_port *held = shm_mappings_left(SHM_OPTIONAL) > 0 ? malloc(sizeof(*held)) : NULL;
	struct seg_fault fault;

	if (!held ||
	    shm_seg_map_open(&av->domain->fabric->seg_cache, WIRE_PORT_MAGIC,
			     shm_context_id(entry->node.hash, context), &held->map, &fault)) {
		free(held);
		return NULL;
	}
	held->entry = entry;
	list_append(&entry->ports, &held->in_entry);
	list_append(&av->ports, &held->in_av);
	return held->map->seg.mem;
}

/* A scalable endpoint has one of its own, and one for each receive and each transmit context. */
static void hold_ports(struct shm_av *av, struct shm_av_entry *entry)
{
	const struct wire_port *first = hold_port(av, entry, 0);

	if (!first || !first->owner.family)
		return;
	hold_port(av, entry, SHM_SCALABLE_PORT);
	for (size_t rx = 1; rx < SHM_CONTEXTS_MAX && hold_port(av, entry, rx); rx++)
		continue;
	for (size_t tx = 0; tx < SHM_CONTEXTS_MAX && hold_port(av, entry, SHM_CONTEXTS_MAX + tx);
	     tx++)
		continue;
}

static void drop_port(struct shm_av *av, struct held_port *held)
{
	shm_seg_map_close(&av->domain->fabric->seg_cache, held->map);
	list_cut(&held->in_entry);
	list_cut(&held->in_av);
	free(held);
}

/* A scalable endpoint's end shows in its own port, and not in a context's. */
static void note_close(const struct held_port *held)
{
	const struct wire_port *port = held->map->seg.mem;

	if ((load_acquire(&port->features) & WIRE_CLOSED) &&
	    (!port->owner.family ||
	     held->map->node.hash == shm_context_id(held->entry->node.hash, SHM_SCALABLE_PORT)))
		held->entry->closed = port->owner.incarnation;
}

bool shm_av_saw_close(struct shm_av *av, uint64_t id, uint64_t incarnation)
{
	bool closed = false;

	pthread_mutex_lock(&av->mutex);
	util_table_for_hash (node, &av->by_id, id) {
		struct shm_av_entry *entry = container_of(node, struct shm_av_entry, node);

		list_for_each (at, &entry->ports)
			note_close(container_of(at, struct held_port, in_entry));
		closed = entry->closed && (!incarnation || incarnation == entry->closed);
	}
	pthread_mutex_unlock(&av->mutex);
	return closed;
}

void shm_av_drop_dead_ports(struct shm_av *av, uint64_t deadline)
{
	if (pthread_mutex_trylock(&av->mutex))
		return;
	for (size_t left = PORTS_PER_CHECK; left && !list_empty(&av->ports) && os_now() < deadline;
	     left--) {
		struct held_port *held = list_first(&av->ports, struct held_port, in_av);

		list_move(&av->ports, &held->in_av);
		if (shm_seg_map_is_alive(held->map, SECOND))
			continue;
		note_close(held);
		drop_port(av, held);
	}
	pthread_mutex_unlock(&av->mutex);
}

static void drop_entry(struct shm_av *av, size_t index)
{
	list_for_each (at, &av->entries[index]->ports)
		drop_port(av, container_of(at, struct held_port, in_entry));
	util_table_remove(&av->by_id, &av->entries[index]->node);
	free(av->entries[index]);
	av->entries[index] = NULL;
	av->lowest_free = min_u64(av->lowest_free, index);
	av->count--;
	av->changes++;
}

void shm_av_destroy(struct shm_av *av)
{
	if (av->shared)
		shm_file_close(&av->file);
	for (size_t i = 0; i < av->capacity; i++)
		if (av->entries[i])
			drop_entry(av, i);
	free(av->entries);
	util_table_clear(&av->by_id);
	pthread_mutex_destroy(&av->mutex);
}

int shm_av_open_shared(struct shm_av *av, struct fi_av_attr *attr)
{
	const struct seg_params params = {
		.size = sizeof(struct wire_av),
		.reserve = offsetof(struct wire_av, addresses),
		.intent = attr->flags & FI_READ ? SEG_OPEN_ONLY : SEG_CREATE_OR_WAIT,
		.life = SEG_WHILE_USED,
	};
	struct seg_fault fault;
	int err;

	if (!*attr->name || attr->count > WIRE_AV_ENTRIES)
		return util_err(FI_EINVAL, FI_LOG_AV,
				"a named AV needs a name, and has at most %d entries",
				WIRE_AV_ENTRIES);
	err = shm_file_open(&av->file, WIRE_AV_MAGIC, hash_text(shm_files_namespace(), attr->name),
			    params, &fault);
	if (err == -ENOENT && (attr->flags & FI_READ))
		return util_err(FI_ENOENT, FI_LOG_AV,
				"no AV is called \"%s\": open it without FI_READ first",
				text_printable(attr->name).chars);
	if (err)
		return shm_file_failed(err, &fault);
	av->shared = av->file.seg.mem;
	if (!wire_header_fits(&av->shared->header, WIRE_AV_MAGIC, sizeof(*av->shared))) {
		shm_file_close(&av->file);
		return util_err(
			EPROTO, FI_LOG_AV,
			"the AV \"%s\" has another layout: run one release in every process",
			text_printable(attr->name).chars);
	}
	av->shared_changes = &av->shared->generation;
	attr->map_addr = av->shared->addresses;
	return 0;
}

/* Brings one entry up to date with the segment. */
static int read_entry(struct shm_av *av, size_t index)
{
	const struct wire_av_entry *shared = &av->shared->entries[index];
	const uint64_t step = load_acquire(&shared->step);
	const struct shm_av_entry *own = entry_at(av, index);
	char name[WIRE_NAME_MAX] = "";

	if (step % WIRE_AV_PHASES == WIRE_AV_IN_USE)
		memcpy(name, shared->name, sizeof(name) - 1);
	/* If it was removed meanwhile, the name may be torn. A new generation will follow. */
	atomic_thread_fence(memory_order_acquire);
	if (load_relaxed(&shared->step) != step)
		*name = '\0';
	if (step % WIRE_AV_PHASES == WIRE_AV_FREE)
		av->lowest_free = min_u64(av->lowest_free, index);
	if (own && !strcmp(own->name, name))
		return 0;
	if (own)
		drop_entry(av, index);
	return *name ? put_entry(av, index, name) : 0;
}

/* Reads the entries that have changed, as far as the journal has them. */
static void follow_journal(struct shm_av *av, uint64_t generation)
{
	while (av->generation < generation) {
		const uint64_t next = av->generation + 1;
		const uint64_t change = load_acquire(&av->shared->journal[next % WIRE_AV_JOURNAL]);
		const size_t index = change % WIRE_AV_ENTRIES;

		if (change / WIRE_AV_ENTRIES != next || index >= av->shared->count ||
		    read_entry(av, index))
			return;
		av->generation = next;
	}
}

static void lock_and_update(struct shm_av *av)
{
	bool whole = true;

	pthread_mutex_lock(&av->mutex);
	const uint64_t generation = av->shared ? load_acquire(&av->shared->generation) : 0;

	follow_journal(av, generation);
	if (!av->shared || generation == av->generation)
		return;
	for (size_t i = 0, count = min_u64(av->shared->count, WIRE_AV_ENTRIES); i < count; i++)
		whole &= !read_entry(av, i);
	if (whole)
		av->generation = generation;
}

static void publish_change(struct shm_av *av, size_t index)
{
	const uint64_t generation = atomic_fetch_add(&av->shared->generation, 1) + 1;

	store_release(&av->shared->journal[generation % WIRE_AV_JOURNAL],
		      generation * WIRE_AV_ENTRIES + index);
	read_entry(av, index);
}

void shm_av_remove(struct shm_av *av, size_t index)
{
	if (!av->shared) {
		drop_entry(av, index);
		return;
	}
	av->shared->addresses[index] = FI_ADDR_NOTAVAIL;
	wire_av_advance(&av->shared->entries[index], WIRE_AV_IN_USE);
	publish_change(av, index);
}

/* Takes the segment's first free entry from an index on. */
static int add_shared(struct shm_av *av, const char *name, size_t *index)
{
	for (; *index < WIRE_AV_ENTRIES; ++*index) {
		struct wire_av_entry *entry = &av->shared->entries[*index];
		uint64_t count = *index;

		if (entry_at(av, *index))
			continue;
		if (os_reserve(entry, sizeof(*entry)) ||
		    os_reserve(&av->shared->addresses[*index], sizeof(uint64_t)))
			return util_err(FI_ENOSPC, FI_LOG_AV,
					"no room for the AV: enlarge FI_SHM_DIR");
		atomic_compare_exchange_strong(&av->shared->count, &count, count + 1);
		if (!wire_av_advance(entry, WIRE_AV_FREE))
			continue;
		snprintf(entry->name, WIRE_NAME_MAX, "%s", name);
		av->shared->addresses[*index] = *index;
		wire_av_advance(entry, WIRE_AV_FILLING);
		publish_change(av, *index);
		if (entry_at(av, *index))
			return 0;
		shm_av_remove(av, *index);
		return util_no_memory(FI_LOG_AV);
	}
	return util_err(FI_ENOSPC, FI_LOG_AV, "a named AV has at most %d entries", WIRE_AV_ENTRIES);
}

int shm_av_add(struct shm_av *av, const char *name, bool was_alive, const fi_addr_t *reported,
	       fi_addr_t *addr)
{
	size_t index;
	int err;

	lock_and_update(av);
	while (entry_at(av, av->lowest_free))
		av->lowest_free++;
	index = av->lowest_free;
	if (av->shared)
		err = add_shared(av, name, &index);
	else
		err = put_entry(av, index, name) ? util_no_memory(FI_LOG_AV) : 0;
	if (!err) {
		av->entries[index]->was_alive = was_alive;
		av->entries[index]->reported = reported ? *reported : index;
		if (was_alive)
			hold_ports(av, av->entries[index]);
		av->lowest_free = index + 1;
		*addr = index;
	}
	pthread_mutex_unlock(&av->mutex);
	return err;
}

struct shm_av_entry *shm_av_lock_entry(struct shm_av *av, fi_addr_t addr)
{
	struct shm_av_entry *entry;

	lock_and_update(av);
	entry = entry_at(av, shm_av_index(av, addr));
	if (entry)
		return entry;
	pthread_mutex_unlock(&av->mutex);
	util_warn(FI_LOG_AV, "address %#" PRIx64 " is not in the AV: use one from fi_av_insert",
		  addr);
	return NULL;
}

bool shm_av_reverse(struct shm_av *av, uint64_t id, fi_addr_t *reported)
{
	struct util_node *oldest;

	lock_and_update(av);
	oldest = util_table_find(&av->by_id, id, NULL);
	*reported = oldest ? container_of(oldest, struct shm_av_entry, node)->reported :
			     FI_ADDR_NOTAVAIL;
	pthread_mutex_unlock(&av->mutex);
	return oldest;
}
