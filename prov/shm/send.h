/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The way out: requests go to their peer in order, or queue until they can. Inside the guard. */
#ifndef SHM_SEND_H
#define SHM_SEND_H

#include "base/iov.h"
#include "shm/complete.h"
#include "shm/link.h"

/* Takes a checked request for a send or a one-sided operation. */
ssize_t shm_post(struct shm_ep *ep, const struct shm_request *request);

void shm_backlog_flush(struct shm_peer *peer);

/* Cancels a queued request that has not started. */
bool shm_backlog_cancel(struct shm_ep *ep, const void *context);

/* Records about our requests. They give 0, or -EPROTO for garbage. */
int shm_take_pull(struct shm_peer *peer, const struct wire_fields *fields, const void *body);
int shm_take_done(struct shm_peer *peer, const struct wire_fields *fields, const void *body);

static ALWAYS_INLINE uint8_t shm_wire_flags(uint64_t flags)
{
	return (flags & FI_TAGGED ? WIRE_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? WIRE_HAS_DATA : 0);
}

/* Writes a MESSAGE record by the advised route. False if it has to wait. */
bool shm_write_message(struct shm_peer *peer, struct wire_fields *fields, const struct iovec *iov,
		       size_t count);

/* Sends a message of one record that needs no answer, if nothing is in its way. */
#define MESSAGE_FIELDS \
	((struct wire_fields){ WIRE_MESSAGE, shm_wire_flags(flags), (uint16_t)len, tag, data, 0 })
static ALWAYS_INLINE bool shm_send_at_once(struct shm_ep *ep, const void *buf, size_t len,
					   fi_addr_t addr, uint64_t tag, uint64_t data,
					   uint64_t flags, void *context)
{
	struct shm_peer *peer = shm_peer_if_known(ep, addr);
	struct wire_record *record;

	if (unlikely(len > WIRE_EAGER_MAX || !peer || !shm_ep_is_live(ep) ||
		     !load_relaxed(peer->gate) || (!buf && len) ||
		     (flags & (FI_FENCE | FI_TRIGGER)) || shm_awaits_delivery(ep, flags)))
		return false;
	record = likely(len <= SHM_ROUTED_ABOVE) ? lane_reserve(&peer->out, len) : NULL;
	if (likely(record)) {
		copy_bytes(wire_record_body(record, len), buf, len);
		shm_link_publish(peer, &MESSAGE_FIELDS);
		lane_run_ahead(&peer->out);
	} else if (!shm_write_message(peer, &MESSAGE_FIELDS, &(struct iovec){ unconst(buf), len },
				      1)) {
		return false;
	}
	wire_count(&ep->port->stats.sent, len);
	shm_succeed_tx(ep, flags, context);
	return true;
}

#endif
