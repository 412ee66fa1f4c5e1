/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Costs that must not grow with anything but the work, each at a small size and at a large one. */
#include "connection.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define IDLE_TIME (3 * SECOND)

static void report(const char *what, size_t size, double value, const char *unit)
{
	printf("%-50s %8zu %10.2f %s\n", what, size, value, unit);
	fflush(stdout);
}

static double us_each(uint64_t start, size_t count)
{
	return (double)(test_cpu_time() - start) / MICROSECOND / (double)count;
}

TEST(registration)
{
	static struct fid_mr *mrs[200];
	char *buf = test_buffer(4 * KIB);
	struct node node;

	node_open(&node, WINDOWS);
	for (size_t mappings = 0; mappings <= 5000; mappings += 5000) {
		uint64_t spent = 0;

		for (size_t i = 0; i < mappings; i++)
			CHECK(mmap(NULL, 1, (int)(i % 2), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
			      MAP_FAILED);
		for (size_t round = 0; round <= 100; round++) {
			const uint64_t start = os_now();

			for (size_t i = 0; i < ARRAY_SIZE(mrs); i++)
				mrs[i] = node_register(&node, buf, 4 * KIB, FI_REMOTE_WRITE, i);
			spent += round ? os_now() - start : 0;
			for (size_t i = 0; i < ARRAY_SIZE(mrs); i++)
				OK(fi_close(&mrs[i]->fid));
		}
		report("fi_mr_reg, with this many more mappings", mappings,
		       (double)spent / MICROSECOND / 100 / 200, "us");
	}
	node_close(&node);
}

TEST(matching)
{
	struct node node;

	node_open_alone(&node, PLAIN);
	for (size_t count = 3000; count <= 300000; count *= 10) {
		char *contexts = test_buffer(count);
		uint64_t start;

		for (uint64_t tag = 0; tag < count; tag++)
			POST(&node, fi_tinject(node.ep, NULL, 0, node.peer, tag));
		node_progress(&node, 100);
		start = test_cpu_time();
		for (uint64_t tag = count; tag--; node_await(&node, 1))
			OK(fi_trecv(node.ep, NULL, 0, NULL, tag % 2 ? node.peer : FI_ADDR_UNSPEC,
				    tag, tag % 9 << 40, NULL));
		report("an unexpected message, of 18 patterns mixed", count, us_each(start, count),
		       "us");

		for (uint64_t tag = 0; tag < count; tag++)
			OK(fi_trecv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag, 0,
				    contexts + tag));
		start = test_cpu_time();
		for (size_t i = count; i--; node_expect_error(&node, FI_ECANCELED, contexts + i))
			OK(fi_cancel(&node.ep->fid, contexts + i));
		report("fi_cancel, newest first", count, us_each(start, count), "us");
	}
	node_close(&node);
}

static double longest_poll(const struct node *node)
{
	uint64_t longest = 0;

	for (const uint64_t end = os_now() + IDLE_TIME; os_now() < end; os_nap(100 * MICROSECOND)) {
		const uint64_t start = test_cpu_time();

		fi_cq_read(node->cq, NULL, 0);
		longest = max_u64(longest, test_cpu_time() - start);
	}
	return (double)longest / MICROSECOND;
}

#define SENDERS 2000
#define FILES 100000

static void send_from_many(struct node *node)
{
	node_insert(node, "receiver");
	for (size_t i = 0; i < SENDERS; i++)
		OK(fi_inject(node_add_endpoint(node, PLAIN, node->name), "", 0, 0));
}

static const char *nth_file(size_t i)
{
	char name[32];

	snprintf(name, sizeof(name), "%zu", i);
	return test_path(name);
}

TEST(housekeeping)
{
	struct node node;
	pid_t senders;

	node_open(&node, SETUP(.name = "receiver"));
	senders = node_spawn(PLAIN, send_from_many);
	report("the longest poll, with new senders", SENDERS, longest_poll(&node), "us");
	for (size_t i = 0; i < FILES; i++)
		OK(mknod(nth_file(i), S_IFREG | 0600, 0));
	test_kill(senders);
	report("the longest poll at their death, with other files", FILES, longest_poll(&node),
	       "us");
	for (size_t i = 0; i < FILES; i++)
		OK(unlink(nth_file(i)));
	node_close(&node);
}

#define REQUESTS 5000

static void ask(const struct side *side)
{
	OK(fi_recv(side->node.ep, NULL, 0, NULL, 0, NULL));
	OK(fi_inject(side->node.ep, "", 0, 0));
	node_await(&side->node, 1);
}

static _Noreturn void be_client(size_t count)
{
	struct side side;

	side_prepare(&side, FI_WAIT_UNSPEC, false);
	for (size_t i = 0; i < count; i++) {
		side_add_endpoint(&side, side.node.info);
		OK(fi_connect(side.node.ep, SERVICE, NULL, 0));
		side_expect(&side, FI_CONNECTED);
	}
	os_nap(IDLE_TIME);
	for (size_t i = 0; i < REQUESTS; i++)
		ask(&side);
	for (;;)
		pause();
}

/* As an event loop waits for a completion. */
static void await_by_poll(const struct side *side)
{
	struct fid *fids[] = { &side->node.cq->fid, &side->eq->fid };
	struct pollfd polled[] = { { .events = POLLIN }, { .events = POLLIN } };
	struct fi_cq_tagged_entry entry;

	OK(fi_control(fids[0], FI_GETWAIT, &polled[0].fd));
	OK(fi_control(fids[1], FI_GETWAIT, &polled[1].fd));
	while (fi_cq_read(side->node.cq, &entry, 1) != 1)
		if (!fi_trywait(side->node.fabric, fids, 2))
			poll(polled, 2, -1);
}

static void serve(size_t count)
{
	struct side side;
	uint64_t start;
	pid_t client;

	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 4096, 4096 }));
	side_prepare(&side, FI_WAIT_FD, true);
	client = test_fork();
	if (!client)
		be_client(count);
	start = os_now();
	for (size_t i = 0; i < count; i++) {
		side_take_request(&side);
		OK(fi_accept(side.node.ep, NULL, 0));
		side_expect(&side, FI_CONNECTED);
	}
	report("a connection, made and accepted", count,
	       (double)(os_now() - start) / MICROSECOND / (double)count, "us");
	start = test_cpu_time();
	for (size_t i = 0; i < REQUESTS; i++) {
		OK(fi_recv(side.node.ep, NULL, 0, NULL, 0, NULL));
		await_by_poll(&side);
		if (!i) {
			report("an idle server, with connections", count,
			       (double)(test_cpu_time() - start) * 100 / IDLE_TIME, "% of a core");
			start = test_cpu_time();
		}
		OK(fi_inject(side.node.ep, "", 0, 0));
	}
	report("a request behind poll(), with connections", count, us_each(start, REQUESTS), "us");
	test_kill(client);
	/* The provider removes its files at exit. */
	exit(0);
}

TEST(few_connections)
{
	serve(20);
}

TEST(many_connections)
{
	serve(1000);
}
