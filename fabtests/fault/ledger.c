/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rules that the random tester holds its ledger to, and what it says when one is broken. */
#include "ledger.h"

#include <inttypes.h>

typedef bool entry_test(const struct ledger *ledger, const struct entry *entry);

struct rule {
	entry_test *is_broken_by;
	const char *fault;
};

enum contents ledger_recognize(const struct entry *entry, const void *bytes)
{
	const struct entry *owner = entry->reads_back ? entry->reads_back : entry;

	if (test_holds(bytes, owner->size, entry_seed(owner, OLD_BYTES)))
		return OLD_BYTES;
	if (test_holds(bytes, owner->size, entry_seed(owner, NEW_BYTES)))
		return NEW_BYTES;
	return OTHER_BYTES;
}

void ledger_write_off(struct worker *worker)
{
	size_t next = 0;

	for (; next < worker->entry_count && worker->entries[next].fate != FATE_PLANNED; next++)
		if (worker->entries[next].fate == FATE_POSTED)
			worker->entries[next].fate = FATE_ORPHANED;
	worker->next_entry = next;
	for (size_t i = 0; i < worker->region_count; i++) {
		struct region *region = &worker->regions[i];

		if (region->state == REGION_OPEN || region->state == REGION_CLOSING)
			region->state = REGION_LOST;
	}
}

static void describe(const struct entry *entry)
{
	static const char *const verbs[] = { "send", "write", "read", "add", "fetch-add", "swap" };
	static const char *const fates[] = { "planned", "posted", "done",    "cancelled",
					     "refused", "failed", "orphaned" };
	static const char *const kinds[] = { "private region", "window", "scattered region" };
	static const char *const states[] = { "planned", "open", "closing", "closed", "lost" };
	static const char *const contents[] = { "no", "old", "new", "other" };
	const struct region *region = entry->region;

	fprintf(stderr, "entry %zu of worker %d: %s of %zu bytes to worker %d [%s], %s (%s)\n",
		entry->index, entry->from, verbs[entry->verb], entry->size, entry->to,
		fi_tostr(&entry->flags, FI_TYPE_OP_FLAGS), fates[entry->fate],
		fi_strerror(entry->err));
	if (region)
		fprintf(stderr, "  at %zu in %s %s %" PRIu64 ": fetched %s bytes, left %s bytes\n",
			entry->offset, states[region->state], kinds[region->kind], region->key,
			contents[entry->fetched], contents[entry->left]);
}

void ledger_fail(const struct ledger *ledger, const struct entry *entry, const char *fault)
{
	if (entry)
		describe(entry);
	test_fail(__FILE__, __LINE__, "episode %zu (traits %#x): %s", ledger->episode,
		  ledger->traits, fault);
}

static bool met_living_peer(const struct ledger *ledger, const struct entry *entry)
{
	return entry->to_life == ledger->workers[entry->to].life;
}

static bool is_injected_access(const struct entry *entry)
{
	return entry->region && (entry->flags & FI_INJECT);
}

static bool never_ends(const struct ledger *ledger, const struct entry *entry)
{
	return entry->fate <= FATE_POSTED;
}

static bool never_arrives(const struct ledger *ledger, const struct entry *entry)
{
	return entry->verb == VERB_SEND && entry->fate == FATE_DONE &&
	       met_living_peer(ledger, entry) && !entry->arrived;
}

static bool never_lands(const struct ledger *ledger, const struct entry *entry)
{
	return is_injected_access(entry) && entry->fate == FATE_DONE &&
	       entry->region->state == REGION_OPEN && entry->left != NEW_BYTES;
}

static bool never_closes(const struct ledger *ledger, const struct entry *entry)
{
	return entry->region && entry == entry->region->last_access &&
	       entry->region->state < REGION_CLOSED;
}

/* These are broken for a while in every episode, and mended in this order. */
static const struct rule awaited[] = {
	{ never_ends, "an operation never completes" },
	{ never_arrives, "a message that was sent is lost" },
	{ never_lands, "an injected access never leaves its bytes" },
	{ never_closes, "a region never closes" },
};

static bool failed_without_cause(const struct ledger *ledger, const struct entry *entry)
{
	return !(ledger->traits & SHORTAGES) && met_living_peer(ledger, entry) &&
	       (entry->fate == FATE_FAILED || (entry->fate == FATE_DONE && entry->receive_failed));
}

/* One that has failed for want of its peer also reports FI_ECANCELED, whatever it had done. */
static bool acted_though_cancelled(const struct ledger *ledger, const struct entry *entry)
{
	return entry->fate == FATE_CANCELLED && met_living_peer(ledger, entry) &&
	       (entry->arrived || entry->fetched != NO_BYTES || entry->left > OLD_BYTES);
}

