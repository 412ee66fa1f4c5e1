/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/peer.h"

#include "base/text.h"
#include "shm/core/av.h"

static NOINLINE void ring_fifo(uint64_t id)
{
	os_fifo_ring(shm_path_of(WIRE_PORT_MAGIC, id, SEG_FIFO_SUFFIX).chars);
}

void shm_wake_port(struct wire_port *port, uint64_t id)
{
	const uint32_t asleep = wire_take_sleeper(port);

	if (asleep & WIRE_ON_FUTEX)
		os_ring(&port->wake_word);
	if (asleep & WIRE_ON_FIFO)
		ring_fifo(id);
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
	peer->av_epoch = peer->iface->av->epoch;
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
	shm_wake_port(iface->port, iface->id);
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
