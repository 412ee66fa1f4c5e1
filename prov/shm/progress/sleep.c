/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint as a source of waits: they poll it, and have it woken while they sleep. */
#include "shm/progress/inbound.h"
#include "shm/progress/progress.h"
#include "shm/progress/timer.h"
#include "shm/proto/session.h"

#include <unistd.h>

/* An assisting peer does not wake us when its chunk is done. */
#define NAP_FOR_ASSIST (200 * MICROSECOND)

static bool needs_ticks(const struct shm_iface *iface)
{
	return !list_empty(&iface->ops.timed) || iface->timer.sweeps;
}

/* Asks each peer that we wait for to wake us, and returns when to look again regardless. */
static uint64_t ask_for_room(struct shm_iface *iface)
{
	uint64_t until = needs_ticks(iface) ? iface->timer.next_tick : iface->timer.next_scan;

	list_for_each (at, &iface->pending.peers) {
		const struct shm_peer *peer = container_of(at, struct shm_peer, pending_link);

		if (shm_tx_lane(peer))
			store_relaxed(&shm_tx_lane(peer)->wants_room, 1);
		if (peer->copy.payload)
			return os_now() + NAP_FOR_ASSIST;
		if (!shm_tx_lane(peer) || shm_session_is_ending(peer))
			until = iface->timer.next_tick;
	}
	/* The coarse clock, by which the timer goes, must have got there too. */
	return max_u64(until, os_now()) + SHM_TICK;
}

static uint64_t arm(struct util_source *source, struct os_alarm *alarm)
{
	struct shm_iface *iface = container_of(source, struct shm_iface, waits.source);
	uint64_t until;

	if (alarm)
		*alarm = (struct os_alarm){ &iface->port->wake_word, iface->port->wake_word };
	if (!shm_iface_is_live(iface))
		return os_now() + SHM_TICK;
	if (shm_progress(source))
		return 0;
	shm_timer_publish_depths(iface);
	until = ask_for_room(iface);
	atomic_fetch_or(&iface->port->asleep, alarm ? WIRE_ON_FUTEX : WIRE_ON_FIFO);
	if (shm_deactivate(iface, true, iface->pending.count))
		return os_now() + NAP_FOR_ASSIST;
	if (shm_progress_all_pending(iface) || !list_empty(&iface->active.peers) ||
	    atomic_load(&iface->port->summary) || shm_timer_is_scanning(iface))
		return 0;
	return until;
}

static bool is_idle(const struct util_source *source)
{
	const struct shm_iface *iface =
		container_of(unconst(source), struct shm_iface, waits.source);

	return shm_iface_is_live(iface) && (load_relaxed(&iface->port->asleep) & WIRE_ON_FIFO) &&
	       list_empty(&iface->active.peers) && !iface->pending.count && !needs_ticks(iface) &&
	       list_empty(&iface->triggers.fired) && !shm_timer_is_scanning(iface) &&
	       !load_relaxed(&iface->port->summary);
}

static int descriptor(struct util_source *source)
{
	struct shm_iface *iface = container_of(source, struct shm_iface, waits.source);

	if (iface->waits.fifo < 0) {
		iface->waits.fifo = os_fifo_create(
			shm_path_of(WIRE_PORT_MAGIC, iface->id, SEG_FIFO_SUFFIX).chars,
			shm_env.has_group ? 0660 : 0600);
		atomic_fetch_or(&iface->port->asleep, WIRE_ON_FIFO);
	}
	return iface->waits.fifo;
}

static const struct util_source_ops shm_source_ops = { shm_progress, shm_timer_tick, arm, is_idle,
						       descriptor };

void shm_waits_init(struct shm_iface *iface)
{
	iface->waits.source.ops = &shm_source_ops;
	list_init(&iface->waits.source.watches);
	iface->waits.fifo = -1;
}

void shm_waits_destroy(struct shm_iface *iface)
{
	util_source_leave_all(&iface->waits.source);
	if (iface->waits.fifo >= 0)
		close(iface->waits.fifo);
}