static bool left_wrong_bytes(const struct ledger *ledger, const struct entry *entry)
{
	if (!entry->region || entry->region->state != REGION_CLOSED || entry->reads_back)
		return false;
	if (entry->verb == VERB_READ)
		return entry->left != OLD_BYTES;
	/* An inject has returned before its region could refuse it. */
	if (is_injected_access(entry) && entry->region->closes_at)
		return false;
	return entry->fate == FATE_DONE && entry->left != NEW_BYTES;
}

static bool fetched_wrong_bytes(const struct ledger *ledger, const struct entry *entry)
{
	return entry_fetches(entry) && entry->fate == FATE_DONE && !entry->reads_back &&
	       entry->fetched != OLD_BYTES;
}

static bool passed_its_fence(const struct ledger *ledger, const struct entry *entry)
{
	const struct entry *before = entry->reads_back;

	return before && entry->fate == FATE_DONE && entry->region->state == REGION_CLOSED &&
	       before->from_life == entry->from_life &&
	       (before->fate == FATE_DONE || before->fate == FATE_CANCELLED) &&
	       entry->fetched != before->left;
}

static bool fence_did_not_wait(const struct ledger *ledger, const struct entry *entry)
{
	return (entry->flags & FI_MATCH_COMPLETE) && entry->fate == FATE_DONE && entry->overtaken;
}

static const struct rule audited[] = {
	{ failed_without_cause, "an operation failed without a cause" },
	{ acted_though_cancelled, "a cancelled operation had an effect" },
	{ left_wrong_bytes, "an access left the wrong bytes at its target" },
	{ fetched_wrong_bytes, "an access fetched the wrong bytes" },
	{ passed_its_fence, "a fenced read did not see the access before it" },
	{ fence_did_not_wait, "a fence did not wait for a message to be matched" },
};

static size_t count_entries(const struct ledger *ledger, const struct worker *worker,
			    entry_test *counts)
{
	size_t count = 0;

	for (size_t i = 0; i < worker->entry_count; i++)
		count += counts(ledger, &worker->entries[i]);
	return count;
}

static void enforce_on(const struct ledger *ledger, const struct entry *entry,
		       const struct rule *rules, size_t rule_count)
{
	for (size_t i = 0; i < rule_count; i++)
		if (rules[i].is_broken_by(ledger, entry))
			ledger_fail(ledger, entry, rules[i].fault);
}

/* Takes entries in the order of the plan, and so names a cause before its effects. */
static void enforce(const struct ledger *ledger, const struct rule *rules, size_t rule_count)
{
	for (size_t i = 0; i < ENTRIES_MAX; i++)
		for (int rank = 0; rank < ledger->worker_count; rank++)
			if (i < ledger->workers[rank].entry_count)
				enforce_on(ledger, &ledger->workers[rank].entries[i], rules,
					   rule_count);
}

static bool may_be_refused_inject(const struct ledger *ledger, const struct entry *entry)
{
	return is_injected_access(entry) && entry->fate != FATE_REFUSED &&
	       (entry->left != NEW_BYTES || !met_living_peer(ledger, entry));
}

/* A refusal can be lost with either worker, or for want of a way back. */
static bool awaits_refusals(const struct ledger *ledger, const struct worker *worker)
{
	return !(ledger->traits & (KILLS | SHORTAGES)) &&
	       worker->refusals < count_entries(ledger, worker, may_be_refused_inject);
}

size_t ledger_count_unsettled(const struct ledger *ledger)
{
	size_t count = 0;

	for (int rank = 0; rank < ledger->worker_count; rank++) {
		const struct worker *worker = &ledger->workers[rank];

		for (size_t i = 0; i < ARRAY_SIZE(awaited); i++)
			count += count_entries(ledger, worker, awaited[i].is_broken_by);
		count += awaits_refusals(ledger, worker);
	}
	return count;
}

void ledger_fail_unsettled(const struct ledger *ledger)
{
	enforce(ledger, awaited, ARRAY_SIZE(awaited));
	ledger_fail(ledger, NULL, "an inject neither landed nor was reported as refused");
}

void ledger_audit(const struct ledger *ledger)
{
	enforce(ledger, audited, ARRAY_SIZE(audited));
	for (int rank = 0; rank < ledger->worker_count; rank++) {
		const struct worker *worker = &ledger->workers[rank];

		if (!(ledger->traits & SHORTAGES) &&
		    worker->refusals > count_entries(ledger, worker, may_be_refused_inject))
			ledger_fail(ledger, NULL,
				    "an error without a context belongs to no inject");
	}
	/* One may be the machine's doing. */
	if (ledger->late > 1)
		ledger_fail(ledger, NULL, "wake-ups came late");
}
