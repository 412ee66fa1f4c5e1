/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Window: an access by loads and stores, in our own mapping of the file that a region lies in. */
#include "os/backing.h"
#include "shm/core/comp.h"
#include "shm/proto/access.h"
#include "shm/proto/protocols.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/remote.h"
#include "util/atomic.h"

#include <stdlib.h>

#define MAPPED_BETWEEN_PRUNINGS 16
/* With the budget used up, each pruning makes this much room for other regions. */
#define EVICTED_PER_PRUNING 16
#define ATOMIC_BATCH 256

struct window {
	struct list link;
	struct util_node node;
	struct shm_remote_range region;
	/* NULL if it could not be mapped. */
	char *start;
	struct os_mapping mapping;
	struct os_pages *pages;
};

static void unmap(struct shm_peer *peer, struct window *window)
{
	if (window->start)
		os_unmap(&window->mapping);
	list_cut(&window->link);
	util_table_remove(&peer->windows.by_slot, &window->node);
	free(window->pages);
	free(window);
	shm_mappings_count(-1);
}

void shm_windows_prune(struct shm_peer *peer)
{
	const long left = shm_mappings_left(SHM_OPTIONAL);
	long to_evict = left > 0 ? 0 : EVICTED_PER_PRUNING - left;

	peer->windows.newly_mapped = 0;
	list_for_each (at, &peer->windows.list) {
		struct window *window = container_of(at, struct window, link);

		if (!window->start || !shm_remote_is_open(&window->region) ||
		    (to_evict && to_evict--))
			unmap(peer, window);
	}
}

static void reset(struct shm_peer *peer)
{
	list_for_each (at, &peer->windows.list)
		unmap(peer, container_of(at, struct window, link));
	util_table_clear(&peer->windows.by_slot);
}

static COLD struct window *map(struct shm_peer *peer, const struct shm_remote_range *region)
{
	struct os_backing backing = region->slot->backing;
	struct window *window =
		shm_mappings_left(SHM_OPTIONAL) > 0 ? calloc(1, sizeof(*window)) : NULL;

	if (!window)
		return NULL;
	shm_mappings_count(1);
	backing.path[sizeof(backing.path) - 1] = '\0';
	window->region = *region;
	window->pages = os_pages_new(region->region_len);
	if (window->pages && shm_remote_is_open(region))
		window->start =
			os_map_backing(&backing, region->region_len,
				       shm_env.has_group ? &shm_env.group : NULL, &window->mapping);
	list_append(&peer->windows.list, &window->link);
	util_table_insert(&peer->windows.by_slot, &window->node, hash_mix(region->slot_id, 0));
	peer->windows.newly_mapped++;
	return window;
}

static bool shows(const struct window *window, const struct shm_remote_range *region)
{
	return window->region.slot == region->slot &&
	       window->region.generation == region->generation &&
	       window->region.region_len == region->region_len;
}

static NOINLINE struct window *find_or_map(struct shm_peer *peer,
					   const struct shm_remote_range *region)
{
	util_table_for_hash (node, &peer->windows.by_slot, hash_mix(region->slot_id, 0)) {
		struct window *window = container_of(node, struct window, node);

		if (shows(window, region)) {
			list_move(&peer->windows.list, &window->link);
			return window;
		}
	}
	return map(peer, region);
}

static ALWAYS_INLINE struct window *window_for(struct shm_peer *peer,
					       const struct shm_remote_range *region)
{
	struct window *last = container_of(peer->windows.list.prev, struct window, link);

	return likely(!list_empty(&peer->windows.list) && shows(last, region)) ?
		       last :
		       find_or_map(peer, region);
}

bool shm_window_fits(struct shm_peer *peer, const struct shm_request *request)
{
	const union wire_access access = request->access;
	const size_t element = access.is_atomic ? util_atomic_size(access.datatype, access.op) : 1;

	/* A program that registers memory for each message would outrun the scan. */
	if (peer->windows.newly_mapped > MAPPED_BETWEEN_PRUNINGS + peer->windows.by_slot.count / 2)
		shm_windows_prune(peer);
	for (size_t i = 0; i < access.range_count; i++) {
		const struct shm_remote_range *range = &peer->remote.ranges[i];
		const struct window *window =
			range->flags & WIRE_MAPPABLE ? window_for(peer, range) : NULL;

		if (!window || !window->start ||
		    !util_atomic_is_lock_free(element, range->address + range->offset))
			return false;
	}
	return true;
}

/* A few elements at a time, so that their copies take little of the stack. */
static NOINLINE int apply_in_batches(const struct shm_request *request, const struct iovec *mapped)
{
	char operands[ATOMIC_BATCH];
	char comparands[ATOMIC_BATCH];
	char results[ATOMIC_BATCH] = { 0 };

	for (size_t done = 0; done < request->len; done += ATOMIC_BATCH) {
		const size_t len = min_u64(request->len - done, ATOMIC_BATCH);
		struct util_atomic atomic = { request->access.datatype, request->access.op,
					      operands, comparands, results };
		struct iovec parts[WIRE_IOV_MAX];
		const size_t count =
			iov_slice(parts, mapped, request->access.range_count, done, len);

		if (hmem_gather(operands, request->buffer.iov, request->buffer.count, done, len) ||
		    hmem_gather(comparands, request->comparands.iov, request->comparands.count,
				done, len))
			return -FI_EIO;
		for (size_t i = 0; i < count; i++)
			util_atomic_apply(&atomic, parts[i].iov_base, parts[i].iov_len);
		if (hmem_scatter(request->results.iov, request->results.count, done, results, len))
			return -FI_EIO;
	}
	return 0;
}

