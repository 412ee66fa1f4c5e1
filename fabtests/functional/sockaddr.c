/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Programs written for tcp: this node's addresses, port 0, and socket addresses. */
#include "connection.h"

#include <arpa/inet.h>

static int find(struct fi_info **info, enum fi_ep_type type, uint32_t format, const char *node,
		const char *service, uint64_t flags)
{
	struct fi_info *hints = node_hints(SETUP(.type = type));
	int err;

	hints->addr_format = format;
	err = fi_getinfo(FI_VERSION(1, 17), node, service, flags, hints, info);
	fi_freeinfo(hints);
	return err;
}

/* Gives a prepared node a domain of this format, with an AV and a CQ. */
static void reopen(struct node *node, enum fi_ep_type type, uint32_t format, const char *host,
		   const char *service, uint64_t flags)
{
	OK(fi_close(&node->cntr->fid));
	OK(fi_close(&node->cq->fid));
	OK(fi_close(&node->av->fid));
	OK(fi_close(&node->domain->fid));
	fi_freeinfo(node->info);
	OK(find(&node->info, type, format, host, service, flags));
	OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
	OK(fi_av_open(node->domain, &(struct fi_av_attr){ 0 }, &node->av, NULL));
	OK(fi_cq_open(node->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED },
		      &node->cq, NULL));
	OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ 0 }, &node->cntr, NULL));
}

/* Listens on any free port, and writes which. */
static void listen_at(struct side *server, uint32_t format, const char *host, char port[NAME_SIZE])
{
	union {
		char text[NAME_SIZE];
		struct sockaddr_in in;
	} name;

	side_prepare(server, FI_WAIT_UNSPEC, false);
	reopen(&server->node, FI_EP_MSG, format, host, "0", FI_SOURCE);
	OK(fi_passive_ep(server->node.fabric, server->node.info, &server->pep, NULL));
	OK(fi_pep_bind(server->pep, &server->eq->fid, 0));
	OK(fi_listen(server->pep));
	OK(fi_getname(&server->pep->fid, &name, &(size_t){ sizeof(name) }));
	if (format == FI_ADDR_STR)
		snprintf(port, NAME_SIZE, "%s", strchr(name.text, 0) - strlen("32768"));
	else
		snprintf(port, NAME_SIZE, "%u", ntohs(name.in.sin_port));
	CHECK(strtoul(port, NULL, 10) >= 32768);
}

static void connect_to(struct side *server, uint32_t format, const char *host, const char *port,
		       bool heard)
{
	char names[2][NAME_SIZE] = { "" };
	struct side client;

	side_prepare(&client, FI_WAIT_UNSPEC, false);
	reopen(&client.node, FI_EP_MSG, format, host, port, 0);
	side_add_endpoint(&client, client.node.info);
	OK(fi_connect(client.node.ep, client.node.info->dest_addr, NULL, 0));
	if (heard) {
		side_take_request(server);
		OK(fi_accept(server->node.ep, NULL, 0));
		side_expect(server, FI_CONNECTED);
		side_expect(&client, FI_CONNECTED);
		node_send(&client.node, 0, 100, 1);
		node_receive(&server->node, 0, 100, 1);
		OK(fi_getname(&client.node.ep->fid, names[0], &(size_t){ NAME_SIZE }));
		OK(fi_getpeer(server->node.ep, names[1], &(size_t){ NAME_SIZE }));
		CHECK(!memcmp(names[0], names[1], NAME_SIZE));
		OK(fi_getname(&server->node.ep->fid, names[0], &(size_t){ NAME_SIZE }));
		CHECK(format == FI_ADDR_STR || !memcmp(names[0], client.node.info->dest_addr,
						       offsetof(struct sockaddr_in, sin_addr)));
		OK(fi_close(&server->node.ep->fid));
		server->node.ep = NULL;
	} else {
		side_expect_error(&client, FI_ECONNREFUSED);
	}
	side_close(&client);
	node_close(&client.node);
}

TEST(a_listener_on_any_free_port_hears_each_name_of_this_node)
{
	static const uint32_t formats[] = { FI_ADDR_STR, FI_SOCKADDR_IN, FI_SOCKADDR };
	static const char *const listeners[] = { NULL, "0.0.0.0", "localhost", "127.0.0.2" };
	char host[NAME_SIZE] = "";
	char port[NAME_SIZE];
	struct side server;

	OK(gethostname(host, sizeof(host) - 1));
	for (size_t i = 0; i < ARRAY_SIZE(formats) * ARRAY_SIZE(listeners); i++) {
		const uint32_t format = formats[i % ARRAY_SIZE(formats)];
		const bool on_all = i / ARRAY_SIZE(formats) < ARRAY_SIZE(listeners) - 1;

		listen_at(&server, format, listeners[i / ARRAY_SIZE(formats)], port);
		connect_to(&server, format, "127.0.0.1", port, on_all);
		connect_to(&server, format, " LocalHost", port, on_all);
		connect_to(&server, format, host, port, on_all);
		connect_to(&server, format, "127.0.0.2", port, true);
		side_close(&server);
		node_close(&server.node);
	}
}

TEST(socket_addresses_of_this_node_go_in_an_av_and_others_do_not)
{
	struct sockaddr_in6 own[2] = { 0 };
	struct sockaddr_in6 found;
	struct fi_info *info;
	fi_addr_t addrs[2];
	struct node node;

	EQUAL(find(&info, FI_EP_RDM, FI_SOCKADDR_IN, "192.0.2.77", "80", 0), -FI_ENODATA);
	EQUAL(find(&info, FI_EP_RDM, FI_SOCKADDR_IN, "localhost", "65536", 0), -FI_ENODATA);
	node_prepare(&node, PLAIN);
	reopen(&node, FI_EP_RDM, FI_SOCKADDR_IN6, NULL, NULL, 0);
	node.ep = node_add_endpoint(&node, PLAIN, node.name);
	memcpy(&own[1], node.name, sizeof(*own));
	own[0] = own[1];
	EQUAL(inet_pton(AF_INET6, "2001:db8::1", &own[0].sin6_addr), 1);
	EQUAL(fi_av_insert(node.av, own, 2, addrs, 0, NULL), 1);
	EQUAL(addrs[0], FI_ADDR_NOTAVAIL);
	OK(fi_av_lookup(node.av, addrs[1], &found, &(size_t){ sizeof(found) }));
	CHECK(found.sin6_port == own[1].sin6_port && IN6_IS_ADDR_LOOPBACK(&found.sin6_addr));
	node_send(&node, addrs[1], 100, 1);
	node_receive(&node, addrs[1], 100, 1);
	node_close(&node);
}

TEST(service_zero_is_a_name_like_any_other_without_connections)
{
	struct node node;

	node_open(&node, SETUP(.name = "fi_ns://0"));
	CHECK(!strcmp(node.name, "fi_ns://0"));
	node_close(&node);
}
