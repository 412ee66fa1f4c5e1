/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A process of the random tester: it sends what was planned, and receives what others send. */
#include "ledger.h"

#include <poll.h>
#include <pthread.h>

#define LATE (100 * MILLISECOND)
/* Undirected receives are posted up to this many messages ahead of their sender. */
#define LOOKAHEAD 4

/* The context of an operation. */
struct task {
	enum { TASK_SEND, TASK_RECEIVE, TASK_PEEK } kind;
	struct entry *entry;
	uint64_t tag;
	char *buf;
	_Atomic bool done;
	_Atomic int err;
};

static struct ledger *ledger;
static struct worker *self;
static struct node node;
static char *arena;
static struct task sends[MESSAGES_MAX];
static struct task receives[WORKERS_MAX][MESSAGES_MAX];

char *worker_arena(int rank)
{
	char name[32];

	snprintf(name, sizeof(name), "arena.%d", rank);
	return test_map_file(name, ARENA_SIZE);
}

static void post_receive(struct task *task, fi_addr_t from)
{
	ssize_t result;

	while ((result = fi_trecv(node.ep, task->buf, task->entry->size, NULL, from, task->tag, 0,
				  task)) == -FI_EAGAIN)
		os_nap(100 * MICROSECOND);
	OK(result);
}

static void complete(struct task *task, int err)
{
	struct entry *entry = task->entry;

	CHECK(!task->done);
	task->err = err;
	if (task->kind == TASK_SEND) {
		/* The buffer is ours again, and nobody may read it any more. */
		memset(task->buf, 0xee, entry->size);
		entry->fate = !err ? FATE_SENT : err == FI_ECANCELED ? FATE_CANCELLED : FATE_FAILED;
	} else if (task->kind == TASK_RECEIVE && err) {
		/* If its send succeeds, the message must turn up all the same. */
		entry->receive_failed = true;
		post_receive(task, FI_ADDR_UNSPEC);
		return;
	} else if (task->kind == TASK_RECEIVE) {
		if (!test_holds(task->buf, entry->size, task->tag))
			test_fail(__FILE__, __LINE__, "wrong bytes in a message of %zu",
				  entry->size);
		CHECK(!atomic_exchange(&entry->arrived, true));
	}
	task->done = true;
}

static void wait_for_news(int timeout_ms)
{
	struct pollfd watch = { .events = POLLIN };

	if (self->way == BY_COUNTER) {
		fi_cntr_wait(node.cntr, fi_cntr_read(node.cntr) + 1, 1);
	} else if (self->way == BY_DESCRIPTOR) {
		OK(fi_control(&node.cq->fid, FI_GETWAIT, &watch.fd));
		if (!fi_trywait(node.fabric, &(struct fid *){ &node.cq->fid }, 1))
			poll(&watch, 1, timeout_ms);
	}
}

static void reap(int timeout_ms)
{
	struct fi_cq_tagged_entry entries[16];
	struct fi_cq_err_entry error = { 0 };
	const ssize_t count =
		self->way == BY_SREAD ?
			fi_cq_sread(node.cq, entries, ARRAY_SIZE(entries), NULL, timeout_ms) :
			fi_cq_read(node.cq, entries, ARRAY_SIZE(entries));

	for (ssize_t i = 0; i < count; i++)
		complete(entries[i].op_context, 0);
	if (count == -FI_EAVAIL && fi_cq_readerr(node.cq, &error, 0) == 1)
		complete(error.op_context, error.err);
	if (count == -FI_EAGAIN && timeout_ms)
		wait_for_news(timeout_ms);
}

static void *reap_until_over(void *arg)
{
	while (!ledger->over)
		reap(-1);
	return NULL;
}

static void pass_time(uint64_t duration)
{
	self->heartbeat = os_now();
	if (self->threaded)
		os_nap(duration);
	else
		reap(duration >= 100 * MICROSECOND);
}

/* False if it has to be tried again. */
static bool send_one(int rank, size_t index)
{
	struct entry *entry = &self->sends[index];
	const struct worker *receiver = &ledger->workers[entry->to];
	const unsigned int life = receiver->life;
	struct task *task = &sends[index];
	ssize_t result;

	*task = (struct task){ TASK_SEND, entry, (uint64_t)rank << 32 | index,
			       arena + entry->offset };
	test_fill(task->buf, entry->size, task->tag);
	entry->to_life = receiver->running == life ? life : 0;
	entry->fate = FATE_POSTED;
	if (entry->flags & FI_INJECT) {
		result = fi_tinject(node.ep, task->buf, entry->size, (fi_addr_t)entry->to,
				    task->tag);
		if (result != -FI_EAGAIN)
			complete(task, (int)-result);
		return result != -FI_EAGAIN;
	}
	result = fi_tsendmsg(node.ep,
			     &(struct fi_msg_tagged){ &(struct iovec){ task->buf, entry->size },
						      NULL, 1, (fi_addr_t)entry->to, task->tag, 0,
						      task },
			     entry->flags);
	CHECK(!result || result == -FI_EAGAIN);
	if (!result && entry->to_cancel)
		OK(fi_cancel(&node.ep->fid, task));
	return !result;
}

