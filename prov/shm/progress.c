/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress.h"

#include "shm/connection.h"
#include "shm/copy.h"
#include "shm/run.h"
#include "shm/send.h"
#include "shm/serve.h"
#include "shm/trigger.h"

#include <errno.h>

/* The bounds on one poll. */
#define RECORDS_PER_LANE 64
#define LANES_PER_POLL 32
/* More than a ring of each size can hold. */
#define RECORDS_IN_FLIGHT (2 * WIRE_LARGE_EXTENT_SIZE / CACHE_LINE)
/* Until then its writer keeps ringing, which spares us a heavy fence if we soon sleep again. */
#define BATCHES_BEFORE_POLLED 4
#define POLLS_PER_CLOCK_READ 8
/* A helper does not wake us when its chunk is done. */
#define NAP_FOR_HELPER (200 * MICROSECOND)

typedef int record_taker(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

static record_taker *const takers[WIRE_KIND_COUNT] = {
	[WIRE_MESSAGE] = shm_take_message,  [WIRE_STREAM] = shm_take_message,
	[WIRE_OFFER] = shm_take_message,    [WIRE_PULL] = shm_take_pull,
	[WIRE_DATA] = shm_take_data,	    [WIRE_DONE] = shm_take_done,
	[WIRE_WRITE] = shm_take_access,	    [WIRE_READ] = shm_take_access,
	[WIRE_ATOMIC] = shm_take_access,    [WIRE_HELP] = shm_take_help,
	[WIRE_CONNECT] = shm_take_greeting,
};

static NOINLINE int take_any(struct shm_peer *peer, uint64_t head)
{
	struct wire_fields fields;
	const void *body;
	int err;

	if (peer->verdict == EPROTO || !lane_read(&peer->in, head, &fields) ||
	    fields.kind >= WIRE_KIND_COUNT || !fields.kind) {
		err = -EPROTO;
	} else if (fields.kind == WIRE_JUMP) {
		err = lane_follow(&peer->in, fields.tag);
	} else {
		body = wire_record_body(lane_record(&peer->in), fields.len);
		err = shm_take_at_once(peer, peer->ep, &fields, body) ?
			      0 :
			      takers[fields.kind](peer, &fields, body);
		if (!err)
			lane_consume(&peer->in, &fields);
	}
	if (err == -EPROTO)
		shm_session_condemn(peer, EPROTO);
	return err;
}

/* Takes a batch of records, the first of which has this head. False if one could not be taken. */
static NOINLINE bool read_batch(struct shm_peer *peer, uint64_t head)
{
	const struct util_pool *receives = &peer->ep->inbox->recvs;
	const bool awaited = receives->taken;

	for (unsigned int left = RECORDS_PER_LANE; head; head = lane_peek(&peer->in)) {
		if (take_any(peer, head))
			return false;
		/* The program gets its last completion without waiting for the next line. */
		if (!--left || (awaited && !receives->taken))
			break;
	}
	return true;
}

static NOINLINE bool read_lane(struct shm_peer *peer, uint64_t head)
{
	const bool taken = shm_take_run(peer, head) || read_batch(peer, head);

	shm_link_hear(peer);
	lane_give_credit(&peer->in);
	shm_link_nudge(peer);
	if (unlikely(++peer->batches == BATCHES_BEFORE_POLLED))
		shm_link_signal(peer, peer->signals | WIRE_POLLED);
	return taken;
}

bool shm_progress_read_all(struct shm_peer *peer)
{
	const uint32_t first = peer->in.stamp;
	uint64_t head;

	while (peer->in.stamp - first < RECORDS_IN_FLIGHT * LANE_STAMP_STEP &&
	       (head = lane_peek(&peer->in)))
		if (!read_lane(peer, head))
			return peer->verdict == EPROTO;
	return true;
}

void shm_progress_make_hot(struct shm_peer *peer)
{
	if (!peer || list_linked(&peer->hot))
		return;
	peer->batches = 0;
	peer->batches_at_tick = UINT32_MAX;
	list_append(&peer->ep->hot, &peer->hot);
}

static void answer_word(struct shm_ep *ep, uint32_t word)
{
	_Atomic uint64_t *bells = &ep->port->bells[word];

	for (uint64_t rung = atomic_load(bells) ? atomic_exchange(bells, 0) : 0; rung;
	     rung &= rung - 1) {
		const uint32_t lane = word * 64 + (uint32_t)__builtin_ctzll(rung);

		if (!shm_lane_reader(ep, lane))
			shm_session_adopt(ep, lane);
		shm_progress_make_hot(shm_lane_reader(ep, lane));
	}
}

static NOINLINE void answer_bells(struct shm_ep *ep)
{
	for (uint64_t rung = atomic_exchange(&ep->port->summary, 0); rung; rung &= rung - 1)
		for (uint32_t i = 0; i < WIRE_WORDS_PER_SUMMARY_BIT; i++)
			answer_word(ep,
				    (uint32_t)__builtin_ctzll(rung) * WIRE_WORDS_PER_SUMMARY_BIT +
					    i);
}

static bool end_session(struct shm_peer *peer)
{
	/* Its last words may be in a lane that we have not seen yet. */
	answer_bells(peer->ep);
	return !peer->verdict || shm_session_end(peer);
}

bool shm_progress_settle(struct shm_peer *peer)
{
	return !peer->ep->owner && end_session(peer);
}

static bool has_chores(struct shm_peer *peer)
{
	if (peer->refused_len && !peer->backlog_len &&
	    (!peer->out.at.lane ||
	     (!shm_link_is_held(peer) && shm_link_reserve(peer, peer->refused_len - 1))))
		peer->refused_len = 0;
	return peer->verdict || peer->backlog_len || peer->refused_len || peer->help.size ||
	       !list_empty(&peer->replies) || !list_empty(&peer->pulls);
}

static bool do_chores(struct shm_peer *peer)
{
	const uint32_t stamp = peer->out.at.stamp;
	const uint32_t chunk = peer->copy.next;
	const size_t backlog = peer->backlog_len;
	bool worked = peer->help.size;

	if (peer->verdict)
		return end_session(peer);
	if (peer->help.size)
		shm_copy_help(peer);
	if (!list_empty(&peer->pulls))
		worked |= shm_pulls_advance(peer);
	shm_link_flush_replies(peer);
	shm_backlog_flush(peer);
	return worked || stamp != peer->out.at.stamp || chunk < peer->copy.next ||
	       backlog != peer->backlog_len;
}

static NOINLINE bool attend(struct shm_ep *ep)
{
	bool worked = shm_triggers_run(ep);

	for (size_t left = min_u64(ep->busy_count, LANES_PER_POLL); left--;) {
		struct shm_peer *peer = list_first(&ep->busy, struct shm_peer, busy);

		list_move(&ep->busy, &peer->busy);
		worked |= do_chores(peer);
		if (has_chores(peer))
			continue;
		list_remove(&peer->busy);
		ep->busy_count--;
		shm_peer_set_gate(peer);
		worked = true;
	}
	return worked;
}

/* A program that polls seldom has the clock read each time, and one that spins now and then. */
static NOINLINE void look_at_clock(struct shm_ep *ep)
{
	const uint64_t now = os_coarse_now();

	ep->polls_to_skip = now < ep->next_tick ? POLLS_PER_CLOCK_READ : 0;
	if (now >= ep->next_tick)
		shm_watch_tick(ep, now);
}

bool shm_progress(struct util_source *source)
{
	struct shm_ep *ep = owner_of(source, struct shm_ep, source);
	unsigned int left = LANES_PER_POLL;
	bool worked = false;

	if (unlikely(!shm_ep_is_live(ep)))
		return false;
	if (unlikely(load_relaxed(&ep->port->summary)))
		answer_bells(ep);
	for (struct list *at = ep->hot.next; at != &ep->hot; at = at->next) {
		struct shm_peer *peer = owner_of(at, struct shm_peer, hot);
		const uint64_t head = lane_peek(&peer->in);

		if (head)
			worked |= read_lane(peer, head);
		else
			lane_idle(&peer->out);
		if (unlikely(!--left) && at->next != &ep->hot) {
			/* The next poll starts where this one stops. */
			list_move(at->next, &ep->hot);
			break;
		}
	}
	if (unlikely(ep->busy_count || !list_empty(&ep->fired)))
		worked |= attend(ep);
	if (unlikely(!ep->polls_to_skip--))
		look_at_clock(ep);
	return worked;
}

void shm_progress_catch_up(struct shm_ep *ep)
{
	if (ep->owner || !shm_ep_is_live(ep))
		return;
	answer_bells(ep);
	list_for_each (at, &ep->hot)
		shm_progress_read_all(owner_of(at, struct shm_peer, hot));
	attend(ep);
}

static bool is_quiet(const struct shm_peer *peer, bool all)
{
	return all || peer->batches == peer->batches_at_tick;
}

/* Has the writers of hot lanes ring again. False if we cannot be sure that they all will. */
static bool demote(struct shm_ep *ep, bool all, bool needs_fence)
{
	bool fenced = true;

	list_for_each (at, &ep->hot) {
		struct shm_peer *peer = owner_of(at, struct shm_peer, hot);

		if (!is_quiet(peer, all) || peer->batches < BATCHES_BEFORE_POLLED)
			continue;
		shm_link_signal(peer, peer->signals & ~(uint32_t)WIRE_POLLED);
		needs_fence = true;
	}
	/* Pairs with shm_link_announce(): the writer sees the signal, or we see its record. */
	atomic_thread_fence(memory_order_seq_cst);
	if (needs_fence && (ep->domain->fabric->features & WIRE_HEAVY_FENCE))
		fenced = os_heavy_fence();
	list_for_each (at, &ep->hot) {
		struct shm_peer *peer = owner_of(at, struct shm_peer, hot);

		if (!is_quiet(peer, all)) {
			peer->batches_at_tick = peer->batches;
			continue;
		}
		list_remove(at);
		if (!fenced || lane_peek(&peer->in))
			shm_progress_make_hot(peer);
	}
	return fenced;
}

void shm_progress_cool(struct shm_ep *ep)
{
	/* One lane costs a poll no more than the bell does. */
	if (ep->hot.next != ep->hot.prev)
		demote(ep, false, false);
}

/* Asks each peer that we wait for to wake us, and returns when to look again regardless. */
static uint64_t ask_for_room(struct shm_ep *ep)
{
	uint64_t until = list_empty(&ep->impatient) ? ep->next_round : ep->next_tick;

	list_for_each (at, &ep->busy) {
		const struct shm_peer *peer = owner_of(at, struct shm_peer, busy);

		if (peer->out.at.lane)
			store_relaxed(&peer->out.at.lane->wants_room, 1);
		if (peer->copy.op)
			return os_now() + NAP_FOR_HELPER;
		if (!peer->out.at.lane || peer->verdict)
			until = ep->next_tick;
	}
	/* The coarse clock, by which the watch goes, must have got there too. */
	return max_u64(until, os_now()) + SHM_TICK;
}

static uint64_t arm(struct util_source *source, struct os_alarm *alarm)
{
	struct shm_ep *ep = owner_of(source, struct shm_ep, source);
	uint64_t until;
	bool worked = false;

	if (alarm)
		*alarm = (struct os_alarm){ &ep->port->wake_word, ep->port->wake_word };
	/* Others who watch the FIFO will not see what we take out of it. */
	if (!alarm && os_drain(ep->fifo))
		for (size_t i = 0; i < ep->wait_count; i++)
			util_wait_notify(ep->waits[i]);
	if (!shm_ep_is_live(ep))
		return os_now() + SHM_TICK;
	ep->polls_to_skip = 0;
	if (shm_progress(source))
		return 0;
	shm_watch_publish_depths(ep);
	until = ask_for_room(ep);
	atomic_fetch_or(&ep->port->asleep, alarm ? WIRE_ON_FUTEX : WIRE_ON_FIFO);
	if (!demote(ep, true, ep->busy_count))
		return os_now() + NAP_FOR_HELPER;
	for (size_t seen = 0; seen <= ep->busy_count; seen += LANES_PER_POLL)
		worked |= attend(ep);
	if (worked || !list_empty(&ep->hot) || atomic_load(&ep->port->summary) || ep->left_in_round)
		return 0;
	return until;
}

static int descriptor(struct util_source *source)
{
	struct shm_ep *ep = owner_of(source, struct shm_ep, source);

	if (ep->fifo < 0) {
		ep->fifo =
			os_fifo_create(shm_path_of(WIRE_PORT_MAGIC, ep->id, SEG_FIFO_SUFFIX).chars);
		atomic_fetch_or(&ep->port->asleep, WIRE_ON_FIFO);
	}
	return ep->fifo;
}

const struct util_source_ops shm_source_ops = { shm_progress, arm, descriptor };
