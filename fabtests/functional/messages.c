/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Messages, plain and tagged, between real processes. */
#include "node.h"
#include "os/cpu.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#define GUARD 0xa5

static size_t split(struct iovec *iov, char *buf, size_t len)
{
	const size_t cuts[] = { 0, len / 5, len / 5, len - len / 3, len };

	for (size_t i = 0; i < 4; i++)
		iov[i] = (struct iovec){ buf + cuts[i], cuts[i + 1] - cuts[i] };
	return 4;
}

enum variant { BASIC, VECTOR, DESCRIBED, WITH_DATA, INJECT, INJECT_DATA, VARIANTS };

static ssize_t send_by(const struct node *n, enum variant variant, bool tagged, char *buf,
		       size_t len)
{
	struct iovec iov[4];
	const size_t count = split(iov, buf, len);
	const uint64_t flags = FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA;

	switch (variant) {
	case BASIC:
		return tagged ? fi_tsend(n->ep, buf, len, NULL, 1, 5, buf) :
				fi_send(n->ep, buf, len, NULL, 1, buf);
	case VECTOR:
		return tagged ? fi_tsendv(n->ep, iov, NULL, count, 1, 5, buf) :
				fi_sendv(n->ep, iov, NULL, count, 1, buf);
	case DESCRIBED:
		return tagged ?
			       fi_tsendmsg(n->ep,
					   &(struct fi_msg_tagged){ iov, NULL, count, 1, 5, 0, buf,
								    ~len },
					   flags) :
			       fi_sendmsg(n->ep, &(struct fi_msg){ iov, NULL, count, 1, buf, ~len },
					  flags);
	case WITH_DATA:
		return tagged ? fi_tsenddata(n->ep, buf, len, NULL, ~len, 1, 5, buf) :
				fi_senddata(n->ep, buf, len, NULL, ~len, 1, buf);
	case INJECT:
		return tagged ? fi_tinject(n->ep, buf, len, 1, 5) : fi_inject(n->ep, buf, len, 1);
	default:
		return tagged ? fi_tinjectdata(n->ep, buf, len, ~len, 1, 5) :
				fi_injectdata(n->ep, buf, len, ~len, 1);
	}
}

static void exchange(const struct node *node, enum variant variant, bool tagged, char *buf,
		     size_t size, size_t room)
{
	const bool has_data =
		variant == DESCRIBED || variant == WITH_DATA || variant == INJECT_DATA;
	const bool late = test_random(2);
	const size_t len = min_u64(size, room);
	struct iovec iov[4];

	if (!node->rank) {
		test_fill(buf, size, variant);
		if (!late)
			team_meet(node);
		POST(node, send_by(node, variant, tagged, buf, size));
		if (late)
			team_meet(node);
		if (variant < INJECT)
			CHECK(cq_next(node->cq).op_context == buf);
		return;
	}
	memset(buf, GUARD, size + 64);
	if (late) {
		team_meet(node);
		fi_cq_read(node->cq, NULL, 0);
	}
	OK(tagged ? fi_trecvv(node->ep, iov, NULL, split(iov, buf, room), 0, 4, 1, buf) :
		    fi_recvv(node->ep, iov, NULL, split(iov, buf, room), FI_ADDR_UNSPEC, buf));
	if (!late)
		team_meet(node);
	const struct fi_cq_err_entry entry = cq_next(node->cq);

	EQUAL(entry.err, room < size ? FI_ETRUNC : 0);
	EQUAL(entry.flags,
	      FI_RECV | (tagged ? FI_TAGGED : FI_MSG) | (has_data ? FI_REMOTE_CQ_DATA : 0));
	CHECK(entry.op_context == buf);
	EQUAL(entry.len, len);
	EQUAL(entry.olen, size - len);
	CHECK((!has_data || entry.data == ~size));
	CHECK((!tagged || entry.tag == 5));
	CHECK(test_holds(buf, len, variant));
	CHECK(test_all(buf + len, size + 64 - len, GUARD));
}

static void exchange_all(const struct node *node)
{
	char *buf = test_buffer(LARGEST_SIZE + 64);

	for_each_size (size)
		for (int i = 0; i < 2 * (size > 4096 ? INJECT : VARIANTS); i++)
			exchange(node, (enum variant)(i / 2), i % 2, buf, size,
				 test_random(3) ? size + 9 : size / 2);
}

TEST(every_variant_at_every_size_early_late_and_truncated)
{
	struct node node;

	team_start(&node, 2, PLAIN);
	exchange_all(&node);
	team_end(&node);
}

TEST(every_variant_arrives_over_datagram_endpoints_without_cma)
{
	struct node node;

	setenv("FI_SHM_DISABLE_CMA", "1", 1);
	team_start(&node, 2, SETUP(.type = FI_EP_DGRAM));
	exchange_all(&node);
	team_end(&node);
}

