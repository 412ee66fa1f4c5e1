/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The lanes from peers: adopting them, choosing which of them each poll looks at, and handing
 * their records to the protocols. The writers of the others ring the doorbell.
 */
#include "shm/progress/progress.h"
#include "shm/proto/access.h"
#include "shm/proto/cm.h"
#include "shm/proto/eager.h"
#include "shm/proto/protocols.h"
#include "shm/proto/session.h"
#include "shm/transport/copy.h"
#include "shm/transport/remote.h"

#define RECORDS_PER_BATCH 64
/* More than a ring of each size can hold. */
#define RECORDS_IN_FLIGHT (2 * WIRE_LARGE_EXTENT_SIZE / CACHE_LINE)
/* Until then its writer keeps ringing, which spares us a heavy fence if we soon sleep again. */
#define BATCHES_BEFORE_POLLED 4
/* A running core makes its stores visible within microseconds, and one that is preempted at once.
 */
#define LONGEST_BUFFERED_STORE (2 * MILLISECOND)
/* A heavy fence interrupts other cores. One that sleeps more often than this naps instead. */
#define SHORTEST_FENCE_PERIOD (4 * MILLISECOND)
/* Each takes some tens of microseconds. */
#define ADOPTIONS_PER_POLL 4

static ALWAYS_INLINE int on_first_record(struct shm_peer *peer, const struct wire_fields *fields,
					 const void *body)
{
	/* The answer's line is on its way here while the request is served. */
	if (fields->op)
		os_prefetch_for_write(peer->tx.writer.at.next);
	if (peer->ops.filling)
		return -EPROTO;
	if (!shm_protos[fields->kind]->takes_ticket && shm_lane_take_ticket(peer, fields->ticket))
		return 0;
	return shm_op_reserve(peer->iface) ?
		       -FI_EAGAIN :
		       shm_protos[fields->kind]->on_first_record(peer, fields, body);
}

/* An op that is not found has failed meanwhile. */
static ALWAYS_INLINE int on_later_record(struct shm_peer *peer, const struct wire_fields *fields,
					 const void *body)
{
	struct shm_op *op = fields->op ? shm_op_find(peer, fields->op) : peer->ops.filling;

	if (!fields->op && fields->kind == WIRE_ACK)
		return shm_inject_on_ack(peer, fields);
	if (!op)
		return fields->op || peer->rx.skips_data ? 0 : -EPROTO;
	return op->proto->on_record ? op->proto->on_record(op, fields, body) : -EPROTO;
}

static ALWAYS_INLINE int on_record(struct shm_peer *peer, const struct wire_fields *fields)
{
	const void *body = wire_record_body(lane_record(&peer->rx.cursor), fields->len);

	util_trace("reads kind %u, %u bytes, op %#" PRIx64, fields->kind, fields->len, fields->op);
	switch (fields->kind) {
	case WIRE_EAGER ... WIRE_PROTOCOLS_END - 1:
		return on_first_record(peer, fields, body);
	case WIRE_CTS:
	case WIRE_DATA:
	case WIRE_ACK:
		return on_later_record(peer, fields, body);
	case WIRE_ASSIST:
		return shm_copy_on_assist(peer, fields, body);
	case WIRE_CM:
		return shm_cm_on_record(peer, fields, body);
	default:
		return -EPROTO;
	}
}

static NOINLINE int dispatch(struct shm_peer *peer, uint64_t head)
{
	struct wire_fields fields;
	int err = peer->session.rx_err == -EPROTO ? -EPROTO :
						    lane_read(&peer->rx.cursor, head, &fields);

	if (!err && fields.kind == WIRE_JUMP) {
		err = shm_rx_lane_follow(peer, fields.tag);
	} else if (!err) {
		err = on_record(peer, &fields);
		if (!err)
			lane_consume(&peer->rx.cursor, &fields);
	}
	if (err == -EPROTO)
		shm_session_close(peer, err);
	return err;
}

static bool is_awaited(const struct shm_peer *peer)
{
	return peer->iface->match.queues->recvs.taken || shm_peer_unanswered(peer);
}

