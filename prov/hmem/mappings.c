/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hmem/mappings.h"

#include "base/list.h"
#include "os/clock.h"

#include <stdlib.h>

#define MOST_MAPPINGS 1024
/* Of an idle mapping, which may keep memory that its owner has freed, and of a failure. */
#define LIFETIME (2 * SECOND)

struct entry {
	struct list link;
	struct os_process owner;
	struct wire_device_handle handle;
	struct hmem_mapping mapping;
	/* A failure is kept too, so that each message does not try again. Use does not prolong it.
	 */
	bool is_mapped;
	bool is_taken;
	uint64_t expires_at;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* From the one that has gone unused for longest. */
static struct list entries = { &entries, &entries };

static struct entry *entry_of(struct list *link)
{
	return container_of(link, struct entry, link);
}

static void drop(struct entry *entry)
{
	if (entry->is_mapped)
		entry->mapping.device->ops->unmap(&entry->mapping);
	list_cut(&entry->link);
	free(entry);
}

/* A cookie tells a process from a later one with its pid, but each of its fabrics has another. */
static bool have_one_pid(const struct os_process *a, const struct os_process *b)
{
	return a->pid == b->pid && a->pid_namespace == b->pid_namespace;
}

/* Its memory has been freed, and the driver maps nothing there until we let go. */
static bool is_replaced(const struct entry *old, const struct entry *by)
{
	const struct wire_device_handle *a = &old->handle;
	const struct wire_device_handle *b = &by->handle;

	return have_one_pid(&old->owner, &by->owner) && a->id != b->id &&
	       (a->base - b->base < b->len || b->base - a->base < a->len);
}

static COLD struct entry *add(const struct entry *wanted)
{
	struct entry *entry = malloc(sizeof(*entry));
	size_t count = 0;

	if (!entry)
		return NULL;
	for (struct list *at = entries.prev; at != &entries;) {
		struct entry *old = entry_of(at);

		at = at->prev;
		if (!old->is_taken && (is_replaced(old, wanted) || ++count >= MOST_MAPPINGS))
			drop(old);
	}
	*entry = *wanted;
	entry->is_mapped = !entry->mapping.device->ops->map(&entry->mapping, &entry->handle);
	entry->expires_at = os_coarse_now() + LIFETIME;
	list_append(&entries, &entry->link);
	return entry;
}

static struct entry *find(const struct hmem_device *device, const struct os_process *owner,
			  uint64_t id)
{
	for (struct list *at = entries.prev; at != &entries; at = at->prev) {
		struct entry *entry = entry_of(at);

		if (entry->handle.id == id && entry->owner.cookie == owner->cookie &&
		    entry->mapping.device == device && !entry->is_taken)
			return entry;
	}
	return NULL;
}

const struct hmem_mapping *hmem_mapping_take(const struct hmem_device *device,
					     const struct os_process *self,
					     const struct os_process *owner,
					     const struct wire_device_handle *handle)
{
	const struct hmem_mapping *mapping = NULL;

	pthread_mutex_lock(&mutex);
	struct entry *entry = find(device, owner, handle->id);

	if (!entry)
		entry = add(&(struct entry){
			.owner = *owner,
			.handle = *handle,
			.mapping = { device, .is_own = have_one_pid(owner, self) } });
	if (entry && entry->is_mapped && entry->handle.len == handle->len) {
		entry->is_taken = true;
		mapping = &entry->mapping;
	}
	pthread_mutex_unlock(&mutex);
	return mapping;
}

void hmem_mapping_put(const struct hmem_mapping *mapping)
{
	struct entry *entry = container_of(unconst(mapping), struct entry, mapping);

	pthread_mutex_lock(&mutex);
	entry->is_taken = false;
	entry->expires_at = os_coarse_now() + LIFETIME;
	list_move(&entries, &entry->link);
	pthread_mutex_unlock(&mutex);
}

void hmem_mappings_prune(const struct os_process *owner, uint64_t time)
{
	pthread_mutex_lock(&mutex);
	list_for_each (at, &entries) {
		struct entry *entry = entry_of(at);

		if (entry->owner.cookie == owner->cookie && !entry->is_taken &&
		    entry->expires_at <= time)
			drop(entry);
	}
	pthread_mutex_unlock(&mutex);
}
