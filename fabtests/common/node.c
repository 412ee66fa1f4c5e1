/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "node.h"

#include <sched.h>
#include <sys/mman.h>

const size_t test_sizes[] = { 0,     1,	    8,	   32,	   33,	   256, 257,	      4096,    4097,
			      16384, 16385, 20000, 262144, 262145, MIB, LARGEST_SIZE, SIZE_MAX };

static struct {
	struct {
		_Atomic unsigned int meetings;
		pid_t pid;
		char name[NAME_SIZE];
	} ranks[TEAM_MAX];
} * team;
static int team_size;
static int own_rank;

/* A program that names no order is given them all. */
static uint64_t order_for(const struct setup *setup)
{
	const char *order = getenv("TEST_ORDER");

	return !setup->order && order && !strcmp(order, "default") ? 0 :
								     FI_ORDER_SAS | setup->order;
}

const char *test_owner(void)
{
	return getenv("TEST_OWNER");
}

bool test_owner_has_rma(void)
{
	return !strcmp(test_owner(), "efa");
}

static void ask_owner(struct fi_info *hints)
{
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | (test_owner_has_rma() ? ONE_SIDED : 0);
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
}

struct fi_info *node_hints(const struct setup *setup)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->ep_attr->type = setup->type ? setup->type : FI_EP_RDM;
	hints->caps = FI_MSG | FI_TAGGED | ONE_SIDED | setup->caps |
		      (setup->type == FI_EP_MSG ? 0 : FI_DIRECTED_RECV);
	hints->tx_attr->msg_order = order_for(setup);
	hints->domain_attr->threading = setup->threading ? setup->threading : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = setup->progress;
	hints->domain_attr->mr_mode = setup->mr_mode;
	hints->fabric_attr->prov_name = strdup(test_owner() ? test_owner() : "shm");
	if (test_owner())
		ask_owner(hints);
	return hints;
}

struct fi_info *node_info(const struct setup *setup)
{
	struct fi_info *hints = node_hints(setup);
	struct fi_info *info;

	OK(fi_getinfo(test_owner() ? FI_VERSION(2, 0) : FI_VERSION(1, 17), NULL, NULL, 0, hints,
		      &info));
	fi_freeinfo(hints);
	CHECK(test_owner() || FI_MAJOR(info->fabric_attr->prov_version) >= 1000);
	return info;
}

void node_prepare(struct node *node, const struct setup *setup)
{
	*node = (struct node){ .info = node_info(setup) };
	OK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
	OK(fi_av_open(node->domain,
		      &(struct fi_av_attr){ .name = setup->av_name, .rx_ctx_bits = 2 }, &node->av,
		      NULL));
	OK(fi_cq_open(node->domain,
		      &(struct fi_cq_attr){
			      .size = 4, .format = FI_CQ_FORMAT_TAGGED, .wait_obj = setup->wait },
		      &node->cq, NULL));
	if (!test_owner())
		OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ .wait_obj = setup->wait },
				&node->cntr, NULL));
}

struct fid_ep *node_add_endpoint(struct node *node, const struct setup *setup, char *name)
{
	struct fid_ep *ep;

	OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	if (setup->name)
		OK(fi_setname(&ep->fid, unconst(setup->name), strlen(setup->name) + 1));
	OK(fi_ep_bind(ep, &node->av->fid, 0));
	OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV | setup->cq_flags));
	if (setup->counted)
		OK(fi_ep_bind(ep, &node->cntr->fid, setup->counted));
	OK(fi_enable(ep));
	/* The built-in would have its file elsewhere. */
	CHECK(!test_owner() || test_count_files(test_dir));
	OK(fi_getname(&ep->fid, name, &(size_t){ NAME_SIZE }));
	return ep;
}

void node_open(struct node *node, const struct setup *setup)
{
	node_prepare(node, setup);
	node->ep = node_add_endpoint(node, setup, node->name);
}

void node_open_scalable(struct node *node, const char *name, size_t contexts)
{
	node_prepare(node, SETUP(.caps = FI_NAMED_RX_CTX));
	node->info->ep_attr->tx_ctx_cnt = node->info->ep_attr->rx_ctx_cnt = contexts;
	OK(fi_scalable_ep(node->domain, node->info, &node->ep, NULL));
	if (name)
		OK(fi_setname(&node->ep->fid, unconst(name), strlen(name) + 1));
	OK(fi_scalable_ep_bind(node->ep, &node->av->fid, 0));
	OK(fi_enable(node->ep));
	OK(fi_getname(&node->ep->fid, node->name, &(size_t){ NAME_SIZE }));
}

struct node node_context(const struct node *node, int index, bool transmits)
{
	struct node context = *node;

	OK(transmits ? fi_tx_context(node->ep, index, NULL, &context.ep, NULL) :
		       fi_rx_context(node->ep, index, NULL, &context.ep, NULL));
	OK(fi_cq_open(node->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED },
		      &context.cq, NULL));
	OK(fi_ep_bind(context.ep, &context.cq->fid, transmits ? FI_TRANSMIT : FI_RECV));
	OK(fi_enable(context.ep));
	return context;
}

void node_open_alone(struct node *node, const struct setup *setup)
{
	node_open(node, setup);
	node->peer = node_insert(node, node->name);
}

void node_close(struct node *node)
{
	if (node->ep)
		OK(fi_close(&node->ep->fid));
	if (node->cntr)
		OK(fi_close(&node->cntr->fid));
	OK(fi_close(&node->cq->fid));
	OK(fi_close(&node->av->fid));
	OK(fi_close(&node->domain->fid));
	OK(fi_close(&node->fabric->fid));
	fi_freeinfo(node->info);
}

