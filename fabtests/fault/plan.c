/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Draws an episode of the random tester: its workers, their operations and their regions. */
#include "ledger.h"

/* Accesses to a worker are spread over this many of its regions at a time. */
#define REGIONS_IN_USE 3
#define INJECT_MAX 4096
#define ATOMIC_MAX 2048
#define SPELLS_PER_WORKER 4
/* Longer than the provider leaves an access waiting. */
#define LONGEST_SPELL (30 * MILLISECOND)

static const struct shape {
	size_t entry_count;
	uint64_t longest_pause;
	size_t most_room_in_region;
	bool large;
} shapes[] = {
	[DENSE] = { ENTRIES_MAX, 400 * MICROSECOND, 64 * KIB },
	[BULKY] = { 48, 2 * MILLISECOND, 2 * MIB, true },
	[BURSTY] = { 48, 1, 2 * MIB, true },
	[TRICKLING] = { 220, 20 * MILLISECOND, 64 * KIB },
};

struct planner {
	struct ledger *ledger;
	const struct shape *shape;
	/* Operations are short, and ask for no special completion. */
	bool plain;
	bool fan_in;
	struct region *in_use[WORKERS_MAX][REGIONS_IN_USE];
	size_t arena_used[WORKERS_MAX];
};

/* True one time in n, in an episode that has the trait. */
static bool happens(const struct planner *planner, enum trait trait, uint64_t n)
{
	return (planner->ledger->traits & trait) && one_in(n);
}

static int draw_rank(const struct planner *planner)
{
	return (int)test_random((uint64_t)planner->ledger->worker_count);
}

static size_t draw_size(const struct planner *planner)
{
	static const size_t bounds[] = { 33, 300, 5000, 30000, 270000 };

	if (!planner->shape->large)
		return test_random(bounds[test_random(planner->plain ? 2 : 4)]);
	if (one_in(2))
		return 256 * KIB + 1 + test_random(50000);
	return test_random(bounds[test_random(ARRAY_SIZE(bounds))]);
}

static uint64_t draw_flags(const struct planner *planner, const struct entry *entry)
{
	uint64_t flags = happens(planner, FENCES, 8) ? FI_FENCE : 0;

	if (entry->size <= INJECT_MAX && !entry_fetches(entry) && happens(planner, INJECTS, 3))
		return FI_INJECT;
	if (!planner->plain && one_in(4))
		flags |= FI_DELIVERY_COMPLETE;
	if (!planner->plain && entry->verb == VERB_SEND && one_in(8))
		flags |= FI_MATCH_COMPLETE;
	return flags;
}

static void plan_message(const struct planner *planner, struct entry *entry)
{
	entry->verb = VERB_SEND;
	entry->size = draw_size(planner);
	entry->flags = draw_flags(planner, entry);
	/* An owner keeps a receive that is directed at a dead life. */
	entry->directed = one_in(2) && !(test_owner() && (planner->ledger->traits & KILLS));
	entry->cancels_receive = happens(planner, CANCELS, 16);
}

/* Nothing at all reads this worker's lanes. */
static bool is_unserved(const struct planner *planner, int rank)
{
	return planner->ledger->workers[rank].way == NEVER_POLLS &&
	       (planner->ledger->traits & NO_THREAD);
}

/* A stray access to the old region would reach the new one. */
static bool may_pass_key_on(const struct planner *planner, const struct region *region)
{
	return region && !region->closes_at && !(planner->ledger->traits & (KILLS | SHORTAGES));
}

static struct region *plan_region(struct planner *planner, const struct entry *first,
				  const struct region *previous)
{
	struct worker *target = &planner->ledger->workers[first->to];
	struct region *region = &target->regions[target->region_count++];
	size_t *arena_used = &planner->arena_used[first->to];

	CHECK(target->region_count < REGIONS_MAX);
	region->size = first->size + test_random(planner->shape->most_room_in_region);
	region->kind = (enum region_kind)test_random(REGION_KINDS);
	if ((region->kind == REGION_WINDOW && *arena_used + region->size > ARENA_SIZE) ||
	    (region->kind == REGION_SCATTERED && test_owner()))
		region->kind = REGION_PRIVATE;
	if (region->kind == REGION_WINDOW) {
		region->arena_offset = *arena_used;
		*arena_used += round_up(region->size, (uint64_t)getpagesize());
	}
	region->piece_count =
		region->kind == REGION_SCATTERED ? 2 + test_random(PIECES_MAX - 1) : 1;
	region->unmaps = happens(planner, UNMAPS, 2);
	region->succeeds = may_pass_key_on(planner, previous) && one_in(4) ? previous : NULL;
	region->key = region->succeeds ? region->succeeds->key : target->region_count;
	return region;
}

static void join_region(struct region *region, struct entry *entry)
{
	if (region->last_access)
		region->last_access->next_in_region = entry;
	else
		region->first_access = entry;
	region->last_access = entry;
	entry->region = region;
}

static void place_access(struct planner *planner, struct entry *entry)
{
	struct region **in_use = &planner->in_use[entry->to][test_random(REGIONS_IN_USE)];
	const struct entry *last = *in_use ? (*in_use)->last_access : NULL;

	if (last)
		entry->offset = round_up(last->offset + last->size,
					 entry_is_atomic(entry) ? sizeof(uint64_t) : 1);
	if (!last || !range_fits(entry->offset, entry->size, (*in_use)->size) || one_in(16)) {
		*in_use = plan_region(planner, entry, *in_use);
		entry->offset = 0;
	}
	join_region(*in_use, entry);
}

