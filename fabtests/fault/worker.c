/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A process of the random tester. It posts its entries, and writes down how each one ends. */
#include "worker.h"

#include <pthread.h>

static enum fate fate_of(const struct entry *entry, int err)
{
	if (!err)
		return FATE_DONE;
	if (err == FI_ECANCELED && entry->may_be_cancelled)
		return FATE_CANCELLED;
	if (err == FI_ENOKEY && entry->region && entry->region->state != REGION_OPEN)
		return FATE_REFUSED;
	return FATE_FAILED;
}

static void note_overtaken(struct worker *self, const struct entry *fenced)
{
	for (struct entry *entry = self->entries; entry != fenced; entry++)
		if (entry->to == fenced->to && entry->verb == VERB_SEND && !entry->has_receive)
			entry->overtaken = true;
}

static void on_request_ended(struct life *life, struct task *task, int err)
{
	struct entry *entry = task->entry;

	if (entry_fetches(entry))
		entry->fetched = access_fetched(task, err);
	if (!err && (entry->flags & FI_FENCE))
		note_overtaken(life->self, entry);
	buffer_take_back(&task->buffer);
	task->completed = true;
	entry->err = err;
	entry->fate = fate_of(entry, err);
}

/* False if it has to be tried again. */
static bool post(struct life *life, struct entry *entry)
{
	const struct worker *peer = &life->ledger->workers[entry->to];
	struct task *task = &life->requests[entry->index];

	if (entry->region && entry->region->state == REGION_PLANNED)
		return false;
	if (!task->entry)
		*task = (struct task){ on_request_ended, entry,
				       entry->region ? access_prepare(entry) :
						       message_prepare(entry) };
	const unsigned int peer_life = peer->life;

	entry->from_life = life->self->running;
	entry->to_life = peer->running == peer_life ? peer_life : 0;
	entry->fate = FATE_POSTED;
	const ssize_t result = entry->region ? access_post(life, task) : message_post(life, task);

	if (result == -FI_EAGAIN)
		return false;
	if (entry->flags & FI_INJECT)
		endpoint_complete(life, task, (int)-result);
	else
		OK(result);
	return true;
}

static void follow_up(struct life *life, const struct entry *entry)
{
	struct entry *victim = entry->then_cancels;

	if (victim && victim->fate == FATE_POSTED) {
		victim->may_be_cancelled = true;
		OK(fi_cancel(&life->node.ep->fid, &life->requests[victim->index]));
	}
	if (entry->then_removes)
		endpoint_remove_address(life, entry->then_removes->rank);
	/* To the provider that is the same as computing, and it leaves the cores to the others. */
	if (entry->then_computes)
		os_nap(entry->then_computes);
}

/* Posts the next entry if its time has come, and then sets the time for the one after. */
static bool post_next(struct life *life, uint64_t *post_at)
{
	struct worker *self = life->self;
	struct entry *entry = &self->entries[self->next_entry];

	if (os_now() < *post_at || !post(life, entry))
		return false;
	follow_up(life, entry);
	*post_at = ++self->next_entry < self->entry_count ? os_now() + entry->then_pauses : NEVER;
	return true;
}

static void work(struct life *life)
{
	const struct worker *self = life->self;
	uint64_t receive_at = os_now() + self->first_receive_after;
	uint64_t post_at = self->next_entry < self->entry_count ? 0 : NEVER;
	bool denied = false;

	for (int from = 0; !life->ledger->over; from = (from + 1) % life->ledger->worker_count) {
		if (denied != self->without_descriptors)
			test_deny_descriptors(denied = !denied);
		bool acted = post_next(life, &post_at);

		if (os_now() >= receive_at && message_receive_next(life, from)) {
			receive_at = os_now() + self->receive_pause;
			acted = true;
		}
		if (!from && !self->has_keeper)
			regions_tend(life);
		if (!from && !acted)
			endpoint_pass_time(life, post_at < os_now() + MILLISECOND ?
							 20 * MICROSECOND :
							 200 * MICROSECOND);
	}
	test_deny_descriptors(false);
}

static void *reap_until_over(void *arg)
{
	struct life *life = arg;

	while (!life->ledger->over)
		endpoint_reap(life, -1);
	return NULL;
}

static void *keep_regions_until_over(void *arg)
{
	struct life *life = arg;

	for (; !life->ledger->over; os_nap(100 * MICROSECOND))
		regions_tend(life);
	return NULL;
}

static void work_with_threads(struct life *life)
{
	const bool has_reaper = life->self->has_reaper;
	const bool has_keeper = life->self->has_keeper;
	pthread_t reaper;
	pthread_t keeper;

	if (has_reaper)
		OK(pthread_create(&reaper, NULL, reap_until_over, life));
	if (has_keeper)
		OK(pthread_create(&keeper, NULL, keep_regions_until_over, life));
	work(life);
	if (has_keeper)
		OK(pthread_join(keeper, NULL));
	if (has_reaper) {
		OK(fi_cq_signal(life->node.cq));
		OK(pthread_join(reaper, NULL));
	}
}

void worker_live(struct ledger *ledger, int rank)
{
	static struct life life;
	struct worker *self = &ledger->workers[rank];
	char arena[32];

	snprintf(arena, sizeof(arena), ARENA_NAME, rank);
	life.ledger = ledger;
	life.self = self;
	life.arena = test_map_file(arena, ARENA_SIZE);
	endpoint_open(&life);
	self->running = self->life;
	while (!ledger->started)
		os_nap(100 * MICROSECOND);
	for (int other = 0; other < ledger->worker_count; other++)
		endpoint_address_of(&life, other);
	work_with_threads(&life);
	messages_check_arrived_once(&life);
	node_close(&life.node);
	buffers_check_untouched(&life);
	_exit(EXIT_SUCCESS);
}