/* Only a device can fail. */
static int perform(const struct shm_request *request, const struct iovec *mapped)
{
	const struct shm_buffer *own = &request->buffer;
	int err = 0;

	if (request->access.is_atomic)
		return apply_in_batches(request, mapped);
	for (size_t i = 0, offset = 0; !err && i < request->access.range_count;
	     offset += mapped[i++].iov_len)
		err = request->access.fetches ?
			      hmem_scatter(own->iov, own->count, offset, mapped[i].iov_base,
					   mapped[i].iov_len) :
			      hmem_gather(mapped[i].iov_base, own->iov, own->count, offset,
					  mapped[i].iov_len);
	return err;
}

/* It is all or nothing, so it needs no op. A region that has just closed is looked up again. */
static int issue(struct shm_peer *peer, const struct shm_request *request, enum wire_copy_mode mode)
{
	const bool notifies = shm_access_needs_notice(peer, request, peer->remote.flags);
	struct iovec mapped[WIRE_IOV_MAX] = { 0 };
	int err = 0;

	if ((notifies && !shm_lane_reserve(peer, shm_ranges_size(request->access))) ||
	    shm_remote_acquire(peer, peer->remote.ranges, peer->remote.count))
		return -FI_EAGAIN;
	for (size_t i = 0; i < request->access.range_count && !err; i++) {
		const struct window *window = window_for(peer, &peer->remote.ranges[i]);

		mapped[i] = (struct iovec){ window->start + peer->remote.ranges[i].offset,
					    request->ranges[i].len };
		err = os_pages_reserve(window->pages, mapped[i].iov_base, mapped[i].iov_len,
				       shm_rights_for(request->access) & WIRE_MAY_WRITE);
	}
	if (!err)
		err = perform(request, mapped);
	shm_remote_release(peer, peer->remote.count);
	if (unlikely(err)) {
		shm_access_refuse(peer, request->flags, request->context, err);
		return 0;
	}
	if (notifies)
		shm_access_write_notice(peer, request, WIRE_WINDOW);
	shm_succeed_tx(peer->iface, request->flags, request->context);
	return 0;
}

/* The buffer's start, if it is in one piece of host memory, and else NULL. */
static ALWAYS_INLINE char *flat(const struct shm_buffer *buffer, size_t len)
{
	return hmem_is_flat(buffer->iov, buffer->count, 0, len) ? buffer->iov->iov_base : NULL;
}

int shm_window_again(struct shm_peer *peer, const struct shm_request *request)
{
	const struct window *window = container_of(peer->windows.list.prev, struct window, link);
	const struct shm_remote_range *region = &window->region;
	const union wire_access access = request->access;
	const uint32_t rights = shm_rights_for(access);
	const size_t len = request->len;
	const uint64_t offset = request->ranges->addr - region->base;
	char *own = flat(&request->buffer, len);
	struct util_atomic atomic = { access.datatype, access.op, own };

	if (access.range_count != 1 || request->ranges->key != region->key || !window->start ||
	    !own || (rights & ~region->flags) || request->ranges->addr < region->base ||
	    !range_fits(offset, len, region->region_len) ||
	    shm_access_needs_notice(peer, request, load_relaxed(&region->slot->flags)) ||
	    !shm_lane_may_be_bypassed(peer))
		return -FI_EAGAIN;
	if (access.is_atomic) {
		atomic.comparands = flat(&request->comparands, len);
		atomic.results = flat(&request->results, len);
		if (!util_atomic_is_lock_free(util_atomic_size(access.datatype, access.op),
					      region->address + offset) ||
		    (request->comparands.count && !atomic.comparands) ||
		    (access.fetches && !atomic.results))
			return -FI_EAGAIN;
	}
	char *target = window->start + offset;

	if (os_pages_reserve(window->pages, target, len, rights & WIRE_MAY_WRITE) ||
	    shm_remote_acquire(peer, region, 1))
		return -FI_EAGAIN;
	if (access.is_atomic)
		util_atomic_apply(&atomic, target, len);
	else
		copy_bytes(access.fetches ? own : target, access.fetches ? target : own, len);
	shm_remote_release(peer, 1);
	wire_count(&peer->iface->port->stats.modes[WIRE_MODE_WINDOW], len);
	shm_succeed_tx(peer->iface, request->flags, request->context);
	return 0;
}

const struct shm_proto shm_proto_window = {
	.kind = WIRE_WINDOW,
	.issue = issue,
	.on_first_record = shm_access_on_notice,
	.reset = reset,
};
