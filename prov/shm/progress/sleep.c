/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Ceasing to poll: quiet lanes go back to ringing, and an idle endpoint asks to be woken. */
#include "shm/progress/dispatch.h"
#include "shm/progress/lifecycle.h"
#include "shm/progress/progress.h"
#include "shm/transport/lane_io.h"

/* A helper does not wake us when its chunk is done. */
#define NAP_FOR_ASSIST (200 * MICROSECOND)

static bool is_quiet(const struct shm_peer *peer, bool all)
{
	return all || peer->batches == peer->batches_at_tick;
}

/* Has the writers of hot lanes ring again. False if we cannot be sure that they all will. */
static bool demote(struct shm_ep *ep, bool all, bool needs_fence)
{
	bool fenced = true;

	needs_fence |= ep->fence_owed;
	list_for_each (at, &ep->hot) {
		struct shm_peer *peer = container_of(at, struct shm_peer, hot);

		if (!is_quiet(peer, all) || !(peer->signals & WIRE_POLLED))
			continue;
		shm_lane_signal(peer, peer->signals & ~(uint32_t)WIRE_POLLED);
		peer->batches = peer->batches_at_tick = 0;
		needs_fence = true;
	}
	/* Pairs with shm_doorbell_ring_if_needed(): the writer sees the signal, or we see its
	 * record. */
	atomic_thread_fence(memory_order_seq_cst);
	if (needs_fence && (ep->domain->fabric->features & WIRE_HEAVY_FENCE))
		fenced = os_heavy_fence();
	ep->fence_owed = !fenced;
	list_for_each (at, &ep->hot) {
		struct shm_peer *peer = container_of(at, struct shm_peer, hot);

		if (!is_quiet(peer, all)) {
			peer->batches_at_tick = peer->batches;
			continue;
		}
		if (fenced && !lane_peek(&peer->in))
			list_remove(at);
	}
	return fenced;
}

void shm_cool_lanes(struct shm_ep *ep)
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
		const struct shm_peer *peer = container_of(at, struct shm_peer, busy);

		if (peer->out.at.lane)
			store_relaxed(&peer->out.at.lane->wants_room, 1);
		if (peer->copy.op)
			return os_now() + NAP_FOR_ASSIST;
		if (!peer->out.at.lane || shm_session_is_ending(peer))
			until = ep->next_tick;
	}
	/* The coarse clock, by which the watch goes, must have got there too. */
	return max_u64(until, os_now()) + SHM_TICK;
}

static uint64_t arm(struct util_source *source, struct os_alarm *alarm)
{
	struct shm_ep *ep = container_of(source, struct shm_ep, source);
	uint64_t until;
	bool worked = false;

	if (alarm)
		*alarm = (struct os_alarm){ &ep->port->wake_word, ep->port->wake_word };
	/* Others who watch the FIFO will not see what we take out of it. */
	if (!alarm && os_drain(ep->fifo))
		for (size_t i = 0; i < ep->waits.count; i++)
			util_wait_notify(ep->waits.members[i]);
	if (!shm_iface_is_live(ep))
		return os_now() + SHM_TICK;
	shm_timer_tick(source, os_coarse_now());
	if (shm_progress(source))
		return 0;
	shm_timer_publish_depths(ep);
	until = ask_for_room(ep);
	atomic_fetch_or(&ep->port->asleep, alarm ? WIRE_ON_FUTEX : WIRE_ON_FIFO);
	if (!demote(ep, true, ep->busy_count))
		return os_now() + NAP_FOR_ASSIST;
	for (size_t snapshot = 0; snapshot <= ep->busy_count; snapshot += SHM_LANES_PER_POLL)
		worked |= shm_progress_pending(ep);
	if (worked || !list_empty(&ep->hot) || atomic_load(&ep->port->summary) || ep->left_in_round)
		return 0;
	return until;
}

static int descriptor(struct util_source *source)
{
	struct shm_ep *ep = container_of(source, struct shm_ep, source);

	if (ep->fifo < 0) {
		ep->fifo =
			os_fifo_create(shm_path_of(WIRE_PORT_MAGIC, ep->id, SEG_FIFO_SUFFIX).chars);
		atomic_fetch_or(&ep->port->asleep, WIRE_ON_FIFO);
	}
	return ep->fifo;
}

const struct util_source_ops shm_source_ops = { shm_progress, shm_timer_tick, arm, descriptor };
