/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An endpoint: a port, the peers that it talks to, and the objects that it reports to. */
#ifndef SHM_API_EP_H
#define SHM_API_EP_H

#include "shm/api/av.h"
#include "shm/api/info.h"
#include "shm/core/request.h"
#include "util/cq.h"
#include "util/eq.h"
#include "util/match.h"
#include "wire/port.h"

/* How long a close waits for a peer that is in the middle of touching our memory. */
#define SHM_CLOSE_TIMEOUT SECOND
#define SHM_CLOSE_NAP (100 * MICROSECOND)

#define SHM_RECENT_MRS 8
#define SHM_UNEXP_POOLS 3

/* What a program holds: an endpoint's own fid, an alias of it, or a shared receive context. */
struct shm_handle {
	struct fid_ep fid;
	struct util_lock_group group;
	/* Read inside the guard: a shared context acts through one of its endpoints. */
	struct shm_ep *ep;
	/* For the verbs that take no flags. */
	uint64_t tx_flags;
	uint64_t rx_flags;
};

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

/* The counts of users that an endpoint has raised: counters, two CQs, AV, EQ, shared contexts. */
struct shm_bindings {
	size_t count;
	_Atomic size_t *users[SHM_COUNTED_KINDS + 6];
};

struct shm_ep {
	struct shm_handle handle;
	/* Points at zero until the endpoint is enabled, and in a forked child. */
	const uint64_t *live;
	/* Peers by AV index, as far as they have been used. A connection's peer is at 0. */
	struct shm_peer **slots;
	size_t slot_count;
	fi_addr_t addr_mask;
	struct util_cq *tx_cq;
	struct util_cq *rx_cq;
	/* FI_COMPLETION, unless completions are selective. */
	uint64_t tx_implied;
	uint64_t rx_implied;
	struct util_cntr *counters[SHM_COUNTED_KINDS];
	/* Whether a receive's success is an entry in rx_cq, without a source or a counter. */
	bool plain_rx;
	struct util_match_queues *queues;
	/* With FI_PEER: the provider that does the matching instead of the inbox. */
	struct abi_peer_srx *owner;
	uint64_t caps;
	uint64_t order;

	/* Progress: peers whose lanes each poll looks at, and peers for which we have work. */
	struct util_source source;
	struct wire_port *port;
	struct list hot;
	/* The last heavy fence failed, so writers may not have seen that they must ring. */
	bool fence_owed;
	struct list busy;
	size_t busy_count;
	struct list fired;
	uint64_t last_tick;
	uint64_t next_tick;

	/* The watch over peers, and operations that stop waiting for theirs after a tick. */
	uint64_t next_round;
	/* When the round before the latest began, and when awaited peers were last all seen to. */
	uint64_t last_round;
	uint64_t round_start;
	uint64_t awaited_checked_at;
	size_t left_in_round;
	size_t awaited_count;
	bool saw_death;
	struct list impatient;

	struct list peers;
	size_t peer_count;
	struct util_table peers_by_id;
	/* By lane of our port. */
	struct shm_peer **readers;
	size_t reader_count;

	/* By the index in their ids. */
	struct shm_op **ops;
	size_t op_count;
	size_t op_capacity;
	struct list spare_ops;

	struct util_pool unexps[SHM_UNEXP_POOLS];
	struct util_match_queues own_inbox;
	struct util_mr *recent_regions[SHM_RECENT_MRS];
	struct list triggers;

	struct shm_domain *domain;
	struct list link;
	enum fi_ep_type type;
	struct wire_identity identity;
	/* Which context of a scalable endpoint this is, and the id of its port. */
	size_t context;
	uint64_t id;
	struct shm_file file;
	int fifo;

	struct shm_av *av;
	struct util_eq *eq;
	/* Those of which it is a source. */
	struct util_set waits;
	struct shm_bindings bindings;
	/* Aliases, and the endpoints bound to a shared context. */
	_Atomic size_t users;
	bool has_stx;
	struct shm_ep *srx;
	/* A shared receive context and its endpoints. */
	struct list sharers;
	/* What connection events are about. */
	struct fid *event_fid;
	struct shm_scalable *scalable;
	/* A receive context without a CQ, and the transmit context whose CQ drives it. */
	struct shm_ep *twin;
	struct util_wait *borrowed_wait;
	struct shm_listener *listener;
	enum shm_connection_state connection;
	struct shm_peer *conn_peer;
};

static inline struct shm_handle *shm_handle_of(struct fid_ep *fid)
{
	return container_of(fid, struct shm_handle, fid);
}

static inline struct shm_ep *shm_ep_of(struct fid *fid)
{
	return container_of(fid, struct shm_handle, fid.fid)->ep;
}

static inline bool shm_iface_is_live(const struct shm_ep *ep)
{
	return *ep->live;
}

/* Unless a call says otherwise, the caller is outside the guard. */

/* An endpoint without a name. The info has been checked, and may be NULL. */
int shm_ep_create(struct shm_domain *domain, const struct fi_info *info, size_t fclass,
		  void *context, struct shm_ep **ep);
int shm_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		      void *context);

/* Takes an info's source address if that is a name, and else makes one up. */
int shm_ep_choose_name(const struct shm_fabric *fabric, const struct fi_info *info,
		       char name[WIRE_NAME_MAX]);
int shm_ep_set_name(struct shm_ep *ep, const char *name);

/* Creates the port, if that has not been done. From then on peers can send to it. */
int shm_ep_publish(struct shm_ep *ep);
int shm_ep_enable(struct shm_ep *ep);
int shm_ep_close(struct shm_ep *ep);

int shm_ep_bind(struct fid *fid, struct fid *other, uint64_t flags);

/* Inside the guard: nothing is reported any more. */
void shm_ep_unbind(struct shm_ep *ep);

/* From then on, what was bound may close. */
void shm_ep_release_bindings(struct shm_ep *ep);

/* Inside the guard: picks the endpoint through which a shared receive context acts. */
void shm_ep_lead_srx(struct shm_ep *srx);

/* Makes the endpoint a source of a wait, and their guards one. */
int shm_ep_add_wait(struct shm_ep *ep, struct util_wait *wait);
int shm_ep_add_domain_wait(struct shm_ep *ep, struct util_wait *wait);

/* Inside the guard. */
void shm_ep_remove_wait(struct shm_ep *ep, struct util_wait *wait);

/* The control calls that every kind of handle shares (options.c). */
extern struct fi_ops_ep shm_ep_ops;
extern struct fi_ops_ep shm_plain_ep_ops;
int shm_handle_control(struct fid *fid, int command, void *arg);
int shm_get_constant_option(struct fid *fid, int level, int name, void *value, size_t *len);

#endif
