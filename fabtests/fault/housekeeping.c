/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What one call does is bounded, however many files, mappings, senders and connections there are.
 */
#include "connection.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static size_t directory_bytes;

/* The plugin binds to this one. */
ssize_t getdirentries64(int fd, char *buffer, size_t length, off64_t *place)
{
	const ssize_t got = syscall(SYS_getdents64, fd, buffer, length);

	directory_bytes += got > 0 ? (size_t)got : 0;
	return got;
}

static void name_foreign_files(int (*action)(const char *path))
{
	for (int i = 0; i < 10000; i++) {
		char name[32];

		snprintf(name, sizeof(name), "foreign-%d", i);
		OK(action(test_path(name)));
	}
}

static int make_file(const char *path)
{
	return mknod(path, S_IFREG | 0600, 0);
}

static void open_more(struct node *node)
{
	for (int i = 0; i < 100; i++)
		node_add_endpoint(node, PLAIN, (char[NAME_SIZE]){ 0 });
}

TEST(a_death_has_the_directory_read_once_and_in_steps)
{
	const pid_t victim = node_spawn(SETUP(.name = "victim"), open_more);
	struct node node;

	node_open(&node, PLAIN);
	name_foreign_files(make_file);
	OK(fi_recv(node.ep, NULL, 0, NULL, node_insert(&node, "victim"), NULL));
	test_kill(victim);
	for (const uint64_t end = os_now() + 5 * PROMISE;
	     test_count_files(test_dir) > 10000 + FILES_OF_A_NODE; test_sleep(1)) {
		const size_t before = directory_bytes;

		fi_cq_read(node.cq, NULL, 0);
		CHECK(directory_bytes - before <= 32 * KIB);
		CHECK(os_now() < end);
	}
	CHECK(directory_bytes > 0 && directory_bytes < 512 * KIB);
	node_expect_error(&node, FI_ECONNRESET, NULL);
	name_foreign_files(unlink);
	node_close(&node);
}

static uint64_t reads_so_far(void)
{
	FILE *io = fopen("/proc/self/io", "re");
	char text[256] = "";

	if (!io)
		test_skip("the kernel does not count reads");
	CHECK(fread(text, 1, sizeof(text) - 1, io) > 0);
	fclose(io);
	return strtoull(strstr(text, "syscr:") + strlen("syscr:"), NULL, 10);
}

TEST(a_registration_does_not_read_the_mappings)
{
	char *buf = test_buffer(MIB);
	struct node node;

	node_open_alone(&node, WINDOWS);

	const uint64_t before = reads_so_far();

	for (uint64_t key = 1; key <= 1000; key++)
		OK(fi_close(&node_register(&node, buf, key * KIB, FI_REMOTE_WRITE | FI_SEND, key)
				     ->fid));
	CHECK(reads_so_far() - before < 10);
	node_close(&node);
}

TEST(a_poll_adopts_only_a_few_senders)
{
	enum { SENDERS = 200 };
	struct fid_ep *eps[SENDERS];
	struct node senders;
	struct node node;

	node_open(&node, PLAIN);
	node_prepare(&senders, PLAIN);
	node_insert(&senders, node.name);
	node_progress(&node, 10);
	for (size_t i = 0; i < SENDERS; i++) {
		eps[i] = node_add_endpoint(&senders, PLAIN, senders.name);
		OK(fi_inject(eps[i], "", 0, 0));
		OK(fi_recv(node.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	}

	struct fi_cq_tagged_entry entries[SENDERS];
	const ssize_t first = fi_cq_read(node.cq, entries, SENDERS);

	CHECK(first > 0 && first <= 8);
	node_await(&node, SENDERS - (size_t)first);
	for (size_t i = 0; i < SENDERS; i++)
		OK(fi_close(&eps[i]->fid));
	node_close(&senders);
	node_close(&node);
}

#define CONNECTIONS 100

/* Waits as the kind of wait object has it done, or spins. */
static void await_entry(const struct side *side, enum fi_wait_obj wait)
{
	struct fid *fid = &side->node.cq->fid;
	struct pollfd polled = { .events = POLLIN };
	struct fi_cq_tagged_entry entry;
	ssize_t got;

	if (wait == FI_WAIT_UNSPEC) {
		node_await(&side->node, 1);
		return;
	}
	if (wait == FI_WAIT_FD)
		OK(fi_control(fid, FI_GETWAIT, &polled.fd));
	while ((got = fi_cq_read(side->node.cq, &entry, 1)) == -FI_EAGAIN)
		if (wait == FI_WAIT_FD && !fi_trywait(side->node.fabric, &fid, 1))
			EQUAL(poll(&polled, 1, PROMISE / MILLISECOND), 1);
	EQUAL(got, 1);
}

static _Noreturn void be_client(void)
{
	struct fid_ep *eps[CONNECTIONS];
	struct side side;
	uint64_t slow = 0;

	side_prepare(&side, FI_WAIT_UNSPEC, false);
	for (size_t i = 0; i < CONNECTIONS; i++) {
		side_add_endpoint(&side, side.node.info);
		eps[i] = side.node.ep;
		OK(fi_connect(eps[i], SERVICE, NULL, 0));
		side_expect(&side, FI_CONNECTED);
	}
	for (size_t i = 0; i < CONNECTIONS; i++) {
		const uint64_t start = os_now();

		OK(fi_recv(eps[i * 37 % CONNECTIONS], NULL, 0, NULL, 0, NULL));
		OK(fi_inject(eps[i * 37 % CONNECTIONS], "", 0, 0));
		node_await(&side.node, 1);
		/* A wake-up that was lost would wait for the next visit. */
		slow += os_now() - start > SECOND / 4;
		test_sleep(i % 4 * 3);
	}
	CHECK(slow <= 1);
	raise(SIGKILL);
	_exit(1);
}

static void serve_idle_connections(enum fi_wait_obj wait)
{
	struct fid_ep *eps[CONNECTIONS];
	struct side side;
	pid_t client;

	side_prepare(&side, wait, true);
	client = test_fork();
	if (!client)
		be_client();
	for (size_t i = 0; i < CONNECTIONS; i++) {
		side_take_request(&side);
		eps[i] = side.node.ep;
		OK(fi_accept(eps[i], NULL, 0));
		OK(fi_recv(eps[i], NULL, 0, NULL, 0, NULL));
		side_expect(&side, FI_CONNECTED);
	}
	for (size_t i = 0; i < CONNECTIONS; i++) {
		await_entry(&side, wait);
		OK(fi_inject(eps[i * 37 % CONNECTIONS], "", 0, 0));
	}
	for (size_t i = 0; i < CONNECTIONS; i++)
		OK(fi_close(side_expect(&side, FI_SHUTDOWN).fid));

	int status;

	EQUAL(waitpid(client, &status, 0), client);
	EQUAL(status, SIGKILL);
	side.node.ep = NULL;
	side_close(&side);
	node_close(&side.node);
}

TEST(idle_connections_wake_epoll_and_show_a_death)
{
	serve_idle_connections(FI_WAIT_FD);
}

TEST(idle_connections_wake_a_blocking_read)
{
	serve_idle_connections(FI_WAIT_UNSPEC);
}

TEST(idle_connections_reach_a_program_that_spins_and_is_short_of_descriptors)
{
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }));
	serve_idle_connections(FI_WAIT_NONE);
}
