/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/progress.h"

#include "shm/copy.h"
#include "shm/reader.h"
#include "shm/receive.h"
#include "shm/send.h"
#include "shm/trigger.h"

#define POLLS_PER_CLOCK_READ 8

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

NOINLINE bool shm_progress_attend(struct shm_ep *ep)
{
	bool worked = shm_triggers_run(ep);

	for (size_t left = min_u64(ep->busy_count, SHM_LANES_PER_POLL); left--;) {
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
	unsigned int left = SHM_LANES_PER_POLL;
	bool worked = false;

	if (unlikely(!shm_ep_is_live(ep)))
		return false;
	if (unlikely(load_relaxed(&ep->port->summary)))
		answer_bells(ep);
	for (struct list *at = ep->hot.next; at != &ep->hot; at = at->next) {
		struct shm_peer *peer = owner_of(at, struct shm_peer, hot);
		const uint64_t head = lane_peek(&peer->in);

		if (head)
			worked |= shm_read_lane(peer, head);
		else
			shm_link_idle(peer);
		if (unlikely(!--left) && at->next != &ep->hot) {
			/* The next poll starts where this one stops. */
			list_move(at->next, &ep->hot);
			break;
		}
	}
	if (unlikely(ep->busy_count || !list_empty(&ep->fired)))
		worked |= shm_progress_attend(ep);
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
		shm_read_all(owner_of(at, struct shm_peer, hot));
	shm_progress_attend(ep);
}
