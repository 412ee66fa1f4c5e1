/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Another endpoint's port, as one endpoint sees it. A session with it is a lane each way, each
 * made on first use. It ends only when either side closes or dies, shuts a connection down or sends
 * garbage. So a message in a lane is read as long as its receiver lives, whatever becomes of the
 * other direction. All calls are made inside the guard.
 *
 * -FI_EBUSY from a call here or from a post means that progress has to end the last session first.
 */
#ifndef SHM_CORE_PEER_H
#define SHM_CORE_PEER_H

#include "os/fence.h"
#include "shm/core/copy_mode.h"
#include "shm/core/op.h"
#include "wire/lane.h"

/* A copy straight between our memory and the peer's, in chunks (copy.c). */
struct shm_copy {
	struct shm_op *op;
	enum os_direction direction;
	/* The far side: the peer's addresses, or with a window ours. */
	struct shm_buffer far;
	size_t size;
	size_t chunk;
	uint32_t chunks;
	uint32_t next;
	/* The board's ticket, if the peer may help. */
	uint32_t ticket;
	bool shared;
	int err;
	/* The regions that we stay inside meanwhile. */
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
	/* After a clean close, receives do not fail before this time. */
	uint64_t linger_until;
};

struct shm_peer {
	/* Points at a word that is not zero if a message may go straight into the lane. */
	const _Atomic uint32_t *gate;
	struct lane_writer out;
	struct os_light_fence fence;
	/* Points at a word that is not zero while the session is open, and its port alive. */
	const _Atomic uint32_t *alive;
	uint64_t source;
	struct list directed;
	struct shm_ep *ep;

	struct list hot;
	struct lane_cursor in;
	/* Our copy of what we tell the writer of that lane. */
	uint32_t signals;
	/* Batches of records since the lane became hot, and at the last tick. */
	uint32_t batches;
	uint32_t batches_at_tick;
	/* The position of our own lane when the last batch came. */
	uint64_t position_at_reply;
	/* How much of its lane the peer's next answer is likely to take, if that is little. */
	size_t expected;

	/* What completions report as the source, as of an epoch of the AV. */
	fi_addr_t address;
	uint64_t av_epoch;

	struct list busy;
	/* Requests in order of posting; answers and the data that was asked for; offers to copy. */
	struct list backlog;
	struct list replies;
	struct list pulls;
	size_t backlog_len;
	size_t unanswered[SHM_RMA + 1];
	struct list ops;
	/* A read that later requests must not overtake. */
	struct shm_op *barrier;
	/* The inbound request whose DATA comes next. */
	struct shm_op *filling;
	/* The last ticket was a cancelled request's, whose DATA is dropped. */
	bool skips_data;
	uint64_t ticket_taken_at;
	/* A direct access waits until the peer has read the lane up to here. */
	uint64_t ordered_until;
	/* The program was told -FI_EAGAIN for a body of this length + 1, and may sleep for room. */
	size_t refused_len;
	/* For small extents, and for large ones. */
	bool may_not_grow[2];
	uint64_t position_at_scan;

	/* Its unexpected messages, and the memory that they take. */
	struct list unexps;
	size_t buffered;

	struct shm_copy copy;
	uint64_t assist_requested_at;
	/* The peer's copy that we help with, if its size is not 0, and the offer that it is for. */
	struct wire_assist assist;
	uint64_t assist_op;
	struct os_process process;
	bool kernel_tried;
	bool kernel_refused;

	struct shm_seg_map *map;
	struct shm_seg_map *regions[WIRE_MR_LEVELS];
	bool has_no_regions;
	struct list windows;
	struct util_table windows_by_key;
	/* Since they were last pruned. */
	unsigned int windows_mapped;

	struct shm_session session;
	struct ticket_issuer tickets;

	/* How many of the endpoint's slots point here. */
	size_t slot_count;
	struct util_node node;
	struct list link;
	struct shm_modes modes;
	char name[WIRE_NAME_MAX];
};

