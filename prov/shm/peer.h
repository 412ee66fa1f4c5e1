/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Another endpoint's port, as one endpoint sees it. A session with it is a lane each way, each
 * made on first use. It ends when either side closes, dies or gives up, and a later operation may
 * start a new one. All calls are made inside the guard.
 */
#ifndef SHM_PEER_H
#define SHM_PEER_H

#include "shm/op.h"
#include "shm/os/fence.h"
#include "shm/route.h"
#include "shm/wire/lane.h"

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
	uint64_t inside;
};

struct shm_peer {
	/* Points at a word that is not zero if a message may go straight into the lane. */
	const _Atomic uint32_t *gate;
	struct lane_writer out;
	struct os_light_fence fence;
	uint64_t source;
	struct shm_ep *ep;

	struct list hot;
	struct lane_cursor in;
	/* Our copy of what we tell the writer of that lane. */
	uint32_t signals;
	/* Batches of records since the lane became hot, and at the last tick. */
	uint32_t batches;
	uint32_t batches_at_tick;
	/* The position of our own lane when the last batch came. */
	uint64_t heard_at;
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
	size_t unanswered[SHM_ACCESS + 1];
	struct list ops;
	/* A read that later requests must not overtake. */
	struct shm_op *barrier;
	/* The inbound request whose DATA comes next. */
	struct shm_op *filling;
	/* A direct access waits until the peer has read the lane up to here. */
	uint64_t ordered_until;
	/* The program was told -FI_EAGAIN for a body of this length + 1, and may sleep for room. */
	size_t refused_len;
	/* For small extents, and for large ones. */
	bool may_not_grow[2];
	uint64_t position_at_review;

	/* Its unexpected messages, and the memory that they take. */
	struct list arrivals;
	size_t buffered;

	struct shm_copy copy;
	uint64_t invited_at;
	/* The peer's copy that we help with, if its size is not 0, and the offer that it is for. */
	struct wire_help help;
	uint64_t help_op;
	struct os_process process;
	uint64_t process_checked_at;
	bool kernel_refused;

	struct shm_view *view;
	struct shm_view *regions;
	bool has_no_regions;
	struct list windows;
	/* Since they were last pruned. */
	unsigned int windows_mapped;

	/* Of the session's other end; 0 without a session. */
	uint64_t incarnation;
	/* One that sent garbage. */
	uint64_t shunned;
	/* Whether anybody is known to have had this name, so that its absence means death. */
	bool was_alive;
	uint64_t trouble_since;
	uint64_t retry_at;
	/* Positive codes: why the session has to end, and why the last one did. */
	int verdict;
	int gone;
	/* When to fail the receives that are directed at it. */
	uint64_t mourn_at;

	/* How many of the endpoint's slots point here. */
	size_t slot_count;
	struct util_node node;
	struct list link;
	struct shm_routes routes;
	char name[WIRE_NAME_MAX];
};

static inline struct wire_port *shm_peer_port(const struct shm_peer *peer)
{
	return peer->view->seg.mem;
}

static inline bool shm_peer_has(const struct shm_peer *peer, enum wire_feature feature)
{
	return peer->view && (load_relaxed(&shm_peer_port(peer)->features) & feature);
}

static inline size_t shm_peer_unanswered(const struct shm_peer *peer)
{
	return peer->unanswered[SHM_SEND] + peer->unanswered[SHM_ACCESS];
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
void shm_peer_attend(struct shm_peer *peer);
void shm_peer_set_gate(struct shm_peer *peer);

/* Wakes threads that sleep on this endpoint, since they did not know of some new work. */
void shm_ep_rouse(struct shm_ep *ep);

/* Sessions (session.c). */

/* Maps the peer's port. -FI_EAGAIN: it may yet appear, or our resources may return. */
int shm_session_attach(struct shm_peer *peer);

/* Gets a lane to it. Gives -FI_EAGAIN for a while, and then the reason why that keeps failing. */
int shm_session_connect(struct shm_peer *peer);

/* Starts to read a lane of our port, if it is ready. */
void shm_session_adopt(struct shm_ep *ep, uint32_t lane);

/* Safe anywhere: has progress end the session, for a positive code. */
void shm_session_condemn(struct shm_peer *peer, int err);

/* Ends a condemned session: reads what the peer had sent, and fails the rest. False: not yet. */
bool shm_session_end(struct shm_peer *peer);

/* Ends a session without a completion, as the endpoint closes. */
void shm_session_drop(struct shm_peer *peer);

bool shm_session_is_alive(struct shm_peer *peer, uint64_t max_age);
bool shm_lane_writer_lives(struct shm_ep *ep, uint32_t lane);

#endif
