/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/lane_io.h"

#include "shm/transport/shuttle.h"

#include <errno.h>
#include <stdlib.h>

/*
 * The reader starts on a chunk while the next is written, but each chunk costs its writer a miss.
 * So chunks grow with the message, and with what the reader has to work on before it.
 */
#define BASE_CHUNK (12 * KIB)
#define BYTES_PER_GROWTH 32
#define LARGEST_CHUNK (32 * KIB)
#define CHUNK_WITHOUT_EXTENT (2 * KIB)
#define BYTES_PER_TURN MIB
/* Each of two processes sends from one, and receives into another. */
#define BUFFERS_PER_CACHE 4

/* A lane may borrow an extent while it carries one part in this many of what its endpoint sends. */
#define LEAST_SHARE 8
#define MESSAGES_PER_SAMPLE 6

/* Primes, so that it is not always the same chunk of a message. */
#define COPIES_PER_TIMED 67
#define COPIES_PER_TIMED_IN_TRIAL 17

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

static uint64_t sent_in_all(const struct shm_iface *iface)
{
	const struct wire_counter *sent = &iface->port->stats.sent;

	return load_relaxed(&sent->bytes) + CACHE_LINE * load_relaxed(&sent->transfers);
}

static uint64_t carried_in_all(const struct shm_peer *peer)
{
	return shm_tx_position(peer) - peer->tx.writer.skipped + peer->tx.bypassed;
}

static void restart_share(struct shm_peer *peer)
{
	peer->tx.share_carried = carried_in_all(peer);
	peer->tx.share_total = sent_in_all(peer->iface);
}

/* In an all-to-all no lane does, so memory does not grow with the square of the ranks. */
static bool deserves_extent(struct shm_peer *peer, size_t size)
{
	const struct shm_av *av = peer->iface->av;
	const uint64_t carried = carried_in_all(peer) - peer->tx.share_carried;

	if (peer->tx.stalled || !av || load_relaxed(&av->count) <= LEAST_SHARE)
		return true;
	if (carried < max_u64(MESSAGES_PER_SAMPLE * size, WIRE_RING_SIZE / 2))
		return false;
	if (sent_in_all(peer->iface) - peer->tx.share_total <= LEAST_SHARE * carried)
		return true;
	restart_share(peer);
	return false;
}

/* After a failure, that size is not tried again until the next scan. */
static int grow(struct shm_peer *peer, bool large)
{
	if (peer->tx.writer.at.extent > (large ? WIRE_SMALL_EXTENTS : 0) ||
	    peer->tx.may_not_grow[large])
		return -FI_ENOSPC;

	const bool is_new = !peer->tx.writer.at.extent;

	peer->tx.may_not_grow[large] = (is_new && !shm_extents_are_left()) ||
				       !shm_files_have_room() || lane_grow(&peer->tx.writer, large);
	if (peer->tx.may_not_grow[large])
		return -FI_ENOSPC;
	shm_extents_count(is_new);
	shm_doorbell_ring_if_needed(peer);
	return 0;
}

/* Whether the lane has carried enough since the last scan to pay for a large extent's pages. */
static bool is_heavily_used(struct shm_peer *peer, size_t len)
{
	return len > WIRE_INLINE_MAX && !peer->iface->timer.oversubscribed &&
	       shm_tx_position(peer) - peer->tx.position_at_scan > WIRE_LARGE_EXTENT_SIZE &&
	       deserves_extent(peer, len);
}

bool shm_lane_has_extent_for(struct shm_peer *peer, size_t size)
{
	return peer->tx.writer.at.extent ||
	       ((size > SHM_RNDV_ABOVE || deserves_extent(peer, size)) && !grow(peer, false));
}

static struct wire_record *make_room(struct shm_peer *peer, size_t len)
{
	const uint32_t stamp = peer->tx.writer.at.stamp;

	lane_make_room(&peer->tx.writer, len);
	if (peer->tx.writer.at.stamp != stamp)
		shm_doorbell_ring_if_needed(peer);
	if (is_heavily_used(peer, len) && grow(peer, true))
		grow(peer, false);
	return lane_reserve(&peer->tx.writer, len);
}

struct wire_record *shm_lane_make_room(struct shm_peer *peer, size_t len)
{
	struct wire_record *record;

