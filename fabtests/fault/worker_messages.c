/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A worker's messages: it sends what was planned, and receives what others send. */
#include "worker.h"

#define LATE (100 * MILLISECOND)
/* Undirected receives are posted up to this many entries ahead of their sender. */
#define LOOKAHEAD 4

struct buffer message_prepare(const struct entry *entry)
{
	const struct buffer buffer = buffer_new(entry->size, entry->unmaps);

	test_fill(buffer.bytes, entry->size, entry_tag(entry));
	return buffer;
}

ssize_t message_post(struct life *life, struct task *task)
{
	const struct entry *entry = task->entry;
	const struct iovec iov = { task->buffer.bytes, entry->size };
	const struct fi_msg_tagged msg = { .msg_iov = &iov,
					   .iov_count = 1,
					   .addr = endpoint_address_of(life, entry->to),
					   .tag = entry_tag(entry),
					   .context = task };

	if (entry->flags & FI_INJECT)
		return fi_tinject(life->node.ep, iov.iov_base, iov.iov_len, msg.addr, msg.tag);
	return fi_tsendmsg(life->node.ep, &msg, entry->flags);
}

static void post_receive(const struct life *life, struct task *task, fi_addr_t from)
{
	ssize_t result;

	while ((result = fi_trecv(life->node.ep, task->buffer.bytes, task->buffer.size, NULL, from,
				  entry_tag(task->entry), 0, task)) == -FI_EAGAIN)
		os_nap(100 * MICROSECOND);
	OK(result);
}

/* If its send succeeds, the message must turn up all the same. */
static void receive_again(const struct life *life, struct task *task, int err)
{
	struct entry *entry = task->entry;

	/* With kills, it may have failed half way before it was cancelled. */
	if (err != FI_ECANCELED || !entry->cancels_receive)
		entry->receive_failed = true;
	else if (!(life->ledger->traits & KILLS) &&
		 !test_all(task->buffer.bytes, entry->size, BLANK))
		ledger_fail(life->ledger, entry, "a cancelled receive had an effect");
	memset(task->buffer.bytes, BLANK, entry->size);
	post_receive(life, task, FI_ADDR_UNSPEC);
}

static void on_received(struct life *life, struct task *task, int err)
{
	struct entry *entry = task->entry;

	if (err) {
		receive_again(life, task, err);
		return;
	}
	if (!test_holds(task->buffer.bytes, entry->size, entry_tag(entry)))
		ledger_fail(life->ledger, entry, "a message arrived with the wrong bytes");
	buffer_take_back(&task->buffer);
	entry->arrived = true;
	task->completed = true;
}

struct peek {
	struct task task;
	bool found;
};

static void on_peeked(struct life *life, struct task *task, int err)
{
	container_of(task, struct peek, task)->found = !err;
	task->completed = true;
}

static void post_peek(const struct life *life, struct peek *peek, struct entry *entry)
{
	const struct fi_msg_tagged msg = { .addr = FI_ADDR_UNSPEC,
					   .tag = entry_tag(entry),
					   .context = &peek->task };

	*peek = (struct peek){ { on_peeked, entry } };
	OK(fi_trecvmsg(life->node.ep, &msg, FI_PEEK));
}

static bool is_waiting(struct life *life, struct entry *entry)
{
	struct peek peek;

	post_peek(life, &peek, entry);
	while (!peek.task.completed)
		endpoint_pass_time(life, MILLISECOND);
	/* The reaper goes back to sleep. */
	endpoint_pass_time(life, MILLISECOND);
	return peek.found;
}

static void receive(struct life *life, struct entry *entry)
{
	struct task *task = &life->receives[entry->from][entry->index];
	const bool timed = life->ledger->timed && is_waiting(life, entry);

	*task = (struct task){ on_received, entry, buffer_new(entry->size, entry->unmaps) };
	const uint64_t start = os_now();

	entry->has_receive = true;
	post_receive(life, task,
		     entry->directed ? endpoint_address_of(life, entry->from) : FI_ADDR_UNSPEC);
	if (entry->cancels_receive)
		OK(fi_cancel(&life->node.ep->fid, task));
	while (timed && !task->completed)
		endpoint_pass_time(life, 200 * MICROSECOND);
	life->ledger->late += timed && os_now() - start > LATE;
}

static bool is_expected(const struct life *life, const struct entry *entry)
{
	return entry->verb == VERB_SEND && entry->to == life->self->rank && !entry->arrived;
}

bool message_receive_next(struct life *life, int from)
{
	struct worker *sender = &life->ledger->workers[from];
	size_t *next = &life->next_receives[from];

	while (*next < sender->entry_count && !is_expected(life, &sender->entries[*next]))
		++*next;
	if (*next == sender->entry_count)
		return false;
	const size_t lead = sender->entries[*next].directed ? 0 : min_u64(*next, LOOKAHEAD);

	if (sender->entries[*next - lead].fate == FATE_PLANNED)
		return false;
	receive(life, &sender->entries[(*next)++]);
	return true;
}

static void check_no_copy_waits(struct life *life, struct entry *entry)
{
	struct peek peek;

	post_peek(life, &peek, entry);
	while (!peek.task.completed)
		endpoint_reap(life, 0);
	if (peek.found)
		ledger_fail(life->ledger, entry, "a message arrived twice");
}

void messages_check_arrived_once(struct life *life)
{
	for (int from = 0; from < life->ledger->worker_count; from++)
		for (size_t i = 0; i < ENTRIES_MAX; i++)
			if (life->receives[from][i].completed)
				check_no_copy_waits(life, life->receives[from][i].entry);
}
