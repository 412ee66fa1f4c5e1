/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An echo server in an epoll loop, written as for tcp. FI_PROVIDER picks the transport.
 *
 *	epoll_server HOST		listens on a free port, and says which
 *	epoll_server HOST PORT TEXT	sends the text, and prints the answer
 */
#include <arpa/inet.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define CHECK(call) check((call), #call)

struct connection {
	struct fid_ep *ep;
	char text[64];
};

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_eq *eq;
static struct fid_cq *cq;

static void check(ssize_t result, const char *call)
{
	if (result >= 0)
		return;
	fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
	exit(EXIT_FAILURE);
}

static struct fi_info *open_fabric(const char *host, const char *port, uint64_t flags)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *info;

	CHECK(hints ? 0 : -FI_ENOMEM);
	hints->caps = FI_MSG;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_MSG;
	CHECK(fi_getinfo(FI_VERSION(1, 17), host, port, flags, hints, &info));
	fi_freeinfo(hints);
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_eq_open(fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD }, &eq, NULL));
	CHECK(fi_cq_open(domain,
			 &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD },
			 &cq, NULL));
	return info;
}

static void receive(struct connection *connection)
{
	CHECK(fi_recv(connection->ep, connection->text, sizeof(connection->text) - 1, NULL, 0,
		      connection));
}

/* Unlike an inject, a send waits in a queue if there is no room for it. */
static void answer(struct connection *connection, size_t len)
{
	if (fi_send(connection->ep, connection->text, len, NULL, 0, connection))
		fi_shutdown(connection->ep, 0);
}

static struct connection *open_connection(struct fi_info *info)
{
	struct connection *connection = calloc(1, sizeof(*connection));

	CHECK(connection ? fi_endpoint(domain, info, &connection->ep, connection) : -FI_ENOMEM);
	CHECK(fi_ep_bind(connection->ep, &eq->fid, 0));
	CHECK(fi_ep_bind(connection->ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(connection->ep));
	receive(connection);
	return connection;
}

/*
 * A connection has a receive posted, or else an answer under way from the same buffer. So a client
 * that is slow to read holds up its own requests, and nobody else's. An error means that a client
 * has gone, which FI_SHUTDOWN says too.
 */
static void take_messages(void)
{
	struct fi_cq_msg_entry entry;
	ssize_t count;

	while ((count = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN) {
		if (count < 0)
			CHECK(fi_cq_readerr(cq, &(struct fi_cq_err_entry){ 0 }, 0));
		else if (entry.flags & FI_RECV)
			answer(entry.op_context, entry.len);
		else
			receive(entry.op_context);
	}
}

static void take_events(void)
{
	struct fi_eq_cm_entry entry;
	uint32_t kind;
	ssize_t len;

	while ((len = fi_eq_read(eq, &kind, &entry, sizeof(entry), 0)) != -FI_EAGAIN) {
		if (len < 0) {
			CHECK(fi_eq_readerr(eq, &(struct fi_eq_err_entry){ 0 }, 0));
		} else if (kind == FI_CONNREQ) {
			CHECK(fi_accept(open_connection(entry.info)->ep, NULL, 0));
			fi_freeinfo(entry.info);
		} else if (kind == FI_SHUTDOWN) {
			struct connection *connection = entry.fid->context;

			/* No completion may name it once it is freed. */
			take_messages();
			CHECK(fi_close(entry.fid));
			free(connection);
		}
	}
}

static void serve(const char *host)
{
	struct fi_info *info = open_fabric(host, "0", FI_SOURCE);
	struct fid *queues[] = { &eq->fid, &cq->fid };
	const int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	struct epoll_event event = { .events = EPOLLIN };
	struct sockaddr_in address;
	struct fid_pep *listener;

	CHECK(fi_passive_ep(fabric, info, &listener, NULL));
	CHECK(fi_pep_bind(listener, &eq->fid, 0));
	CHECK(fi_listen(listener));
	CHECK(fi_getname(&listener->fid, &address, &(size_t){ sizeof(address) }));
	printf("listening over %s %u on port %u\n", info->fabric_attr->prov_name,
	       FI_MAJOR(info->fabric_attr->prov_version), ntohs(address.sin_port));
	fflush(stdout);
	for (int i = 0; i < 2; i++) {
		CHECK(fi_control(queues[i], FI_GETWAIT, &event.data.fd));
		CHECK(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, event.data.fd, &event));
	}
	for (;;) {
		/* The descriptors wake us only after this has succeeded. */
		if (!fi_trywait(fabric, queues, 2))
			epoll_wait(epoll_fd, &event, 1, -1);
		take_events();
		take_messages();
	}
}

static void ask(const char *host, const char *port, const char *text)
{
	struct fi_info *info = open_fabric(host, port, 0);
	struct connection *connection = open_connection(info);
	struct fi_cq_msg_entry entry;
	uint32_t kind;

	CHECK(fi_connect(connection->ep, info->dest_addr, NULL, 0));
	CHECK(fi_eq_sread(eq, &kind, &(struct fi_eq_cm_entry){ 0 }, sizeof(struct fi_eq_cm_entry),
			  -1, 0));
	CHECK(fi_inject(connection->ep, text, strnlen(text, sizeof(connection->text) - 1), 0));
	CHECK(fi_cq_sread(cq, &entry, 1, NULL, -1));
	puts(connection->text);
	CHECK(fi_shutdown(connection->ep, 0));
}

int main(int argc, char **argv)
{
	if (argc == 2)
		serve(argv[1]);
	if (argc != 4) {
		fputs("Usage: epoll_server HOST [PORT TEXT]\n", stderr);
		return EXIT_FAILURE;
	}
	ask(argv[1], argv[2], argv[3]);
	return EXIT_SUCCESS;
}
