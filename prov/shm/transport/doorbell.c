/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/doorbell.h"

void shm_doorbell_ring(struct shm_peer *peer)
{
	const uint32_t signals = load_relaxed(&shm_tx_lane(peer)->signals);

	if (!(signals & WIRE_POLLED)) {
		wire_ring_doorbell(peer->tx.writer.at.port, peer->tx.writer.at.index);
		shm_wake_port(peer->tx.writer.at.port, peer->node.hash);
	}
	if (signals & WIRE_REFUSED)
		shm_peer_schedule(peer);
	else if (signals & WIRE_XOFF)
		shm_peer_update_can_send(peer);
}

void shm_doorbell_wake_writer(struct shm_peer *peer)
{
	/* Progress maps the port of a peer that we had let go of. */
	if (!peer->session.map)
		shm_peer_schedule(peer);
	else if (atomic_exchange(&shm_rx_lane(peer)->wants_room, 0))
		shm_wake_port(shm_peer_port(peer), peer->node.hash);
}