static inline struct wire_port *shm_peer_port(const struct shm_peer *peer)
{
	return peer->map->seg.mem;
}

static inline bool shm_peer_has(const struct shm_peer *peer, enum wire_feature feature)
{
	return peer->map && (load_relaxed(&shm_peer_port(peer)->features) & feature);
}

static inline size_t shm_peer_unanswered(const struct shm_peer *peer)
{
	return peer->unanswered[SHM_SEND] + peer->unanswered[SHM_RMA];
}

static inline struct shm_peer *shm_lane_reader(const struct shm_ep *ep, uint32_t lane)
{
	return lane < ep->reader_count ? ep->readers[lane] : NULL;
}

static ALWAYS_INLINE struct shm_peer *shm_peer_if_known(const struct shm_ep *ep, fi_addr_t addr)
{
	addr &= ep->addr_mask;
	return likely(addr < ep->slot_count) ? ep->slots[addr] : NULL;
}

/* Finding peers (peer.c). */

struct shm_peer *shm_peer_find(const struct shm_ep *ep, uint64_t id);

/* A peer that no look-up finds, for the lane of a sender whose name has passed to another. */
struct shm_peer *shm_peer_new(struct shm_ep *ep, uint64_t id, uint64_t source, const char *name);

/* Finds or makes the peer for a port. NULL: out of memory. */
struct shm_peer *shm_peer_get(struct shm_ep *ep, uint64_t id, uint64_t source, const char *name);
void shm_peer_free(struct shm_peer *peer);

/* The peer behind an address, or a negative code. */
int shm_peer_resolve(struct shm_ep *ep, fi_addr_t addr, struct shm_peer **peer);
int shm_peer_put_in_slot(struct shm_peer *peer, size_t slot);

/* After the removal of an AV entry. */
void shm_peers_forget(struct shm_ep *ep, size_t index, uint64_t id);

void shm_peer_look_up_address(struct shm_peer *peer);

static inline fi_addr_t shm_peer_address(struct shm_peer *peer)
{
	const struct shm_av *av = peer->ep->av;

	if (av && (peer->av_epoch != load_relaxed(&av->epoch) || shm_av_is_named(av)))
		shm_peer_look_up_address(peer);
	return peer->address;
}

/* Has progress look after the peer until nothing is left to do for it. */
void shm_peer_schedule(struct shm_peer *peer);
void shm_peer_update_can_send(struct shm_peer *peer);

/* Wakes threads that sleep on this endpoint, since they did not know of some new work. */
void shm_iface_wake(struct shm_ep *ep);

/* Sessions (session.c). */

/* Takes note that somebody has had the peer's name. */
static inline void shm_session_expect(struct shm_peer *peer)
{
	if (peer->session.state == SHM_SESSION_UNSEEN)
		peer->session.state = SHM_SESSION_EXPECTED;
}

static inline bool shm_session_has_ended(const struct shm_peer *peer)
{
	return peer->session.state >= SHM_SESSION_LINGERING;
}

/* Starts a session, or goes on with the one that is open. */
void shm_session_open(struct shm_peer *peer, const struct wire_identity *identity);

/* Safe anywhere: has progress end the session, for a positive code. */
void shm_session_close(struct shm_peer *peer, int err);

/* Gives 0, or -FI_EBUSY if the peer's port has gone. */
int shm_session_check(struct shm_peer *peer);

/* The same, and opens a session with whoever has the name, so that their death will be known. */
int shm_session_watch(struct shm_peer *peer);

/* Gets a lane to it. Gives -FI_EAGAIN for a while, and then the reason why that keeps failing. */
int shm_session_connect(struct shm_peer *peer);

/* Whether the other end of an open session lives. The answer may be as old as max_age. */
bool shm_session_is_alive(struct shm_peer *peer, uint64_t max_age);

/* The same, and whether it has not given up on us. */
bool shm_session_holds(struct shm_peer *peer, uint64_t max_age);
bool shm_lane_writer_lives(struct shm_ep *ep, uint32_t lane);

#endif
