/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A worker as a target: it opens its regions, looks at what has landed, and closes them. */
#include "worker.h"

#include "base/bytes.h"

/* A region opens when an initiator is this many entries short of its first access. */
#define LOOKAHEAD 8

static struct registration *registration_of(struct life *life, const struct region *region)
{
	return &life->registrations[region - life->self->regions];
}

static void list_pieces(struct life *life, const struct region *region,
			struct iovec iov[PIECES_MAX])
{
	const struct buffer *pieces = registration_of(life, region)->pieces;

	for (size_t i = 0; i < region->piece_count; i++)
		iov[i] = (struct iovec){ pieces[i].bytes, pieces[i].size };
}

static size_t list_range(struct life *life, const struct entry *entry,
			 struct iovec range[PIECES_MAX])
{
	struct iovec pieces[PIECES_MAX];

	list_pieces(life, entry->region, pieces);
	return iov_slice(range, pieces, entry->region->piece_count, entry->offset, entry->size);
}

static void allocate(struct life *life, const struct region *region)
{
	struct buffer *pieces = registration_of(life, region)->pieces;
	/* No element of an atomic is cut in two. */
	const size_t step = round_up(region->size / region->piece_count + 1, sizeof(uint64_t));

	if (region->kind == REGION_WINDOW)
		*pieces = (struct buffer){ life->arena + region->arena_offset, region->size,
					   region->unmaps };
	else
		for (size_t i = 0; i < region->piece_count; i++)
			pieces[i] = buffer_new(step, region->unmaps);
}

static void put_old_bytes(struct life *life, const struct entry *entry)
{
	static char bytes[ACCESS_MAX];
	struct iovec range[PIECES_MAX];
	const size_t count = list_range(life, entry, range);

	test_fill(bytes, entry->size, entry_seed(entry, OLD_BYTES));
	for (size_t i = 0, done = 0; i < count; done += range[i++].iov_len)
		memcpy(range[i].iov_base, bytes + done, range[i].iov_len);
}

static void open_region(struct life *life, struct region *region)
{
	struct iovec iov[PIECES_MAX];

	allocate(life, region);
	for (const struct entry *entry = region->first_access; entry; entry = entry->next_in_region)
		if (!entry->reads_back)
			put_old_bytes(life, entry);
	list_pieces(life, region, iov);
	OK(fi_mr_regv(life->node.domain, iov, region->piece_count, FI_REMOTE_READ | FI_REMOTE_WRITE,
		      0, region->key, 0, &registration_of(life, region)->mr, NULL));
	region->granted_key = fi_mr_key(registration_of(life, region)->mr);
	region->base = test_owner() ? (uintptr_t)iov->iov_base : 0;
	region->state = REGION_OPEN;
}

/* Another thread's stores are ordered before this by way of a peer, which TSan cannot see. */
__attribute__((no_sanitize("thread"))) static void snoop(char *to, const volatile char *from,
							 size_t size)
{
	for (size_t i = 0; i < size; i++)
		to[i] = from[i];
}

static void inspect(struct life *life, struct entry *entry)
{
	static char bytes[ACCESS_MAX];
	struct iovec range[PIECES_MAX];
	const size_t count = list_range(life, entry, range);

	for (size_t i = 0, done = 0; i < count; done += range[i++].iov_len)
		snoop(bytes + done, range[i].iov_base, range[i].iov_len);
	entry->left = ledger_recognize(entry, bytes);
}

static void take_back(struct life *life, const struct region *region)
{
	for (struct entry *entry = region->first_access; entry; entry = entry->next_in_region)
		if (!entry->reads_back)
			inspect(life, entry);
	for (size_t i = 0; i < region->piece_count; i++)
		buffer_take_back(&registration_of(life, region)->pieces[i]);
}

/* Each access has had a completion which says that the provider is done with the memory. */
static bool is_quiet(const struct region *region)
{
	for (const struct entry *entry = region->first_access; entry; entry = entry->next_in_region)
		if ((entry->flags & FI_INJECT) ||
		    (entry->fate != FATE_DONE && entry->fate != FATE_CANCELLED))
			return false;
	return true;
}

static void close_region(struct life *life, struct region *region)
{
	const bool quiet = is_quiet(region);
	int result;

	region->state = REGION_CLOSING;
	/* A registration cache closes a region only after the program has freed its memory. */
	if (quiet)
		take_back(life, region);
	do
		result = fi_close(&registration_of(life, region)->mr->fid);
	while (result == -FI_EBUSY && !quiet && (life->ledger->traits & STOPS));
	if (result)
		ledger_fail(life->ledger, region->last_access,
			    "this entry's region cannot be closed");
	if (!quiet)
		take_back(life, region);
	region->state = REGION_CLOSED;
}

static bool has_ended(struct life *life, struct entry *entry)
{
	const enum fate fate = entry->fate;

	if (fate != FATE_DONE || !(entry->flags & FI_INJECT))
		return fate > FATE_POSTED;
	if (entry->left != NEW_BYTES)
		inspect(life, entry);
	return entry->left == NEW_BYTES;
}

static bool is_due_to_close(struct life *life, const struct region *region)
{
	if (region->closes_at)
		return region->closes_at->fate != FATE_PLANNED;
	for (struct entry *entry = region->first_access; entry; entry = entry->next_in_region)
		if (!has_ended(life, entry))
			return false;
	return true;
}

static size_t horizon_of(const struct ledger *ledger)
{
	size_t furthest = 0;

	for (int rank = 0; rank < ledger->worker_count; rank++)
		furthest = max_u64(furthest, ledger->workers[rank].next_entry);
	return furthest + LOOKAHEAD;
}

void regions_tend(struct life *life)
{
	struct worker *self = life->self;
	const size_t horizon = horizon_of(life->ledger);

	for (size_t i = life->oldest_region; i < self->region_count; i++) {
		struct region *region = &self->regions[i];

		if (region->first_access->index > horizon)
			break;
		if (region->state == REGION_PLANNED &&
		    (!region->succeeds || region->succeeds->state == REGION_CLOSED))
			open_region(life, region);
		else if (region->state == REGION_OPEN && is_due_to_close(life, region))
			close_region(life, region);
		if (i == life->oldest_region && region->state >= REGION_CLOSED)
			life->oldest_region++;
	}
}
