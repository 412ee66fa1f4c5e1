/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The send side: requests go to their peer in order, or queue until they can. */
#ifndef SHM_PROTO_TX_H
#define SHM_PROTO_TX_H

#include "shm/core/comp.h"
#include "shm/transport/doorbell.h"

/* Takes a checked request for a send or a one-sided operation. -FI_EBUSY: see peer.h. */
ssize_t shm_post(struct shm_iface *iface, const struct shm_request *request);

void shm_backlog_flush(struct shm_peer *peer);

/* Whether a post that got -FI_EAGAIN would get it again, so that the program may be waiting. */
bool shm_send_is_refusing(struct shm_peer *peer);

/* Cancels a request on which its peer has not begun. */
bool shm_request_cancel(struct shm_iface *iface, const void *context);

/* Fails the requests that the peer has dropped, as it could not answer them. */
void shm_requests_fail_dropped(struct shm_peer *peer);

/* Records about our requests. They give 0, or -EPROTO for garbage. */
int shm_handle_cts(struct shm_peer *peer, const struct wire_fields *fields, const void *body);
int shm_handle_ack(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

/* Sends a message of one record without a request. False if it needs shm_post(). */
bool shm_send_eager(struct shm_iface *iface, const struct shm_transfer *send);

/* The same for one of at most SHM_SHORT_MAX that awaits nothing, if its completion has room too. */
static ALWAYS_INLINE bool shm_send_short(struct shm_iface *iface, const struct shm_transfer *send)
{
	struct shm_peer *peer = shm_peer_if_ready(iface, send->addr, send->flags);
	struct fi_cq_tagged_entry *entry = NULL;
	struct wire_record *record;

	if (unlikely(!peer || iface->comp.counters[SHM_COUNT_SEND] ||
		     shm_awaits_delivery(iface, send->flags)))
		return false;
	ASSERT(!peer->ops.backlog_len && peer->session.state == SHM_SESSION_OPEN);
	record = lane_reserve(&peer->tx.writer, send->len);
	if (unlikely(!record))
		return false;
	if (send->flags & FI_COMPLETION) {
		entry = shm_place_tx(iface);
		if (unlikely(!entry))
			return false;
	}
	copy_bytes(wire_record_body(record, send->len), send->buf, send->len);
	lane_publish(&peer->tx.writer,
		     &(struct wire_fields){ WIRE_EAGER, shm_wire_flags(send->flags),
					    (uint16_t)send->len, send->tag, send->data });
	if (entry)
		*entry = (struct fi_cq_tagged_entry){ send->context, send->flags & SHM_KIND_FLAGS };
	wire_count(&iface->port->stats.sent, send->len);
	/* In an exchange, the peer's half is about due. */
	__builtin_prefetch(peer->rx.cursor.next);
	lane_run_ahead(&peer->tx.writer);
	shm_doorbell_ring_if_needed(peer);
	return true;
}

#endif
