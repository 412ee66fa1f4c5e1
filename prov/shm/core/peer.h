/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Another endpoint's port, as one endpoint sees it. A session with it is a lane each way, each
 * made on first use. It ends only when either side closes or dies, shuts a connection down or sends
 * garbage. So a message in a lane is read as long as its receiver lives, whatever becomes of the
 * other direction.
 *
 * -FI_EBUSY from a call here or from a post means that progress has to end the last session first.
 */
#ifndef SHM_CORE_PEER_H
#define SHM_CORE_PEER_H

#include "base/hash.h"
#include "shm/core/copy_mode.h"
#include "shm/core/iface.h"
#include "wire/lane.h"

enum shm_session_state {
	/* Nobody has been seen under this name, and somebody may yet appear. */
	SHM_SESSION_UNSEEN,
	/* Somebody has had the name, so its absence means death. */
	SHM_SESSION_EXPECTED,
	SHM_SESSION_OPEN,
	/* Progress has to read what the peer had sent, and to fail the rest. */
	SHM_SESSION_CLOSING,
	/* Only the receives that were directed at it have yet to be dealt with. */
	SHM_SESSION_LINGERING,
	/* A later operation may open a session with the next holder of the name. */
	SHM_SESSION_CLOSED,
};

struct shm_session {
	enum shm_session_state state;
	/* From CLOSING on: why nothing more will be read from the peer. */
	int rx_err;
	/* Why the last try to get a lane to the peer failed, or 0. */
	int tx_err;
	uint64_t tx_failing_since;
	uint64_t tx_retry_at;
	/* Of the other end of this session, or of the last. */
	uint64_t incarnation;
	uint64_t family;
	/* The peer's port, once it could be mapped. */
	struct shm_seg_map *map;
	struct os_process process;
	/* If it has ended by a close and not by a death: about when, and else 0. */
	uint64_t closed_at;
};

/* Chooses between libc's copy and a vector loop, for one end of a lane. Zeros start with libc. */
struct shm_copy_loop {
	uint8_t untimed;
	struct shm_chooser chooser;
};

/* One end's view of a lane's shuttle (transport/shuttle.h). Its start is NULL if it has none. */
struct shm_shuttle {
	struct wire_part extent;
	/* Whether the next message in it is ours to write, and whether it came after the other. */
	bool is_here;
	bool came_last;
	bool was_refused;
	uint32_t turn;
};

struct shm_tx_state {
	struct lane_writer writer;
	/* Whether the peer pays for the fences between us (os/cpu.h). */
	bool peer_fences;
	/* Where the last message ends, and the last access that a direct one must not overtake. */
	uint64_t messages_end;
	uint64_t accesses_end;
	/* An answer has shown that the peer is through with the lane up to here. */
	uint64_t answered_until;
	/* Its position when the peer's last batch came, and at the last scan. */
	uint64_t position_at_reply;
	uint64_t position_at_scan;
	/* How much of its own lane the peer's next answer is likely to take, if that is little. */
	size_t expected;
	/* What it had carried, and the endpoint had sent, when its share was last reckoned. */
	uint64_t share_carried;
	uint64_t share_total;
	/* The bytes that have gone in a shuttle, or by CMA for want of an extent. */
	uint64_t bypassed;
	/* Requests have waited for room for a whole scan. */
	bool stalled;
	/* For small extents, and for large ones. */
	bool may_not_grow[2];
	struct shm_copy_loop copy_loop;
	struct shm_shuttle shuttle;
	struct ticket_issuer tickets;
};

struct shm_rx_state {
	struct lane_cursor cursor;
	/* Our copy of what we tell its writer. */
	uint32_t signals;
	/* The last ticket was a cancelled request's, whose DATA is dropped. */
	bool skips_data;
	/* The last batch was a burst of records with bodies, and none of it was an answer. */
	bool is_streaming;
	uint8_t polls_held_off;
	/* Polls pass the lane by until then, unless this is 0. */
	uint64_t held_off_until;
	uint64_t ticket_taken_at;
	struct shm_copy_loop copy_loop;
	struct shm_shuttle shuttle;
};

/* A copy straight between our memory and the peer's, in chunks. Zeros are a peer's first state. */
struct shm_copy {
	/* NULL unless one is under way. */
	struct shm_payload *payload;
	enum os_direction direction;
	/* The far side, at the peer's addresses; or a place in a mapping of its device memory. */
	size_t far_count;
	struct iovec far[WIRE_IOV_MAX * WIRE_IOV_MAX];
	const struct hmem_mapping *mapping;
	size_t offset;
	size_t chunk;
	uint32_t chunks;
	/* How many of them we have copied, from the front. */
	uint32_t copied;
	/* Whether the peer may assist, and the copy's number in the chunk queue. */
	bool shared;
	uint32_t serial;
	int err;