	if (!shm_tx_lane(peer))
		return NULL;
	record = make_room(peer, len);
	return !record && shm_lane_has_extent_for(peer, len) ? lane_reserve(&peer->tx.writer, len) :
							       record;
}

int shm_lane_write(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct wire_record *record = shm_lane_reserve(peer, fields->len);

	if (!record)
		return -FI_EAGAIN;
	copy_bytes(wire_record_body(record, fields->len), body, fields->len);
	shm_lane_publish(peer, fields);
	return 0;
}

/*
 * From a few KiB on, libc copies by `rep movsb`. On lines that another core has had, some
 * processors run that at a third of a vector loop's speed, and others at three times.
 */
void shm_copy_long(struct shm_copy_loop *loop, void *to, const void *from, size_t len)
{
	enum { LIBC, VECTOR };
	const bool in_trial = loop->chooser.current != loop->chooser.best;
	const uint8_t period = in_trial ? COPIES_PER_TIMED_IN_TRIAL : COPIES_PER_TIMED;
	const uint64_t start = ++loop->untimed == period ? os_now() : 0;

	if (loop->chooser.current == VECTOR)
		copy_by_vectors(to, from, len);
	else
		memcpy(to, from, len);
	if (!start)
		return;
	loop->untimed = 0;
	shm_chooser_learn(&loop->chooser, loop->chooser.current, shm_cost_of(os_now() - start, len),
			  1U << LIBC | 1U << VECTOR);
}

static size_t chunk_for(struct shm_peer *peer, const struct shm_payload *payload)
{
	const uint64_t ahead = payload->end + shm_lane_sent_since_reply(peer);
	const size_t most = min_u64(BASE_CHUNK + ahead / BYTES_PER_GROWTH, LARGEST_CHUNK);

	/* Halfway through a message, its lane's share would seem larger than it is. */
	if (payload->done && !peer->tx.stalled ? !peer->tx.writer.at.extent :
						 !shm_lane_has_extent_for(peer, payload->end))
		return CHUNK_WITHOUT_EXTENT;
	/* Each copy with a device takes microseconds to start. */
	if (hmem_is_among(payload->iov, payload->iov_count))
		return LARGEST_CHUNK;
	return round_up(payload->end / (payload->end / most + 1) + 1, CACHE_LINE);
}

int shm_lane_write_data(struct shm_peer *peer, struct shm_payload *payload, uint64_t remote)
{
	const size_t turn_end =
		payload->done + min_u64(payload->end - payload->done, BYTES_PER_TURN);
	const size_t chunk = chunk_for(peer, payload);

	while (payload->done < turn_end) {
		const size_t len = min_u64(chunk, payload->end - payload->done);
		const size_t gap = payload->done + len == payload->end ?
					   shm_lane_gap(peer, len, payload->mode) :
					   0;
		struct wire_record *record = lane_reserve(&peer->tx.writer, len + gap);

		if (!record)
			record = make_room(peer, len + gap);
		if (!record)
			break;
		if (shm_lane_fill(peer, wire_record_body(record, len), payload->mode, payload->iov,
				  payload->iov_count, payload->done, len))
			payload->err = -FI_EIO;
		shm_lane_publish(peer, &(struct wire_fields){
					       WIRE_DATA, gap ? WIRE_SPACED : 0, (uint16_t)len,
					       (uint64_t)-payload->err, .op = remote });
		payload->done += len;
	}
	return payload->done == payload->end ? 0 : -FI_EAGAIN;
}

/* Stores that bypass the cache need not read the lines first, which these are bound to have left.
 */
static int place_data(struct shm_peer *peer, const struct shm_payload *payload, const char *body,
		      size_t len)
{
	if (payload->end <= peer->iface->domain->fabric->cache_size / BUFFERS_PER_CACHE ||
	    !hmem_is_flat(payload->iov, payload->iov_count, payload->done, len))
		return shm_lane_scatter(peer, payload->iov, payload->iov_count, payload->done, body,
					len);

	char *to = (char *)payload->iov->iov_base + payload->done;
	const size_t to_line = min_u64(-(uintptr_t)to % CACHE_LINE, len);

	memcpy(to, body, to_line);
	os_copy_non_temporal(to + to_line, body + to_line, len - to_line);
	return 0;
}