static NOINLINE int read_batch(struct shm_peer *peer, uint64_t head)
{
	const bool awaited = is_awaited(peer);

	if (peer->iface->match.peer_srx && !peer->session.rx_err && !peer->ops.filling &&
	    shm_receive_run_for_owner(peer, head, RECORDS_PER_BATCH))
		head = lane_peek(&peer->rx.cursor);
	for (unsigned int left = RECORDS_PER_BATCH; head; head = lane_peek(&peer->rx.cursor)) {
		if (RECORDS_PER_BATCH - left == SHM_RUN_IS_BURST &&
		    lane_len_of(head) <= WIRE_INLINE_MAX)
			lane_read_ahead(&peer->rx.cursor);
		if (left < RECORDS_PER_BATCH && (lane_flags_of(head) & WIRE_SPACED))
			lane_read_across_gap(&peer->rx.cursor, lane_len_of(head));

		const int err = dispatch(peer, head);

		if (err)
			return err;
		/* The start of a lap does not end a run. */
		if (lane_kind_of(head) == WIRE_JUMP &&
		    shm_receive_run(peer, lane_peek(&peer->rx.cursor)))
			break;
		/* The program gets its last completion without waiting for the next line. */
		if (!--left || (awaited && !is_awaited(peer)))
			break;
	}
	return 0;
}

NOINLINE int shm_read_lane(struct shm_peer *peer, uint64_t head)
{
	const uint64_t start = lane_position(&peer->rx.cursor);
	const uint32_t written = peer->tx.writer.at.stamp;
	const uint32_t first = peer->rx.cursor.stamp;
	const int err = shm_receive_run(peer, head) ? 0 : read_batch(peer, head);
	const bool is_burst = lane_len_of(head) > WIRE_INLINE_MAX &&
			      peer->rx.cursor.stamp - first >= SHM_RUN_IS_BURST * LANE_STAMP_STEP;

	shm_lane_note_batch(peer, lane_position(&peer->rx.cursor) - start,
			    peer->tx.writer.at.stamp != written, is_burst);
	lane_give_credit(&peer->rx.cursor);
	shm_doorbell_room(peer);
	if (unlikely(++peer->active.batches == BATCHES_BEFORE_POLLED))
		shm_lane_signal(peer, peer->rx.signals | WIRE_POLLED);
	/* Its thread may have been waiting for that room. */
	if (unlikely(peer->ops.accesses) && shm_tx_lane(peer))
		shm_remote_call(peer);
	return err;
}

static int read_all(struct shm_peer *peer, uint64_t deadline)
{
	const uint32_t first = peer->rx.cursor.stamp;
	uint64_t head;
	int err = 0;

	while (!err && peer->rx.cursor.stamp - first < RECORDS_IN_FLIGHT * LANE_STAMP_STEP &&
	       (peer->rx.cursor.stamp == first || os_now() < deadline) &&
	       (head = lane_peek(&peer->rx.cursor)))
		err = shm_read_lane(peer, head);
	return err == -EPROTO ? 0 : err;
}

static void activate(struct shm_peer *peer)
{
	if (!peer || list_linked(&peer->active.link))
		return;
	peer->active.batches = 0;
	peer->active.batches_at_tick = UINT32_MAX;
	list_append(&peer->iface->active.peers, &peer->active.link);
}

/* Whether each writer has seen that we stopped polling, or we can see the record that it wrote
 * before. */
static bool is_heard(struct shm_iface *iface)
{
	if (iface->active.unpolled_at &&
	    os_now() - iface->active.unpolled_at > LONGEST_BUFFERED_STORE)
		iface->active.unpolled_at = 0;
	return !iface->active.unpolled_at;
}

static void stop_polling(struct shm_peer *peer)
{
	shm_lane_signal(peer, peer->rx.signals & ~(uint32_t)WIRE_POLLED);
	atomic_thread_fence(memory_order_seq_cst);
	peer->active.batches = peer->active.batches_at_tick = 0;
	peer->iface->active.unpolled_at = os_now();
}

void shm_deactivate_quiet(struct shm_iface *iface)
{
	const bool was_heard = is_heard(iface);

	list_for_each (at, &iface->active.peers) {
		struct shm_peer *peer = container_of(at, struct shm_peer, active.link);

		if (peer->active.batches != peer->active.batches_at_tick)
			peer->active.batches_at_tick = peer->active.batches;
		else if (peer->rx.signals & WIRE_POLLED)
			stop_polling(peer);
		else if (was_heard && !lane_peek(&peer->rx.cursor))
			list_remove(at);
	}
}

static int fence_writers(struct shm_iface *iface)
{
	const uint64_t now = os_now();

	if (now - iface->active.fenced_at < SHORTEST_FENCE_PERIOD)
		return -FI_EAGAIN;
	iface->active.fenced_at = now;
	return os_heavy_fence();
}

