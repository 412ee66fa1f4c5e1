/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Endpoints for tests, alone or as a team of processes. All assert that they got the plugin. */
#ifndef FABTESTS_COMMON_NODE_H
#define FABTESTS_COMMON_NODE_H

#include "test.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define NAME_SIZE 256
#define TEAM_MAX 64
/* How soon a peer's death is reported. */
#define PROMISE (2 * SECOND)
#define ONE_SIDED (FI_RMA | FI_ATOMIC)

/* A process reads its variables once, so these come before its first use of libfabric. */
#define PIN_COPY_MODE(mode) setenv("FI_SHM_COPY_MODE", mode, 1)
#define ALLOW_THREAD(allowed) setenv("FI_SHM_PASSIVE_PROGRESS", (allowed) ? "yes" : "no", 1)

/* Defines a test that runs once for each way that bytes take outside a window. */
#define ROUTE_TEST(name)                                                   \
	static void name(void);                                            \
	TEST_VARIANT(name, _through_the_lane, PIN_COPY_MODE("cache"))      \
	TEST_VARIANT(name, _by_a_shared_copy, PIN_COPY_MODE("kernel"))     \
	TEST_VARIANT(name, _by_a_lone_copy, PIN_COPY_MODE("kernel-alone")) \
	static void name(void)

/*
 * Zeros give an RDM endpoint with messages, directed receives and one-sided operations. It asks for
 * FI_ORDER_SAS, or with TEST_ORDER=default in the environment leaves the order to the provider.
 */
struct setup {
	uint64_t caps;
	enum fi_ep_type type;
	const char *name;
	enum fi_threading threading;
	enum fi_progress progress;
	enum fi_wait_obj wait;
	int mr_mode;
	uint64_t order;
	uint64_t cq_flags;
	uint64_t counted;
	const char *av_name;
};

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_cntr *cntr;
	struct fid_ep *ep;
	char name[NAME_SIZE];
	/* In a team, rank r has address r. In a pair this is the other one. */
	int rank;
	fi_addr_t peer;
};

#define PLAIN (&(const struct setup){ 0 })
#define SETUP(...) (&(const struct setup){ __VA_ARGS__ })
#define WINDOWS SETUP(.mr_mode = FI_MR_ALLOCATED)

/* With TEST_OWNER, nodes are that provider's, efa or lnx, and the plugin is below it. Else NULL. */
const char *test_owner(void);
bool test_owner_has_rma(void);

struct fi_info *node_hints(const struct setup *setup);
struct fi_info *node_info(const struct setup *setup);

/* Opens all but the endpoint. */
void node_prepare(struct node *node, const struct setup *setup);
struct fid_ep *node_add_endpoint(struct node *node, const struct setup *setup, char *name);
void node_open(struct node *node, const struct setup *setup);
void node_close(struct node *node);
fi_addr_t node_insert(const struct node *node, const char *name);

/* A scalable endpoint of this many contexts each way, and one of those as a node of its own. */
void node_open_scalable(struct node *node, const char *name, size_t contexts);
struct node node_context(const struct node *node, int index, bool transmits);

/* Opens one that is its own peer. */
void node_open_alone(struct node *node, const struct setup *setup);

void node_progress(const struct node *node, unsigned int ms);

/* The next completion, whose err is 0 if it is a success. */
struct fi_cq_err_entry cq_next(struct fid_cq *cq);
void node_await(const struct node *node, size_t successes);
void node_expect_nothing(const struct node *node);

/* The next completion is a success, or this error, for this context. */
void node_expect_success(const struct node *node, const void *context);
void node_expect_error(const struct node *node, int err, const void *context);

struct fid_mr *node_register(const struct node *node, void *mem, size_t len, uint64_t access,
			     uint64_t key);

#define POST(node, call)                                 \
	do {                                             \
		ssize_t result_;                         \
		while ((result_ = (call)) == -FI_EAGAIN) \
			fi_cq_read((node)->cq, NULL, 0); \
		OK(result_);                             \
	} while (0)

/* One tagged message of patterned bytes, sent or received to its completion. */
void node_send(const struct node *node, fi_addr_t to, size_t len, uint64_t tag);
void node_receive(const struct node *node, fi_addr_t from, size_t len, uint64_t tag);

/* Forks, and returns in each of the processes with its rank. The first is the caller. */
int team_fork(int size);
void team_connect(struct node *node, const struct setup *setup);
int team_start(struct node *node, int size, const struct setup *setup);

/* An insertion maps a peer's port. This one meets whatever has become of the files since. */
void team_insert_again(const struct node *node);

/* A barrier, during which the node makes progress unless it is NULL. */
void team_meet(const struct node *node);
pid_t team_pid(int rank);

/* Kills a rank, which then counts in no barrier. Its part is to call team_wait_to_die(). */
void team_kill(int rank);
_Noreturn void team_wait_to_die(const struct node *node);

/* Starts a process that runs a function and then waits to be killed. Returns when it has run. */
pid_t node_spawn(const struct setup *setup, void (*run)(struct node *node));

/* Meets and closes. Only the first rank returns. */
void team_end(struct node *node);

/* Sizes on both sides of each protocol's bounds. */
extern const size_t test_sizes[];
#define LARGEST_SIZE (3 * MIB + 1)
#define for_each_size(size) for (size_t i_ = 0, size; ((size) = test_sizes[i_]) != SIZE_MAX; i_++)

#endif
