/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Random sends, receives, peeks and cancellations, against two plain lists. */
#include "node.h"

#define STEPS 3000
#define SENDERS 2
#define MULTI_SIZE 40000
#define MIN_MULTI_RECV 5000
#define BUFFER_SIZE 300000

struct message {
	bool waiting;
	bool tagged;
	fi_addr_t from;
	uint64_t tag;
	size_t size;
	char *buf;
};

struct receive {
	bool posted;
	bool tagged;
	bool multi;
	fi_addr_t from;
	uint64_t tag;
	uint64_t ignore;
	size_t room;
	size_t used;
	char *buf;
};

static struct node receiver;
static struct node senders[SENDERS];
static struct message messages[STEPS];
static struct receive receives[STEPS];
static size_t message_count;
static size_t receive_count;

/* What the model has matched, and the provider has yet to complete. */
static struct match {
	const struct receive *receive;
	size_t message;
	size_t offset;
	size_t len;
} matches[STEPS];
static size_t match_count;
static size_t releases;

static bool accepts(const struct receive *receive, const struct message *message)
{
	return receive->posted && message->waiting && receive->tagged == message->tagged &&
	       (receive->from == FI_ADDR_UNSPEC || receive->from == message->from) &&
	       !((receive->tag ^ message->tag) & ~receive->ignore);
}

static void pair(struct receive *receive, size_t message)
{
	const size_t len = min_u64(messages[message].size, receive->room - receive->used);

	matches[match_count++] = (struct match){ receive, message, receive->used, len };
	messages[message].waiting = false;
	receive->used += len;
	receive->posted = receive->multi && receive->room - receive->used >= MIN_MULTI_RECV;
	releases += receive->multi && !receive->posted;
}

static struct fi_cq_err_entry next_completion(void)
{
	struct fi_cq_tagged_entry sent;

	while (fi_cq_read(receiver.cq, NULL, 0) == -FI_EAGAIN)
		for (int i = 0; i < SENDERS; i++)
			CHECK(fi_cq_read(senders[i].cq, &sent, 1) != -FI_EAVAIL);
	return cq_next(receiver.cq);
}

static void settle(void)
{
	while (match_count) {
		const struct fi_cq_err_entry entry = next_completion();
		size_t i = 0;

		while (i < match_count && matches[i].message != entry.data)
			i++;
		CHECK(i < match_count);
		CHECK(entry.op_context == matches[i].receive);
		EQUAL(entry.len, matches[i].len);
		EQUAL(entry.err, entry.len < messages[entry.data].size ? FI_ETRUNC : 0);
		CHECK(test_holds(matches[i].receive->buf + matches[i].offset, entry.len,
				 entry.data));
		releases -= !!(entry.flags & FI_MULTI_RECV);
		matches[i] = matches[--match_count];
	}
	OK(releases);
}

static size_t random_size(void)
{
	static const size_t bounds[] = { 33, 33, 33, 300, 5000, 5000, 30000, BUFFER_SIZE };

	return test_random(bounds[test_random(ARRAY_SIZE(bounds))]);
}

/* A marker follows each message, so that the order of arrival between senders is known. */
static void send_one(void)
{
	const size_t id = message_count++;
	struct message *m = &messages[id];

	*m = (struct message){ true, test_random(4), test_random(SENDERS), .size = random_size() };
	m->tag = m->tagged ? test_random(32) : 0;
	m->buf = test_buffer(m->size);
	test_fill(m->buf, m->size, id);
	const struct node *sender = &senders[m->from];

	OK(m->tagged ? fi_tsenddata(sender->ep, m->buf, m->size, NULL, id, 0, m->tag, NULL) :
		       fi_senddata(sender->ep, m->buf, m->size, NULL, id, 0, NULL));
	for (size_t i = 0; i < receive_count; i++)
		if (accepts(&receives[i], m))
			pair(&receives[i], id);
	settle();
	OK(fi_tsend(sender->ep, NULL, 0, NULL, 0, 1000, NULL));
	OK(fi_trecv(receiver.ep, NULL, 0, NULL, m->from, 1000, 0, NULL));
	EQUAL(next_completion().tag, 1000);
}

