/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Our mappings of a peer's device memory. */
#include "shm/transport/copy.h"

#include <stdlib.h>

#define MOST_MAPPINGS 256
#define IDLE_SCANS 4

struct entry {
	struct list link;
	struct wire_device_handle handle;
	struct hmem_mapping mapping;
	/* A failure is kept too, so that each message does not try again. */
	bool is_mapped;
	unsigned int idle_scans;
};

static struct entry *entry_of(struct list *link)
{
	return container_of(link, struct entry, link);
}

static void drop(struct entry *entry)
{
	if (entry->is_mapped)
		hmem_unmap(&entry->mapping);
	list_cut(&entry->link);
	free(entry);
}

static bool overlap(const struct wire_device_handle *a, const struct wire_device_handle *b)
{
	return a->base - b->base < b->len || b->base - a->base < a->len;
}

static COLD struct entry *add(struct shm_peer *peer, const struct wire_device_handle *handle,
			      const struct hmem_device *device)
{
	const struct os_process *self = &peer->iface->domain->fabric->self;
	const struct os_process *owner = &peer->session.process;
	struct entry *entry = malloc(sizeof(*entry));
	size_t count = 0;

	/* What was at those addresses has been freed, and the driver maps nothing there until we
	 * let go. */
	list_for_each (at, &peer->ipc_cache) {
		if (entry_of(at)->handle.id != handle->id && overlap(&entry_of(at)->handle, handle))
			drop(entry_of(at));
		else
			count++;
	}
	if (count == MOST_MAPPINGS)
		drop(entry_of(peer->ipc_cache.next));
	if (!entry)
		return NULL;
	*entry = (struct entry){ .handle = *handle,
				 .mapping = { device, .is_own = owner->pid == self->pid &&
								owner->pid_namespace ==
									self->pid_namespace } };
	entry->is_mapped = hmem_map(&entry->mapping, handle);
	list_append(&peer->ipc_cache, &entry->link);
	return entry;
}

const struct hmem_mapping *shm_ipc_map(struct shm_peer *peer,
				       const struct wire_device_handle *handle, uint64_t address,
				       size_t len, const void *own)
{
	const struct hmem_device *device =
		handle->id && range_fits(address - handle->base, len, handle->len) &&
				shm_ipc_may_work(peer) ?
			hmem_device_for_mapping(&peer->iface->domain->hmem, own) :
			NULL;
	struct entry *entry = NULL;

	if (!device)
		return NULL;
	for (struct list *at = peer->ipc_cache.prev; !entry && at != &peer->ipc_cache;
	     at = at->prev)
		if (entry_of(at)->handle.id == handle->id && entry_of(at)->mapping.device == device)
			entry = entry_of(at);
	if (!entry)
		entry = add(peer, handle, device);
	if (!entry)
		return NULL;
	entry->idle_scans = 0;
	list_move(&peer->ipc_cache, &entry->link);
	return entry->is_mapped && entry->handle.len == handle->len ? &entry->mapping : NULL;
}

void shm_ipc_cache_prune(struct shm_peer *peer)
{
	list_for_each (at, &peer->ipc_cache)
		if ((!peer->copy.payload || peer->copy.mapping != &entry_of(at)->mapping) &&
		    ++entry_of(at)->idle_scans > IDLE_SCANS)
			drop(entry_of(at));
}

void shm_ipc_cache_reset(struct shm_peer *peer)
{
	list_for_each (at, &peer->ipc_cache)
		drop(entry_of(at));
}