int shm_lane_read_data(struct shm_peer *peer, struct shm_payload *payload,
		       const struct wire_fields *fields, const void *body)
{
	if (fields->kind != WIRE_DATA || fields->len > payload->end - payload->done)
		return -EPROTO;
	if ((fields->tag || place_data(peer, payload, body, fields->len)) && !payload->err)
		payload->err = -FI_EIO;
	payload->done += fields->len;
	return 0;
}

static const char *why_no_lane(const struct wire_port *port, int err)
{
	if (err == -EUSERS)
		return wire_banks(port) < WIRE_BANKS ?
			       "it has all the senders that its ulimit -f allows: raise that" :
			       "it has 16384 senders already: spread them over more endpoints";
	return err == -ENOMEM ? "a lane cannot be mapped: raise vm.max_map_count or ulimit -v" :
				"there is no room for a lane to a peer";
}

int shm_tx_lane_open(struct shm_peer *peer, struct seg_fault *fault)
{
	struct wire_part lane = { shm_peer_port(peer), &peer->session.map->seg.ref };
	struct wire_identity writer = peer->iface->identity;
	int err = shm_mappings_take(1, fault);

	if (err)
		return err;
	writer.life = shm_roster_enter(peer->session.map->life.roster);
	err = wire_lane_claim(&lane, peer->iface->id, &writer);
	if (err) {
		shm_mappings_count(-1);
		snprintf(fault->text, sizeof(fault->text), "%s", why_no_lane(lane.port, err));
		return err;
	}
	lane_writer_init(&peer->tx.writer, &lane);
	peer->tx.position_at_reply = peer->tx.position_at_scan = LANE_FIRST_POSITION;
	peer->tx.messages_end = peer->tx.accesses_end = peer->tx.answered_until =
		LANE_FIRST_POSITION;
	restart_share(peer);
	shm_doorbell_ring(peer);
	return 0;
}

void shm_tx_lane_close(struct shm_peer *peer, enum wire_lane_state state)
{
	/* This spares the peer the wait for its timer. */
	if (state == WIRE_LANE_CLOSED && lane_reserve(&peer->tx.writer, 0))
		shm_lane_publish(peer,
				 &(struct wire_fields){ .kind = WIRE_CM, .tag = WIRE_SHUTDOWN });
	if (shm_tx_lane(peer)) {
		store_release(&shm_tx_lane(peer)->state, state);
		shm_extents_count(-!!peer->tx.writer.at.extent);
		lane_cursor_destroy(&peer->tx.writer.at);
		shm_shuttle_unmap(&peer->tx.shuttle);
		os_unmap_part(shm_tx_lane(peer), WIRE_LANE_SIZE);
		shm_mappings_count(-1);
	}
	peer->tx = (struct shm_tx_state){ 0 };
}

static struct wire_part part_of(const struct shm_iface *iface, uint32_t index)
{
	return (struct wire_part){ iface->port, iface->port_ref, index, shm_lane_at(iface, index) };
}

/* Lanes are claimed from the lowest. So runs that double up to a bank need few mappings. */
static uint32_t lanes_in_run(uint32_t index)
{
	return (uint32_t)min_u64(1U << (31 - __builtin_clz(index | 1)), WIRE_LANES_PER_BANK);
}

int shm_rx_lane_map(struct shm_iface *iface, uint32_t index)
{
	const uint32_t place = index % lanes_in_run(index);
	struct shm_lane_entry *entries;
	struct wire_lane **run;
	int err;

	if (shm_lane_at(iface, index))
		return 0;
	if (!wire_lane_claimant(iface->port, index))
		return -ENOENT;
	entries = util_array_cover(iface->lanes.entries, sizeof(*entries), &iface->lanes.count,
				   index);
	if (!entries)
		return -ENOMEM;
	iface->lanes.entries = entries;
	run = &entries[index - place].run;
	if (!*run) {
		*run = os_map_part(iface->port_ref, wire_lane_offset(index - place),
				   lanes_in_run(index) * WIRE_LANE_SIZE);
		if (!*run)
			return -ENOMEM;
		shm_mappings_count(1);
	}
	err = os_reserve(*run + place, WIRE_LANE_SIZE);
	entries[index].mapped = err ? NULL : *run + place;
	/* Without its pages, it has no writer yet. */
	return err == -ENOSPC ? -ENOENT : err;
}