	/* Counts up with each piece of work. */
	uint32_t steps;
	uint64_t assist_asked_at;
	uint64_t proven_at;
	bool ipc_tried;
	bool cma_tried;
	bool cma_refused;
	/* The peer's copy that we assist with, if its size is not 0, and the RTS that it is for. */
	struct wire_assist assist;
	uint64_t assist_op;
};

/* A range of the access that is being issued, as the peer's table shows it. */
struct shm_remote_range {
	struct wire_mr *slot;
	uint32_t slot_id;
	uint32_t generation;
	uint32_t flags;
	uint64_t key;
	uint64_t base;
	uint64_t region_len;
	/* Where the region is in the peer, and the range in the region. */
	uint64_t address;
	uint64_t offset;
};

struct shm_remote {
	/* Whether the table has them all. */
	bool known;
	/* The flags that some of them have. */
	uint32_t flags;
	size_t count;
	struct shm_remote_range ranges[WIRE_IOV_MAX];
	struct shm_seg_map *map;
	struct wire_mr_view view;
};

/* Each field is written by the file named beside it alone, which `make lint` checks. */
struct shm_peer {
	/* Points at a word that is not zero if a message may go straight into the lane. */
	const _Atomic uint32_t *can_send; /* core/peer */
	/* Points at a word that is not zero while the session is open, and its port alive. */
	const _Atomic uint32_t *alive; /* core/peer */
	uint64_t source; /* proto/peers */
	struct shm_iface *iface; /* proto/peers */
	/* The posted receives that are directed at it. */
	struct list directed; /* proto/recv_post */
	struct {
		struct list link;
		/* Batches of records since the lane became active, and at the last tick. */
		uint32_t batches;
		uint32_t batches_at_tick;
	} active; /* progress/inbound */
	struct shm_rx_state rx; /* transport/lane_io */
	struct shm_tx_state tx; /* transport/lane_io */

	struct {
		struct list all;
		/* Requests in order of posting. */
		struct list backlog;
		size_t backlog_len;
		/* ACKs, CTSs, and the data that was asked for. */
		struct list replies;
		/* RTSs that have their receives. */
		struct list matched;
		/* By whether they are accesses. */
		size_t unanswered[2];
		/* Accesses, whatever they wait for. */
		size_t accesses;
		/* An access that later requests must not overtake. */
		struct shm_op *barrier;
		/* The inbound operation whose DATA comes next. */
		struct shm_op *filling;
	} ops; /* core/op */
	struct list pending_link; /* core/peer */
	/* The program was told -FI_EAGAIN for a body of this length + 1, and may sleep for room. */
	size_t refused_len; /* proto/post */
	struct {
		struct list msgs;
		size_t bytes;
	} unexp; /* proto/match */
	struct shm_session session; /* proto/session */
	struct shm_copy copy; /* transport/copy */
	/* The first matched RTS has found the copy taken by an access, and is next. */
	bool rts_awaits_copy; /* proto/rndv */
	struct shm_remote remote; /* transport/remote */
	struct {
		/* From the one that has gone unused for longest. */
		struct list list;
		struct util_table by_slot;
		unsigned int newly_mapped;
	} windows; /* proto/window */
	struct shm_modes modes; /* core/copy_mode */
	struct shm_access_modes access_modes; /* core/copy_mode */

	/* What completions report as the source, as of an epoch of the AV. */
	fi_addr_t address; /* core/peer */
	uint64_t av_epoch; /* core/peer */
	/* Its address has left the AV, so it is let go of whenever it is idle. */
	bool removed; /* proto/peers */
	/* How many of the endpoint's slots point here. */
	size_t slot_count; /* proto/peers */
	struct util_node node; /* proto/peers */
	struct list link; /* proto/peers */
	char *label; /* core/peer */
	char name[WIRE_NAME_MAX]; /* proto/peers */
};

/* Wakes a port's owner if it sleeps. Follows a full fence. */
void shm_wake_port(struct wire_port *port, uint64_t id);

/* NULL until there is one. */
static ALWAYS_INLINE struct wire_lane *shm_tx_lane(const struct shm_peer *peer)
{
	return peer->tx.writer.at.lane;
}

static inline bool shm_peer_has_xoff(const struct shm_peer *peer)
{
	return load_relaxed(&shm_tx_lane(peer)->signals) & WIRE_XOFF;
}