static bool is_waiting(const struct task *receive)
{
	struct task peek = { TASK_PEEK };

	OK(fi_trecvmsg(node.ep,
		       &(struct fi_msg_tagged){
			       .addr = FI_ADDR_UNSPEC, .tag = receive->tag, .context = &peek },
		       FI_PEEK));
	while (!peek.done)
		pass_time(MILLISECOND);
	pass_time(MILLISECOND);
	return !peek.err;
}

/* Posts the receive for a sender's next message to us, if it is time for that. */
static bool receive_one(int from, size_t *next)
{
	struct entry *entries = ledger->workers[from].sends;

	while (*next < ledger->message_count &&
	       (&ledger->workers[entries[*next].to] != self || entries[*next].arrived))
		++*next;
	if (*next == ledger->message_count ||
	    !entries[entries[*next].directed ? *next : *next - min_u64(*next, LOOKAHEAD)].fate)
		return false;
	struct task *task = &receives[from][*next];

	*task = (struct task){ TASK_RECEIVE, &entries[*next], (uint64_t)from << 32 | *next,
			       malloc(entries[*next].size + 1) };
	CHECK(task->buf);
	++*next;
	const bool timed = ledger->timed && self->threaded && is_waiting(task);
	const uint64_t start = os_now();

	post_receive(task, task->entry->directed ? (fi_addr_t)from : FI_ADDR_UNSPEC);
	while (timed && !task->done)
		pass_time(200 * MICROSECOND);
	ledger->late += timed && os_now() - start > LATE;
	return true;
}

static void work(int rank)
{
	size_t next_from[WORKERS_MAX] = { 0 };
	uint64_t receive_at = os_now() + self->first_receive_after;
	uint64_t send_at = 0;
	bool denied = false;
	size_t next = 0;

	for (; next < ledger->message_count && self->sends[next].fate; next++)
		if (self->sends[next].fate == FATE_POSTED)
			self->sends[next].fate = FATE_ORPHANED;
	for (int turn = 0; !ledger->over; turn++) {
		const int from = turn % ledger->worker_count;
		bool acted = false;

		if (denied != self->without_descriptors)
			test_deny_descriptors(denied = !denied);
		if (next < ledger->message_count && os_now() >= send_at && send_one(rank, next)) {
			send_at = os_now() + self->sends[next++].pause;
			acted = true;
		}
		if (os_now() >= receive_at && receive_one(from, &next_from[from])) {
			receive_at = os_now() + self->receive_pause;
			acted = true;
		}
		if (!acted && !from)
			pass_time(next < ledger->message_count && send_at < os_now() + MILLISECOND ?
					  20 * MICROSECOND :
					  200 * MICROSECOND);
	}
	test_deny_descriptors(false);
}

static void open_node(int rank)
{
	char name[32];

	snprintf(name, sizeof(name), "worker-%d", rank);
	node_open(&node, SETUP(.name = name, .caps = FI_FENCE, .mr_mode = FI_MR_ALLOCATED,
			       .threading = self->threaded ? FI_THREAD_SAFE : FI_THREAD_DOMAIN,
			       .progress = self->automatic ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL,
			       .wait = self->way == BY_DESCRIPTOR ? FI_WAIT_FD : FI_WAIT_UNSPEC,
			       .counted = self->way == BY_COUNTER ? FI_SEND | FI_RECV : 0));
	self->running = self->life;
	while (!ledger->started)
		os_nap(100 * MICROSECOND);
	for (int other = 0; other < ledger->worker_count; other++) {
		snprintf(name, sizeof(name), "worker-%d", other);
		EQUAL(node_insert(&node, name), other);
	}
}

void worker_live(struct ledger *shared, int rank)
{
	struct fid_mr *mr = NULL;
	pthread_t reaper;

	ledger = shared;
	self = &ledger->workers[rank];
	arena = worker_arena(rank);
	if (self->life > 1)
		memset(arena, 0xdd, ARENA_SIZE);
	open_node(rank);
	if (self->registers_arena)
		mr = node_register(&node, arena, ARENA_SIZE, FI_SEND, 1);
	const bool threaded = self->threaded;

	if (threaded)
		OK(pthread_create(&reaper, NULL, reap_until_over, NULL));
	work(rank);
	if (threaded) {
		OK(fi_cq_signal(node.cq));
		OK(pthread_join(reaper, NULL));
	}
	if (mr)
		OK(fi_close(&mr->fid));
	node_close(&node);
	_exit(EXIT_SUCCESS);
}