static struct receive *random_receive(bool tagged)
{
	struct receive *r = &receives[receive_count++];

	*r = (struct receive){ true, tagged, !tagged && !test_random(4),
			       .room = test_random(4) ? BUFFER_SIZE : random_size() };
	r->from = test_random(3) ? test_random(SENDERS) : FI_ADDR_UNSPEC;
	r->tag = tagged ? test_random(32) : 0;
	r->ignore = tagged && !test_random(4) ? test_random(32) : 0;
	r->room = r->multi ? MULTI_SIZE : r->room;
	r->buf = test_buffer(r->room);
	return r;
}

static ssize_t post(struct receive *r, uint64_t flags)
{
	const struct iovec iov = { r->buf, r->room };

	if (!r->tagged)
		return fi_recvmsg(receiver.ep, &(struct fi_msg){ &iov, NULL, 1, r->from, r, 0 },
				  r->multi ? FI_MULTI_RECV : 0);
	return fi_trecvmsg(
		receiver.ep,
		&(struct fi_msg_tagged){ &iov, NULL, 1, r->from, r->tag, r->ignore, r, 0 }, flags);
}

static void receive_one(void)
{
	struct receive *r = random_receive(test_random(4));

	OK(post(r, 0));
	for (size_t i = 0; i < message_count; i++)
		if (accepts(r, &messages[i]))
			pair(r, i);
	settle();
}

static void peek_one(void)
{
	static const uint64_t kinds[] = { 0, FI_CLAIM, FI_CLAIM, FI_DISCARD };
	const uint64_t kind = kinds[test_random(ARRAY_SIZE(kinds))];
	const bool then_discard = !test_random(3);
	struct receive *r = random_receive(true);
	size_t i = 0;

	while (i < message_count && !accepts(r, &messages[i]))
		i++;
	OK(post(r, FI_PEEK | kind));
	const struct fi_cq_err_entry entry = next_completion();

	r->posted = false;
	EQUAL(entry.err, i == message_count ? FI_ENOMSG : 0);
	if (entry.err)
		return;
	EQUAL(entry.data, i);
	EQUAL(entry.len, messages[i].size);
	EQUAL(entry.tag, messages[i].tag);
	messages[i].waiting = !kind;
	if (kind != FI_CLAIM)
		return;
	OK(post(r, FI_CLAIM | (then_discard ? FI_DISCARD : 0)));
	if (then_discard)
		OK(next_completion().err);
	else
		pair(r, i);
	settle();
}

static void cancel_one(void)
{
	struct receive *r = &receives[test_random(receive_count + 1)];

	OK(fi_cancel(&receiver.ep->fid, r));
	if (r->posted)
		EQUAL(next_completion().err, FI_ECANCELED);
	r->posted = false;
}

TEST(matching_and_order_follow_the_model)
{
	node_open(&receiver, PLAIN);
	OK(fi_setopt(&receiver.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
		     &(size_t){ MIN_MULTI_RECV }, sizeof(size_t)));
	for (int i = 0; i < SENDERS; i++) {
		node_open(&senders[i], PLAIN);
		node_insert(&senders[i], receiver.name);
		node_insert(&receiver, senders[i].name);
	}
	/* The tide turns, so that each of the two queues gets long. */
	for (size_t step = 0; step < STEPS; step++) {
		const uint64_t dice = test_random(20);

		if (dice < 3)
			(dice ? peek_one : cancel_one)();
		else
			(dice < ((step + 250) / 500 % 2 ? 6U : 17U) ? send_one : receive_one)();
	}
	node_expect_nothing(&receiver);
	for (int i = 0; i < SENDERS; i++)
		node_close(&senders[i]);
	node_close(&receiver);
}