TEST(every_variant_arrives_when_the_kernel_refuses_midway)
{
	struct node node;
	const int rank = team_start(&node, 2, PLAIN);

	exchange_all(&node);
	test_forbid(rank ? SYS_membarrier : SYS_process_vm_writev);
	exchange_all(&node);
	test_forbid(SYS_process_vm_readv);
	exchange_all(&node);
	team_end(&node);
}

/* Each GiB then takes little memory: all but its first and last piece are the same pages. */
static void fold(char *buf, size_t gibibytes)
{
	const size_t piece = 4 * MIB;
	const int fd = memfd_create("fold", 0);

	OK(ftruncate(fd, (off_t)piece));
	for (size_t at = 0; at < gibibytes * GIB; at += piece)
		if (at % GIB && (at + piece) % GIB)
			CHECK(mmap(buf + at, piece, PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
	close(fd);
}

TEST(a_message_over_four_gibibytes)
{
	const size_t size = 4 * GIB + 12345;
	const size_t marks[] = { 0, 2 * GIB - 100, 4 * GIB - 100, size - 200 };
	char *buf = mmap(NULL, size, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct node node;

	if (TEST_SANITIZED)
		test_skip("a sanitizer's shadow of it would take too much memory");
	CHECK(buf != MAP_FAILED);
	fold(buf, size / GIB);
	if (team_start(&node, 2, PLAIN)) {
		OK(fi_recv(node.ep, buf, size, NULL, 0, NULL));
		EQUAL(cq_next(node.cq).len, size);
		for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
			CHECK(test_holds(buf + marks[i], 200, i));
	} else {
		for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
			test_fill(buf + marks[i], 200, i);
		OK(fi_send(node.ep, buf, size, NULL, 1, NULL));
		node_await(&node, 1);
	}
	team_end(&node);
}

TEST(completion_levels_wait_for_what_they_name)
{
	const struct fi_msg_tagged msg = {
		&(struct iovec){ unconst("x"), 1 }, NULL, 1, 1, 1, 0, NULL, 0
	};
	struct node node;
	char byte;

	if (!team_start(&node, 2, PLAIN)) {
		OK(fi_tsendmsg(node.ep, &msg, FI_TRANSMIT_COMPLETE));
		OK(fi_tsendmsg(node.ep, &msg, FI_DELIVERY_COMPLETE));
		OK(fi_tsendmsg(node.ep, &msg, FI_MATCH_COMPLETE));
		node_await(&node, 1);
		node_expect_nothing(&node);
		team_meet(NULL);
		node_await(&node, 1);
		node_expect_nothing(&node);
		/* Sizes that are buffered never wait for a receive, whichever copy mode is on
		 * trial. */
		for (int i = 0; i < 40; i++)
			node_send(&node, 1, 100000, 2);
		team_meet(NULL);
		node_await(&node, 1);
	} else {
		team_meet(NULL);
		team_meet(&node);
		for (int i = 0; i < 3; i++)
			OK(fi_trecv(node.ep, &byte, 1, NULL, 0, 1, 0, NULL));
		node_await(&node, 3);
		for (int i = 0; i < 40; i++)
			node_receive(&node, 0, 100000, 2);
	}
	team_end(&node);
}

/* The match comes once while its sender has more to stream, and once when all is buffered. */
TEST(an_unexpected_message_of_several_records_completes_at_its_match)
{
	const size_t size = 200000;
	char *buf = test_buffer(size);
	const struct fi_msg_tagged msg = { &(struct iovec){ buf, size }, NULL, 1, 1, 1, 0, buf };
	struct node node;

	PIN_COPY_MODE("cache");
	setenv("FI_SHM_DISABLE_CMA", "yes", 1);
	setenv("FI_SHM_EXTENT_BUDGET", "0", 1);
	team_start(&node, 2, PLAIN);
	for (int whole = 0; whole < 2; whole++) {
		test_fill(buf, size, node.rank ? 9 : (uint64_t)whole);
		if (!node.rank)
			OK(fi_tsendmsg(node.ep, &msg, FI_MATCH_COMPLETE));
		if (whole)
			(node.rank ? node_receive : node_send)(&node, node.peer, 0, 2);
		team_meet(NULL);
		if (whole || node.rank)
			node_expect_nothing(&node);
		team_meet(NULL);
		if (node.rank)
			OK(fi_trecv(node.ep, buf, size, NULL, 0, 1, 0, buf));
		team_meet(NULL);
		node_expect_success(&node, buf);
		CHECK(test_holds(buf, size, (uint64_t)whole));
		team_meet(&node);
	}
	team_end(&node);
}

/* A buffer is given back when less than 4096 bytes of it are left. */
TEST(a_multi_receive_buffer_cuts_no_message_of_4_kib_by_default)
{
	enum { SIZE = 4096, ROOM = 3 * SIZE - 1, BUFFERS = 2, EACH = 2 };
	static char bufs[BUFFERS][ROOM];
	struct node node;
	size_t least;

	team_start(&node, 2, SETUP(.caps = FI_MULTI_RECV));
	for (size_t i = 0; node.rank && i < BUFFERS; i++)
		OK(fi_recvmsg(node.ep,
			      &(struct fi_msg){ &(struct iovec){ bufs[i], ROOM }, NULL, 1, 0 },
			      FI_MULTI_RECV));
	for (size_t i = 0; i < (size_t)BUFFERS * EACH; i++) {
		if (!node.rank) {
			test_fill(bufs[0], SIZE, i);
			POST(&node, fi_inject(node.ep, bufs[0], SIZE, 1));
			continue;
		}
		const struct fi_cq_err_entry entry = cq_next(node.cq);

		OK(entry.err);
		CHECK(entry.buf == bufs[i / EACH] + i % EACH * SIZE);
		CHECK(test_holds(entry.buf, SIZE, i));
		EQUAL(!!(entry.flags & FI_MULTI_RECV), i % EACH == EACH - 1);
	}
	OK(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least,
		     &(size_t){ sizeof(least) }));
	EQUAL(least, SIZE);
	team_end(&node);
}

TEST(unmatched_large_messages_block_nothing)
{
	char *buf = test_buffer(300000);
	struct node node;

	setenv("FI_SHM_TX_SIZE", "8", 1);
	test_fill(buf, 300000, 1);
	if (team_start(&node, 2, PLAIN)) {
		node_receive(&node, 0, 0, 2);
		for (int i = 0; i < 30; i++)
			node_receive(&node, 0, 300000, 1);
	} else {
		for (int i = 0; i < 31; i++)
			POST(&node, fi_tsend(node.ep, buf, i < 30 ? 300000 : 0, NULL, 1,
					     i < 30 ? 1 : 2, NULL));
		node_await(&node, 31);
	}
	team_end(&node);
}

TEST(sources_before_and_after_insertion)
{
	struct fi_cq_tagged_entry entry;
	struct node server;
	struct node client;
	fi_addr_t source;
	char byte;

	node_open_alone(&server, SETUP(.caps = FI_SOURCE | FI_SOURCE_ERR));
	node_open(&client, PLAIN);
	client.peer = node_insert(&client, server.name);
	for (uint64_t tag = 1; tag <= 3; tag++)
		node_send(&client, client.peer, 1, tag);
	OK(fi_trecv(server.ep, &byte, 1, NULL, server.peer, 2, 0, &server));
	OK(fi_trecv(server.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	const struct fi_cq_err_entry stranger = cq_next(server.cq);

	EQUAL(stranger.err, FI_EADDRNOTAVAIL);
	OK(strcmp(stranger.err_data, client.name));
	const fi_addr_t first = node_insert(&server, stranger.err_data);
	const fi_addr_t second = node_insert(&server, client.name);

	OK(fi_trecv(server.ep, &byte, 1, NULL, second, 2, 0, NULL));
	EQUAL(fi_cq_readfrom(server.cq, &entry, 1, &source), 1);
	CHECK(source == first);
	CHECK(!entry.op_context);
	OK(fi_av_remove(server.av, &(fi_addr_t){ first }, 1, 0));
	node_receive(&server, second, 1, 3);
	OK(fi_cancel(&server.ep->fid, &server));
	EQUAL(cq_next(server.cq).err, FI_ECANCELED);
	node_close(&client);
	node_close(&server);
}

TEST(a_lane_gives_its_extent_back)
{
	struct node node;

	PIN_COPY_MODE("cache");
	if (team_start(&node, 2, PLAIN))
		node_receive(&node, 0, 65536, 1);
	else
		node_send(&node, 1, 65536, 1);
	for (const uint64_t end = os_deadline(5000); test_allocated(test_dir) > 64 * KIB;
	     node_progress(&node, 20))
		CHECK(os_now() < end);
	team_end(&node);
}

TEST(a_message_that_no_cache_holds_lands_at_any_alignment)
{
	const size_t size = min_u64(os_shared_cache_size(), 512 * MIB) / 4 + 12345;
	char *buf = test_buffer(size + 2 * (size_t)CACHE_LINE);
	struct node node;

	PIN_COPY_MODE("cache");
	if (team_start(&node, 2, PLAIN)) {
		node_send(&node, node.peer, size, 1);
	} else {
		OK(fi_trecv(node.ep, buf + 3, size, NULL, node.peer, 1, 0, buf));
		node_expect_success(&node, buf);
		CHECK(test_holds(buf + 3, size, 1));
		CHECK(test_all(buf, 3, 0) && test_all(buf + 3 + size, CACHE_LINE, 0));
	}
	team_end(&node);
}