static void unmap_run(struct shm_iface *iface, uint32_t first)
{
	os_unmap_part(iface->lanes.entries[first].run, lanes_in_run(first) * WIRE_LANE_SIZE);
	iface->lanes.entries[first].run = NULL;
	shm_mappings_count(-1);
}

void shm_rx_lane_free(struct shm_iface *iface, uint32_t index)
{
	const struct wire_part lane = part_of(iface, index);
	const uint32_t first = index - index % lanes_in_run(index);

	wire_lane_free(&lane);
	iface->lanes.entries[index].mapped = NULL;
	for (uint32_t other = first; other < first + lanes_in_run(first); other++)
		if (shm_lane_at(iface, other))
			return;
	unmap_run(iface, first);
}

void shm_lanes_destroy(struct shm_iface *iface)
{
	for (uint32_t i = 0; i < iface->lanes.count; i++)
		if (iface->lanes.entries[i].run)
			unmap_run(iface, i);
	free(iface->lanes.entries);
}

void shm_rx_lane_open(struct shm_peer *peer, uint32_t index)
{
	const struct wire_part lane = part_of(peer->iface, index);

	peer->iface->lanes.entries[index].reader = peer;
	lane_cursor_init(&peer->rx.cursor, &lane);
	shm_lane_signal(peer, WIRE_ADOPTED);
	peer->rx.ticket_taken_at = LANE_FIRST_POSITION - 1;
}

int shm_rx_lane_follow(struct shm_peer *peer, uint64_t extent)
{
	const bool had_one = peer->rx.cursor.extent;
	const struct wire_part *shuttle = &peer->rx.shuttle.extent;
	const int err = shuttle->start && extent == shuttle->index + 1 ?
				-EPROTO :
				lane_follow(&peer->rx.cursor, extent);

	if (!extent)
		shm_shuttle_free(peer);
	if (had_one != !!peer->rx.cursor.extent)
		shm_extents_count(had_one ? -1 : 1);
	return err;
}

void shm_rx_lane_close(struct shm_peer *peer, bool writer_may_live)
{
	list_remove(&peer->active.link);
	shm_extents_count(-!!peer->rx.cursor.extent);
	lane_cursor_destroy(&peer->rx.cursor);
	shm_shuttle_unmap(&peer->rx.shuttle);
	/* The timer frees a refused lane when its writer has let go. */
	if (writer_may_live)
		shm_lane_signal(peer, WIRE_REFUSED | (peer->rx.signals & WIRE_ACCESS_FAILED));
	else
		shm_rx_lane_free(peer->iface, peer->rx.cursor.index);
	peer->iface->lanes.entries[peer->rx.cursor.index].reader = NULL;
	peer->rx = (struct shm_rx_state){ 0 };
}

void shm_tx_lane_scan(struct shm_peer *peer)
{
	struct wire_lane *lane = shm_tx_lane(peer);
	const uint64_t position = shm_tx_position(peer);

	if (peer->tx.writer.at.extent && position == peer->tx.position_at_scan &&
	    !peer->ops.backlog_len && lane_has_passed(&peer->tx.writer, position) &&
	    !shm_shuttle_retire(peer)) {
		lane_shrink(&peer->tx.writer);
		shm_extents_count(-1);
		shm_doorbell_ring_if_needed(peer);
	}
	peer->tx.stalled = position == peer->tx.position_at_scan &&
			   (peer->ops.backlog_len || peer->refused_len);
	peer->tx.position_at_scan = shm_tx_position(peer);
	restart_share(peer);
	memset(peer->tx.may_not_grow, 0, sizeof(peer->tx.may_not_grow));
	peer->tx.shuttle.was_refused = false;
	store_relaxed(&lane->head, shm_tx_position(peer) - LANE_FIRST_POSITION);
	store_relaxed(&lane->queued, (uint32_t)peer->ops.backlog_len);
	store_relaxed(&lane->unanswered, (uint32_t)shm_peer_unanswered(peer));
}
