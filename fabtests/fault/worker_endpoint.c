/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A worker's endpoint: its addresses, and its ways to wait for completions. */
#include "worker.h"

#include <poll.h>

#define WORKER_NAME "worker-%d"

/* A killed process keeps its name for as long as a peer's copy keeps its address space. */
static void enable_once_name_is_free(const struct life *life)
{
	const uint64_t deadline = life->self->life > 1 ? os_now() + PROMISE : 0;
	int result;

	while ((result = fi_enable(life->node.ep)) == -FI_EADDRINUSE && os_now() < deadline)
		os_nap(MILLISECOND);
	OK(result);
}

static void open_by_name(struct life *life)
{
	struct worker *self = life->self;
	struct node *node = &life->node;
	char *name = self->names[self->life];

	/* The plan's order holds as it is, whichever the suite is run with. */
	OK(setenv("TEST_ORDER", "default", 1));
	node_prepare(node,
		     SETUP(.caps = FI_FENCE, .mr_mode = FI_MR_ALLOCATED,
			   .order = life->ledger->order,
			   .threading = self->has_reaper ? FI_THREAD_SAFE : FI_THREAD_DOMAIN,
			   .progress = self->automatic ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL,
			   .wait = self->way == BY_DESCRIPTOR ? FI_WAIT_FD : FI_WAIT_UNSPEC));
	snprintf(name, NAME_SIZE, WORKER_NAME, self->rank);
	OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	OK(fi_setname(&node->ep->fid, name, strlen(name) + 1));
	OK(fi_ep_bind(node->ep, &node->av->fid, 0));
	OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	if (self->way == BY_COUNTER)
		OK(fi_ep_bind(node->ep, &node->cntr->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
	enable_once_name_is_free(life);
}

void endpoint_open(struct life *life)
{
	if (test_owner()) {
		node_open(&life->node, PLAIN);
		memcpy(life->self->names[life->self->life], life->node.name, NAME_SIZE);
	} else {
		open_by_name(life);
	}
	for (int rank = 0; rank < WORKERS_MAX; rank++)
		life->addresses[rank] = FI_ADDR_NOTAVAIL;
}

fi_addr_t endpoint_address_of(struct life *life, int rank)
{
	const struct worker *peer = &life->ledger->workers[rank];
	const unsigned int running = peer->running;

	if (life->addresses[rank] == FI_ADDR_NOTAVAIL ||
	    (test_owner() && running != life->addressed_lives[rank])) {
		life->addresses[rank] = node_insert(&life->node, peer->names[running]);
		life->addressed_lives[rank] = running;
	}
	return life->addresses[rank];
}

void endpoint_remove_address(struct life *life, int rank)
{
	struct worker *self = life->self;

	if (life->addresses[rank] == FI_ADDR_NOTAVAIL)
		return;
	/* What is pending towards it may go on, or end as if by fi_cancel. */
	for (size_t i = 0; i < self->entry_count; i++)
		if (self->entries[i].to == rank && self->entries[i].fate == FATE_POSTED)
			self->entries[i].may_be_cancelled = true;
	OK(fi_av_remove(life->node.av, &life->addresses[rank], 1, 0));
	life->addresses[rank] = FI_ADDR_NOTAVAIL;
}

void endpoint_complete(struct life *life, struct task *task, int err)
{
	if (task->completed)
		ledger_fail(life->ledger, task->entry, "an operation completed twice");
	task->on_completion(life, task, err);
}

static void reap_error(struct life *life)
{
	/* An owner fills in the longer entry of its own API. */
	struct fi_cq_err_entry error[2] = { 0 };

	if (fi_cq_readerr(life->node.cq, error, 0) != 1)
		return;
	if (error->op_context)
		endpoint_complete(life, error->op_context, error->err);
	else
		life->self->refusals++;
}

static void wait_for_news(const struct life *life, int timeout_ms)
{
	const struct node *node = &life->node;
	struct pollfd watch = { .events = POLLIN };

	if (life->self->way == BY_COUNTER) {
		fi_cntr_wait(node->cntr, fi_cntr_read(node->cntr) + 1, 1);
	} else if (life->self->way == BY_DESCRIPTOR) {
		OK(fi_control(&node->cq->fid, FI_GETWAIT, &watch.fd));
		if (!fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1))
			poll(&watch, 1, timeout_ms);
	}
}

void endpoint_reap(struct life *life, int timeout_ms)
{
	struct fid_cq *cq = life->node.cq;
	struct fi_cq_tagged_entry entries[16];
	const ssize_t count =
		life->self->way == BY_SREAD ?
			fi_cq_sread(cq, entries, ARRAY_SIZE(entries), NULL, timeout_ms) :
			fi_cq_read(cq, entries, ARRAY_SIZE(entries));

	for (ssize_t i = 0; i < count; i++) {
		CHECK(entries[i].op_context);
		endpoint_complete(life, entries[i].op_context, 0);
	}
	if (count == -FI_EAVAIL)
		reap_error(life);
	if (count == -FI_EAGAIN && timeout_ms)
		wait_for_news(life, timeout_ms);
}

void endpoint_pass_time(struct life *life, uint64_t duration)
{
	life->self->heartbeat = os_now();
	if (life->self->has_reaper || life->self->way == NEVER_POLLS)
		os_nap(duration);
	else
		endpoint_reap(life, duration >= 100 * MICROSECOND);
}