int shm_deactivate_all(struct shm_iface *iface, bool needs_fence)
{
	list_for_each (at, &iface->active.peers)
		if (container_of(at, struct shm_peer, active.link)->rx.signals & WIRE_POLLED)
			stop_polling(container_of(at, struct shm_peer, active.link));
	/* Pairs with shm_doorbell_ring_if_needed(): it sees the signal, or we see its record. */
	atomic_thread_fence(memory_order_seq_cst);
	if ((needs_fence || !is_heard(iface)) &&
	    (iface->domain->fabric->features & WIRE_HEAVY_FENCE) && fence_writers(iface))
		return -FI_EAGAIN;
	iface->active.unpolled_at = 0;
	list_for_each (at, &iface->active.peers)
		if (!lane_peek(&container_of(at, struct shm_peer, active.link)->rx.cursor))
			list_remove(at);
	return 0;
}

/* The peer to read a new lane, or NULL if the last session has to end first. */
static struct shm_peer *reader_for(struct shm_iface *iface, uint64_t id,
				   const struct wire_identity *writer)
{
	struct shm_peer *peer = shm_peer_get(iface, id, writer->source, writer->name);
	const struct shm_session *session;

	if (!peer)
		return NULL;
	shm_session_reap_lane(peer);
	session = &peer->session;
	if (session->state == SHM_SESSION_LINGERING)
		return NULL;
	if ((session->state != SHM_SESSION_OPEN && session->state != SHM_SESSION_CLOSING) ||
	    (session->incarnation == writer->incarnation && !shm_rx_lane(peer)))
		return peer;
	if (session->state == SHM_SESSION_OPEN && (session->map || shm_rx_lane(peer)) &&
	    shm_session_holds(peer, 0))
		return shm_peer_new(iface, id, writer->source, writer->name);
	shm_session_close(peer, -FI_ECONNRESET);
	return NULL;
}

static COLD void adopt(struct shm_iface *iface, uint32_t index)
{
	const int err = shm_rx_lane_map(iface, index);
	const struct wire_lane *lane = shm_lane_at(iface, index);
	const uint64_t id = err ? 0 : load_acquire(&wire_claims(iface->port)[index]);
	struct wire_identity writer;
	struct shm_peer *peer;

	/* The scan rings again for a lane that could not be mapped. */
	if (!id || load_acquire(&lane->state) == WIRE_LANE_BLANK ||
	    (load_relaxed(&lane->signals) & WIRE_REFUSED))
		return;
	writer = lane->writer;
	writer.name[WIRE_NAME_MAX - 1] = '\0';
	peer = reader_for(iface, id, &writer);
	if (peer)
		shm_session_accept(peer, index, &writer);
	else
		wire_ring_doorbell(iface->port, index);
}

static void poll_doorbell_word(struct shm_iface *iface, uint32_t word, size_t *adoptions)
{
	_Atomic uint64_t *doorbells = &iface->port->doorbells[word];
	uint64_t later = 0;

	for (uint64_t rung = atomic_load(doorbells) ? atomic_exchange(doorbells, 0) : 0; rung;
	     rung &= rung - 1) {
		const uint32_t lane = word * 64 + (uint32_t)__builtin_ctzll(rung);

		if (!shm_lane_reader(iface, lane) && !*adoptions) {
			later |= rung & -rung;
		} else if (!shm_lane_reader(iface, lane)) {
			adopt(iface, lane);
			*adoptions -= !!shm_lane_reader(iface, lane);
		}
		activate(shm_lane_reader(iface, lane));
	}
	if (later)
		wire_ring_doorbells(iface->port, word, later);
}

static void poll_doorbells(struct shm_iface *iface, size_t adoptions)
{
	for (uint64_t rung = atomic_exchange(&iface->port->summary, 0); rung; rung &= rung - 1)
		for (uint32_t i = 0; i < WIRE_WORDS_PER_SUMMARY_BIT; i++)
			poll_doorbell_word(
				iface,
				(uint32_t)__builtin_ctzll(rung) * WIRE_WORDS_PER_SUMMARY_BIT + i,
				&adoptions);
}

NOINLINE void shm_poll_doorbells(struct shm_iface *iface)
{
	poll_doorbells(iface, ADOPTIONS_PER_POLL);
}

void shm_read_all_lanes(struct shm_iface *iface, uint64_t deadline)
{
	poll_doorbells(iface, SIZE_MAX);
	list_for_each (at, &iface->active.peers)
		read_all(container_of(at, struct shm_peer, active.link), deadline);
}

int shm_read_all_from(struct shm_peer *peer)
{
	struct shm_iface *iface = peer->iface;

	shm_session_reap_lane(peer);
	for (uint32_t i = 0, used = wire_lanes_used(iface->port); i < used && !shm_rx_lane(peer);
	     i++)
		if (load_relaxed(&wire_claims(iface->port)[i]) == peer->node.hash &&
		    !shm_lane_reader(iface, i))
			adopt(iface, i);
	return shm_rx_lane(peer) && peer->session.rx_err != -EPROTO ? read_all(peer, NEVER) : 0;
}