fi_addr_t node_insert(const struct node *node, const char *name)
{
	fi_addr_t addr;

	EQUAL(fi_av_insert(node->av, name, 1, &addr, 0, NULL), 1);
	return addr;
}

void node_progress(const struct node *node, unsigned int ms)
{
	for (const uint64_t end = os_deadline((int)ms); os_now() < end; os_nap(50 * MICROSECOND))
		fi_cq_read(node->cq, NULL, 0);
}

struct fi_cq_err_entry cq_next(struct fid_cq *cq)
{
	/* An owner fills in the longer entry of its own API. */
	struct fi_cq_err_entry entry[2] = { 0 };
	const uint64_t end = os_deadline(PATIENCE_MS);
	ssize_t result = test_owner() ? -FI_EAGAIN : fi_cq_sread(cq, entry, 1, NULL, PATIENCE_MS);

	while (test_owner() && result == -FI_EAGAIN && os_now() < end)
		result = fi_cq_read(cq, entry, 1);
	if (result == -FI_EAVAIL)
		EQUAL(fi_cq_readerr(cq, entry, 0), 1);
	else
		EQUAL(result, 1);
	return *entry;
}

void node_await(const struct node *node, size_t successes)
{
	while (successes--)
		OK(cq_next(node->cq).err);
}

void node_expect_nothing(const struct node *node)
{
	struct fi_cq_tagged_entry entry;

	EQUAL(fi_cq_sread(node->cq, &entry, 1, NULL, 30), -FI_EAGAIN);
}

void node_expect_success(const struct node *node, const void *context)
{
	const struct fi_cq_err_entry entry = cq_next(node->cq);

	OK(entry.err);
	CHECK(entry.op_context == context);
}

void node_expect_error(const struct node *node, int err, const void *context)
{
	const struct fi_cq_err_entry entry = cq_next(node->cq);

	EQUAL(entry.err, err);
	CHECK(entry.op_context == context);
}

struct fid_mr *node_register(const struct node *node, void *mem, size_t len, uint64_t access,
			     uint64_t key)
{
	struct fid_mr *mr;

	OK(fi_mr_reg(node->domain, mem, len, access, 0, key, 0, &mr, NULL));
	return mr;
}

void node_send(const struct node *node, fi_addr_t to, size_t len, uint64_t tag)
{
	void *buf = test_buffer(len);

	test_fill(buf, len, tag);
	POST(node, fi_tsend(node->ep, buf, len, NULL, to, tag, NULL));
	node_await(node, 1);
	munmap(buf, len + 1);
}

void node_receive(const struct node *node, fi_addr_t from, size_t len, uint64_t tag)
{
	void *buf = test_buffer(len);

	OK(fi_trecv(node->ep, buf, len, NULL, from, tag, 0, NULL));
	const struct fi_cq_err_entry entry = cq_next(node->cq);

	OK(entry.err);
	EQUAL(entry.len, len);
	CHECK(test_holds(buf, len, tag));
	munmap(buf, len + 1);
}

int team_fork(int size)
{
	team = test_shared(sizeof(*team));
	team_size = size;
	for (own_rank = size - 1; own_rank; own_rank--) {
		const pid_t child = test_fork();

		if (!child)
			break;
		team->ranks[own_rank].pid = child;
	}
	return own_rank;
}

void team_connect(struct node *node, const struct setup *setup)
{
	node_open(node, setup);
	node->rank = own_rank;
	node->peer = !own_rank;
	memcpy(team->ranks[own_rank].name, node->name, NAME_SIZE);
	team_meet(NULL);
	for (int rank = 0; rank < team_size; rank++)
		EQUAL(node_insert(node, team->ranks[rank].name), rank);
	team_meet(NULL);
}

void team_insert_again(const struct node *node)
{
	for (fi_addr_t rank = 0; rank < (fi_addr_t)team_size; rank++) {
		OK(fi_av_remove(node->av, &rank, 1, 0));
		EQUAL(node_insert(node, team->ranks[rank].name), rank);
	}
}

int team_start(struct node *node, int size, const struct setup *setup)
{
	team_fork(size);
	team_connect(node, setup);
	return own_rank;
}

void team_meet(const struct node *node)
{
	const unsigned int meeting = ++team->ranks[own_rank].meetings;

	for (int rank = 0; rank < team_size; rank++) {
		for (unsigned int tries = 0; team->ranks[rank].meetings < meeting; tries++) {
			if (node)
				fi_cq_read(node->cq, NULL, 0);
			if (tries > 2000 || team_size > 4)
				os_nap(team_size > 4 ? 2 * MILLISECOND : 20 * MICROSECOND);
		}
	}
}

pid_t team_pid(int rank)
{
	return team->ranks[rank].pid;
}

void team_kill(int rank)
{
	test_kill(team_pid(rank));
	team->ranks[rank].pid = 0;
	team->ranks[rank].meetings = UINT32_MAX;
}

void team_wait_to_die(const struct node *node)
{
	for (;;) {
		if (node)
			node_progress(node, 1000);
		else
			pause();
	}
}

pid_t node_spawn(const struct setup *setup, void (*run)(struct node *node))
{
	_Atomic bool *has_run = test_shared(sizeof(*has_run));
	const pid_t child = test_fork();
	struct node node;

	if (!child) {
		node_open(&node, setup);
		if (run)
			run(&node);
		*has_run = true;
		team_wait_to_die(NULL);
	}
	while (!*has_run)
		os_nap(100 * MICROSECOND);
	return child;
}

void team_end(struct node *node)
{
	team_meet(node);
	if (node)
		node_close(node);
	if (own_rank)
		exit(EXIT_SUCCESS);
	for (int rank = 1; rank < team_size; rank++)
		if (team_pid(rank))
			test_join(team_pid(rank));
}