static inline struct wire_port *shm_peer_port(const struct shm_peer *peer)
{
	return peer->session.map->seg.mem;
}

static inline bool shm_peer_has(const struct shm_peer *peer, enum wire_feature feature)
{
	return peer->session.map && (load_relaxed(&shm_peer_port(peer)->features) & feature);
}

static inline size_t shm_peer_unanswered(const struct shm_peer *peer)
{
	return peer->ops.unanswered[false] + peer->ops.unanswered[true];
}

static inline struct shm_peer *shm_lane_reader(const struct shm_iface *iface, uint32_t lane)
{
	return lane < iface->lanes.count ? iface->lanes.entries[lane].reader : NULL;
}

/* A lane of our port, if it is mapped. */
static inline struct wire_lane *shm_lane_at(const struct shm_iface *iface, uint32_t lane)
{
	return lane < iface->lanes.count ? iface->lanes.entries[lane].mapped : NULL;
}

static ALWAYS_INLINE struct shm_recent_peer *shm_recent_peer(const struct shm_iface *iface,
							     fi_addr_t addr)
{
	/* An index is in an address's low bits and a context in its high ones. Both count. */
	return &iface->peers.recent[(addr ^ addr >> 32) * HASH_GOLDEN_RATIO >>
				    (64 - SHM_RECENT_PEER_BITS)];
}

static ALWAYS_INLINE struct shm_peer *shm_peer_if_known(const struct shm_iface *iface,
							fi_addr_t addr)
{
	addr &= iface->peers.addr_mask;
	if (likely(addr < iface->peers.slot_count))
		return iface->peers.slots[addr];
	if (!iface->peers.recent)
		return NULL;

	const struct shm_recent_peer *recent = shm_recent_peer(iface, addr);

	return recent->addr == addr && recent->av_epoch == shm_av_epoch(iface->av) ? recent->peer :
										     NULL;
}

/* The peer, if a request may go straight into its lane. */
static ALWAYS_INLINE struct shm_peer *shm_peer_if_ready(struct shm_iface *iface, fi_addr_t addr,
							uint64_t flags)
{
	struct shm_peer *peer = shm_peer_if_known(iface, addr);

	if (unlikely(!peer || !shm_iface_is_live(iface) || !load_relaxed(peer->can_send) ||
		     (flags & (FI_FENCE | FI_TRIGGER))))
		return NULL;
	return peer;
}

/* How a message of this size is to come from the peer, or to go to it. */
static inline enum wire_copy_mode shm_mode_from(const struct shm_peer *peer, size_t size)
{
	return shm_env.pins_mode ? shm_env.mode : shm_modes_current(&peer->modes, size);
}

static inline enum wire_copy_mode shm_mode_to(struct shm_peer *peer, size_t size)
{
	if (size <= WIRE_SHORT_MAX)
		return WIRE_MODE_CACHE;
	return shm_env.pins_mode ?
		       shm_env.mode :
		       shm_modes_send(&peer->modes, shm_tx_lane(peer)->mode_hints, size);
}

/* Its name, for a log line. */
const char *shm_peer_label(struct shm_peer *peer);

void shm_peer_look_up_address(struct shm_peer *peer);

static inline fi_addr_t shm_peer_address(struct shm_peer *peer)
{
	const struct shm_av *av = peer->iface->av;

	if (av && peer->av_epoch != shm_av_epoch(av))
		shm_peer_look_up_address(peer);
	return peer->address;
}

/* Has progress look after the peer until nothing is left to do for it. */
void shm_peer_schedule(struct shm_peer *peer);

/* After a turn of that: it goes to the end of the list, or off it. */
void shm_peer_unschedule(struct shm_peer *peer, bool has_more);
void shm_peer_update_can_send(struct shm_peer *peer);

/* Wakes threads that sleep on this endpoint, since they did not know of some new work. */
void shm_iface_wake(struct shm_iface *iface);

static inline bool shm_session_has_ended(const struct shm_peer *peer)
{
	return peer->session.state >= SHM_SESSION_LINGERING;
}

static ALWAYS_INLINE struct wire_lane *shm_rx_lane(const struct shm_peer *peer)
{
	return peer->rx.cursor.lane;
}

static inline bool shm_rx_lane_is_released(const struct shm_peer *peer)
{
	return shm_rx_lane(peer) && load_acquire(&shm_rx_lane(peer)->state) == WIRE_LANE_RELEASED;
}

static ALWAYS_INLINE uint64_t shm_tx_position(const struct shm_peer *peer)
{
	return lane_position(&peer->tx.writer.at);
}

#endif
