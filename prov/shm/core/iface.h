/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint, as the layers below the API see it. Calls that take one have its lock held. */
#ifndef SHM_CORE_IFACE_H
#define SHM_CORE_IFACE_H

#include "shm/core/av.h"
#include "shm/core/request.h"
#include "util/cntr.h"
#include "util/cq.h"
#include "util/eq.h"
#include "util/match.h"
#include "wire/port.h"

#define SHM_RECENT_MRS 8
#define SHM_RECENT_PEER_BITS 9
#define SHM_UNEXP_POOLS 3

enum shm_counted {
	SHM_COUNT_SEND,
	SHM_COUNT_RECV,
	SHM_COUNT_WRITE,
	SHM_COUNT_READ,
	SHM_COUNT_REMOTE_WRITE,
	SHM_COUNT_REMOTE_READ,
	SHM_COUNTED_KINDS,
};

enum shm_connection_state {
	SHM_UNCONNECTED,
	SHM_CONNECTING,
	SHM_ACCEPTING,
	SHM_CONNECTED,
	SHM_DISCONNECTED,
};

/* What the address of a context or an address in a named AV meant, as of an epoch of the AV. */
struct shm_recent_peer {
	fi_addr_t addr;
	uint64_t av_epoch;
	struct shm_peer *peer;
};

struct shm_comp {
	struct util_cq *tx_cq;
	struct util_cq *rx_cq;
	/* FI_COMPLETION, unless completions are selective. */
	uint64_t tx_implied;
	uint64_t rx_implied;
	/* Whether receives report to rx_cq, and to no counter. */
	bool plain_rx;
	/* It answers the synchronous sends that Open MPI leaves unanswered. */
	bool answers_ssend;
	struct util_cntr *counters[SHM_COUNTED_KINDS];
	struct util_eq *eq;
};

/* Each field is written by the file named beside it alone, which `make lint` checks. */
struct shm_iface {
	/* Points at zero until the endpoint is enabled, and in a forked child. */
	const uint64_t *live; /* api/ep */
	struct wire_port *port; /* api/ep */
	uint64_t caps; /* api */
	uint64_t order; /* api */
	/* FI_OPT_FI_HMEM_P2P. */
	int p2p; /* api/options */
	struct shm_comp comp; /* api */
	struct {
		/* By AV index, as far as they have been used. A connection's peer is at 0. */
		struct shm_peer **slots;
		size_t slot_count;
		fi_addr_t addr_mask;
		/* NULL, or a cache of the addresses that have no slot. */
		struct shm_recent_peer *recent;
		struct list all;
		size_t count;
		struct util_table by_id;
	} peers; /* proto/peers */
	struct {
		/* Those whose lanes each poll looks at. */
		struct list peers;
		/* When we last stopped polling one, or 0 once its writer must have heard. */
		uint64_t unpolled_at;
		uint64_t fenced_at;
	} active; /* progress/inbound */
	struct {
		/* Those for which progress has work. */
		struct list peers;
		size_t count;
	} pending; /* core/peer */
	/* Whether the program has polled since the domain's thread last looked. */
	_Atomic bool polled; /* progress/progress */
	struct {
		struct list fired;
		struct list all;
		struct util_table by_context;
	} triggers; /* proto/post */
	struct {
		struct util_source source;
		int fifo;
		/* It is deleted, or a peer has lately had no descriptor to ring it with. */
		uint64_t fifo_doubted_until;
	} waits; /* progress/timer */
	struct {
		struct util_match_queues *queues;
		/* With FI_PEER: the provider that matches, from whose calls alone we may poll. */
		struct abi_peer_srx *peer_srx;
		/* A shared receive context and its endpoints. */
		struct list sharers;
		struct util_match_queues own_queues;
	} match; /* proto/match */
	struct {
		/* By the index in their ids. */
		struct shm_op **table;
		size_t count;
		size_t capacity;
		struct list spare;
		struct list timed;
		/* From the first cancellation on, the requests that are waiting. */
		struct util_table by_context;
		bool keeps_contexts;
	} ops; /* core/op */
	struct {
		/* By lane of our port. */
		struct shm_lane_entry {
			struct wire_lane *mapped;
			struct shm_peer *reader;
			/* The mapping of the run of lanes that starts here. */
			struct wire_lane *run;
		} * entries;
		size_t count;
	} lanes; /* transport/lane_io */
	struct util_pool unexp_pools[SHM_UNEXP_POOLS]; /* proto/match */
	struct shm_mr *recent_mrs[SHM_RECENT_MRS]; /* core/mr */
	struct {
		uint64_t last_tick;
		uint64_t next_tick;
		/* Since the timeouts of unmatched RTSs were last looked at. */
		size_t ticks;
		uint64_t previous_scan;
		uint64_t scan_start;
		uint64_t next_scan;
		size_t left_in_scan;
		uint32_t lanes_left_in_scan;
		/* It is freeing memory or removing files, a little with each tick. */
		bool sweeps;
		uint64_t awaited_checked_at;
		size_t awaited_count;
		uint64_t switches_at_scan;
		/* Whether the process had to share its cores during the last scan period. */
		bool oversubscribed;
	} timer; /* progress/timer */
	struct {
		enum shm_connection_state state;
		struct shm_peer *peer;
		/* That of the client whose request it has taken. */
		uint64_t incarnation;
		/* What events are about. */
		struct fid *fid;
		const struct fi_info *listener_info;
	} cm; /* proto/cm */

	struct os_file_ref *port_ref; /* api/ep */
	struct shm_domain *domain; /* api/ep */
	struct shm_av *av; /* api/bind */
	enum fi_ep_type type; /* api/ep */
	/* The id of its port. */
	uint64_t id; /* api */
	uint32_t number; /* api/ep */
	struct wire_identity identity; /* api */
};

static inline bool shm_iface_is_live(const struct shm_iface *iface)
{
	return *iface->live;
}

/* Another provider's queues may be touched only from within its own calls. */
static inline bool shm_iface_has_owner(const struct shm_iface *iface)
{
	const struct shm_comp *comp = &iface->comp;

	return iface->match.peer_srx || (comp->tx_cq && comp->tx_cq->owner) ||
	       (comp->rx_cq && comp->rx_cq->owner);
}

static ALWAYS_INLINE uint64_t shm_with_implied(const struct shm_iface *iface, uint64_t flags)
{
	if (flags & SHM_SILENT)
		return flags;
	return flags | (flags & FI_RECV ? iface->comp.rx_implied : iface->comp.tx_implied);
}

/* Whether it hands out handles of device memory, and opens those of others. */
static inline bool shm_iface_shares_devices(const struct shm_iface *iface)
{
	return (iface->caps & FI_HMEM) && iface->p2p != FI_HMEM_P2P_DISABLED &&
	       !shm_env.disable_p2p;
}

#endif
