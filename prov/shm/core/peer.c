/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/peer.h"

#include "base/text.h"
#include "shm/core/av.h"

/* Whoever clears a way of sleeping has to wake it. So without the FIFO, we leave that to others. */
static void wake(struct wire_port *port, int fifo)
{
	const uint32_t asleep = atomic_fetch_and(&port->asleep, fifo < 0 ? WIRE_ON_FIFO : 0);

	if (asleep & WIRE_ON_FUTEX)
		os_ring(&port->wake_word);
	if ((asleep & WIRE_ON_FIFO) && fifo >= 0)
		os_fifo_ring(fifo);
}

static NOINLINE void wake_with_fifo(struct wire_port *port, uint64_t id)
{
	OS_UNCANCELLED;
	const int fifo = os_fifo_open(shm_path_of(WIRE_PORT_MAGIC, id, SEG_FIFO_SUFFIX).chars);

	wake(port, fifo);
	if (fifo >= 0)
		close(fifo);
	else
		store_relaxed(&port->fifo_has_failed, 1);
}

void shm_wake_port(struct wire_port *port, uint64_t id)
{
	const uint32_t asleep = atomic_load(&port->asleep);

	if (asleep & WIRE_ON_FIFO)
		wake_with_fifo(port, id);
	else if (asleep)
		wake(port, -1);
}

static const _Atomic uint32_t zero_word;

COLD const char *shm_peer_label(struct shm_peer *peer)
{
	if (!peer->label)
		peer->label = strdup(text_printable(peer->name).chars);
	return peer->label ? peer->label : "a peer";
}

void shm_peer_look_up_address(struct shm_peer *peer)
{
	peer->av_epoch = shm_av_epoch(peer->iface->av);
	shm_av_reverse(peer->iface->av, peer->source, &peer->address);
}

void shm_peer_update_can_send(struct shm_peer *peer)
{
	const bool attached = peer->session.map && peer->session.state == SHM_SESSION_OPEN;

	peer->alive = attached ? &shm_peer_port(peer)->header.alive : &zero_word;
	peer->can_send = shm_tx_lane(peer) && !peer->ops.backlog_len && !peer->ops.barrier &&
					 !(load_relaxed(&shm_tx_lane(peer)->signals) &
					   (WIRE_XOFF | WIRE_REFUSED)) ?
				 peer->alive :
				 &zero_word;
}

void shm_iface_wake(struct shm_iface *iface)
{
	if (likely(!load_relaxed(&iface->port->asleep)))
		return;
	util_source_unpark(&iface->waits.source);
	wake(iface->port, iface->waits.fifo);
}

void shm_peer_schedule(struct shm_peer *peer)
{
	struct shm_iface *iface = peer->iface;

	shm_peer_update_can_send(peer);
	if (!list_linked(&peer->pending_link)) {
		list_append(&iface->pending.peers, &peer->pending_link);
		iface->pending.count++;
	}
	shm_iface_wake(iface);
}

void shm_peer_unschedule(struct shm_peer *peer, bool has_more)
{
	struct shm_iface *iface = peer->iface;

	if (has_more) {
		list_move(&iface->pending.peers, &peer->pending_link);
		return;
	}
	iface->pending.count -= list_linked(&peer->pending_link);
	list_remove(&peer->pending_link);
	shm_peer_update_can_send(peer);
}
