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

#include "shm/core/copy_loop.h"
#include "shm/core/iface.h"
#include "shm/core/rma_route.h"
#include "wire/lane.h"

/* A copy straight between our memory and the peer's, in chunks. */
struct shm_copy {
	struct shm_op *op;
	enum os_direction direction;
	/* The far side: the peer's addresses, or with a window ours. */
	struct shm_buffer far;
	/* Or else a place in a mapping of its device memory. */
	const struct hmem_mapping *mapping;
	size_t offset;
	size_t size;
	size_t chunk;
	uint32_t chunks;
	uint32_t next;
	/* The chunk queue's ticket, if the peer may assist. */
	uint32_t ticket;
	bool shared;
	int err;
	/* The regions that we hold references to meanwhile. */
	uint64_t mr_refs;
};

enum shm_session_state {
	/* Nobody has been seen under this name, and somebody may yet appear. */
	SHM_SESSION_UNSEEN,
	/* Somebody has had the name, so its absence means death. */
	SHM_SESSION_EXPECTED,
	SHM_SESSION_OPEN,
	/* Progress has to read what the peer had sent, and to fail the rest. */
	SHM_SESSION_CLOSING,
	/* Only the receives that were directed at it have yet to fail. */
	SHM_SESSION_LINGERING,
	/* A later operation may open a session with the next holder of the name. */
	SHM_SESSION_CLOSED,
};

struct shm_session {
	enum shm_session_state state;
	/* From CLOSING on: why nothing more will be read from the peer. Positive. */
	int rx_err;
	/* Why the last try to get a lane to the peer failed, or 0. It concerns that direction
	 * alone. */
	int tx_err;
	uint64_t tx_failing_since;
	uint64_t tx_retry_at;
	/* Of the other end of this session, or of the last. */
	uint64_t incarnation;
	uint64_t family;
	/* The peer's port, once it could be mapped. */
	struct shm_seg_map *map;
	struct os_process process;
	/* After a clean close, receives do not fail before this time. */
	uint64_t linger_until;
};

struct shm_tx_state {
	struct lane_writer writer;
	/* Whether the peer pays for the fences between us (os/fence.h). */
	bool peer_fences;
	/* Its position when the peer's last batch came, and at the last scan. */
	uint64_t position_at_reply;
	uint64_t position_at_scan;
	/* How much of its own lane the peer's next answer is likely to take, if that is little. */
	size_t expected;
	/* What it had carried, and the endpoint had sent, when its share was last reckoned. */
	uint64_t share_carried;
	uint64_t share_total;
	/* The bytes that have gone by CMA, for want of an extent. */
	uint64_t bypassed;
	/* Requests have waited for room for a whole scan. */
	bool stalled;
	/* For small extents, and for large ones. */
	bool may_not_grow[2];
	struct shm_copy_loop copy_loop;
	struct ticket_issuer tickets;
};

struct shm_rx_state {
	struct lane_cursor cursor;
	/* Our copy of what we tell its writer. */
	uint32_t signals;
	/* The last ticket was a cancelled request's, whose DATA is dropped. */
	bool skips_data;
	uint64_t ticket_taken_at;
	struct shm_copy_loop copy_loop;
};

struct shm_cma {
	struct shm_copy copy;
	uint64_t assist_requested_at;
	uint64_t proven_at;
	/* The peer's copy that we assist with, if its size is not 0, and the RTS that it is for. */
	struct wire_assist assist;
	uint64_t assist_op;
	bool tried;
	bool refused;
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
	} active; /* transport/active */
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
		size_t unanswered[SHM_RMA + 1];
		/* An access that later requests must not overtake. */
		struct shm_op *barrier;
		/* The inbound request whose DATA comes next. */
		struct shm_op *filling;
	} ops; /* core/op */
	struct list pending_link; /* core/peer */
	/* A direct access waits until the peer has read the lane up to here. */
	uint64_t ordered_until; /* proto/rma */
	/* While the lane ends here, it holds nothing that an access must follow. */
	uint64_t unordered_at; /* proto/rma */
	struct shm_routes routes; /* core/rma_route */
	struct {
		struct list link;
		/* How far the peer had read and written at the last tick. */
		uint64_t progress;
	} standby; /* transport/standby */
	/* The program was told -FI_EAGAIN for a body of this length + 1, and may sleep for room. */
	size_t refused_len; /* proto/tx */
	struct {
		struct list msgs;
		size_t bytes;
	} unexp; /* proto/unexpected */
	struct shm_session session; /* transport/session */
	struct shm_cma cma; /* transport/cma */
	struct {
		struct shm_seg_map *tables[WIRE_MR_LEVELS];
		bool has_no_table;
		struct list windows;
		struct util_table by_key;
		unsigned int newly_mapped;
		/* The last region that was found to have no window and no device, or zeros. */
		struct wire_mr_snapshot plain;
	} mr_cache; /* transport/mr_cache */
	/* Our mappings of its device memory, from the one that has gone unused for longest. */
	struct list ipc_cache; /* transport/ipc_cache */
	struct shm_modes modes; /* core/copy_mode */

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
	return peer->ops.unanswered[SHM_SEND] + peer->ops.unanswered[SHM_RMA];
}

static inline struct shm_peer *shm_lane_reader(const struct shm_iface *iface, uint32_t lane)
{
	return lane < iface->lanes.count ? iface->lanes.readers[lane] : NULL;
}

/* A lane of our port, if it is mapped. */
static inline struct wire_lane *shm_lane_at(const struct shm_iface *iface, uint32_t lane)
{
	return lane < iface->lanes.mapped_count ? iface->lanes.mapped[lane] : NULL;
}

static ALWAYS_INLINE struct shm_peer *shm_peer_if_known(const struct shm_iface *iface,
							fi_addr_t addr)
{
	addr &= iface->peers.addr_mask;
	return likely(addr < iface->peers.slot_count) ? iface->peers.slots[addr] : NULL;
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

/* Its name, for a log line. */
const char *shm_peer_label(struct shm_peer *peer);

void shm_peer_look_up_address(struct shm_peer *peer);

static inline fi_addr_t shm_peer_address(struct shm_peer *peer)
{
	const struct shm_av *av = peer->iface->av;

	if (av && (peer->av_epoch != load_relaxed(&av->epoch) || shm_av_is_named(av)))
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