static void plan_access(struct planner *planner, struct entry *entry)
{
	const bool unserved = is_unserved(planner, entry->to);

	entry->verb = one_in(2) ? VERB_WRITE : VERB_READ;
	entry->size = 1 + draw_size(planner);
	if (one_in(4)) {
		entry->verb = (enum verb)(VERB_ADD + test_random(VERBS - VERB_ADD));
		entry->size = round_up(1 + entry->size % ATOMIC_MAX, sizeof(uint64_t));
		if (unserved || one_in(2))
			entry->size = sizeof(uint64_t);
	} else if (planner->shape->large && one_in(8)) {
		entry->size = 1 + test_random(ACCESS_MAX);
	}
	place_access(planner, entry);
	/* Only its target can do an atomic outside a window, or refuse an access. */
	if (unserved && entry_is_atomic(entry) && entry->region->kind != REGION_WINDOW)
		entry->verb = VERB_WRITE;
	if (!unserved && !entry->region->closes_at && happens(planner, EARLY_CLOSES, 12))
		entry->region->closes_at = entry;
	entry->flags = draw_flags(planner, entry);
}

static bool can_be_read_back(const struct entry *entry)
{
	return entry->region && entry->verb != VERB_READ && entry == entry->region->last_access;
}

static void plan_read_back(struct entry *entry, const struct entry *before)
{
	entry->to = before->to;
	entry->verb = VERB_READ;
	entry->size = before->size;
	entry->flags = FI_FENCE;
	entry->offset = before->offset;
	entry->reads_back = before;
	join_region(before->region, entry);
}

static void plan_sequel(const struct planner *planner, struct worker *worker, struct entry *entry)
{
	if (happens(planner, CANCELS, 8)) {
		const size_t lag = one_in(2) ? 0 : test_random(4);

		entry->then_cancels = &worker->entries[entry->index - min_u64(entry->index, lag)];
	}
	if (happens(planner, REMOVALS, 12))
		entry->then_removes = &planner->ledger->workers[draw_rank(planner)];
	if (happens(planner, SPELLS, worker->entry_count / SPELLS_PER_WORKER))
		entry->then_computes = test_random(LONGEST_SPELL);
	if (!(planner->ledger->traits & HURRY) || one_in(16))
		entry->then_pauses = test_random(planner->shape->longest_pause);
}

static void plan_entry(struct planner *planner, struct worker *worker, size_t index)
{
	const struct ledger *ledger = planner->ledger;
	struct entry *entry = &worker->entries[index];

	entry->from = worker->rank;
	entry->to = planner->fan_in || happens(planner, PASSIVE_TARGET, 2) ? 0 : draw_rank(planner);
	entry->index = index;
	entry->unmaps = happens(planner, UNMAPS, 2);
	if (index && can_be_read_back(entry - 1) && happens(planner, FENCES, 4))
		plan_read_back(entry, entry - 1);
	else if (ledger->workers[entry->to].way == NEVER_POLLS ||
		 ((ledger->traits & ACCESSES) && !one_in(3)))
		plan_access(planner, entry);
	else
		plan_message(planner, entry);
	plan_sequel(planner, worker, entry);
}

static void plan_worker(struct ledger *ledger, int rank, enum traffic traffic)
{
	struct worker *worker = &ledger->workers[rank];

	worker->rank = rank;
	worker->life = 1;
	if (!rank && (ledger->traits & PASSIVE_TARGET)) {
		worker->way = NEVER_POLLS;
		return;
	}
	worker->first_receive_after = traffic == BURSTY && !rank ? 700 * MILLISECOND : 0;
	worker->receive_pause = traffic == BULKY ? test_random(6 * MILLISECOND) : 0;
	worker->entry_count = shapes[traffic].entry_count;
	if (test_owner())
		return;
	worker->way = one_in(2) ? BY_SREAD : (enum way_to_wait)test_random(NEVER_POLLS);
	worker->has_reaper = traffic == BURSTY || one_in(2);
	worker->has_keeper = (ledger->traits & ACCESSES) && one_in(3);
	worker->automatic = one_in(8);
}

void ledger_plan(struct ledger *ledger, size_t episode, enum traffic traffic, unsigned int traits)
{
	struct planner planner = { ledger, &shapes[traffic] };

	planner.plain = traffic != BURSTY && one_in(2);
	planner.fan_in = traffic == DENSE && one_in(2);
	memset(ledger, 0, sizeof(*ledger));
	ledger->episode = episode;
	ledger->traits = traits;
	ledger->order = one_in(2) ? FI_ORDER_SAS : 0;
	ledger->worker_count = 3 + (int)test_random(WORKERS_MAX - 2);
	ledger->timed = traffic == BURSTY;
	for (int rank = 0; rank < ledger->worker_count; rank++)
		plan_worker(ledger, rank, traffic);
	/* An entry then waits only for those planned before it, so no episode can deadlock. */
	for (size_t index = 0; index < planner.shape->entry_count; index++)
		for (int rank = 0; rank < ledger->worker_count; rank++)
			if (index < ledger->workers[rank].entry_count)
				plan_entry(&planner, &ledger->workers[rank], index);
}
