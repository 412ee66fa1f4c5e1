/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A server and a client that meet by name, in the manner of libfabric's fabtests. */
#include "base/text.h"
#include "node.h"

#include <getopt.h>

struct options {
	const char *host;
	const char *port;
	bool is_client;
	bool tagged;
	bool verify;
	enum fi_ep_type type;
	size_t size;
	size_t iterations;
};

static void move(const struct node *node, const struct options *options, bool send, void *buf,
		 size_t size, uint64_t seed)
{
	struct fid_ep *ep = node->ep;

	if (send && options->verify)
		test_fill(buf, size, seed);
	if (send)
		POST(node, options->tagged ? fi_tsend(ep, buf, size, NULL, node->peer, seed, NULL) :
					     fi_send(ep, buf, size, NULL, node->peer, NULL));
	else
		OK(options->tagged ? fi_trecv(ep, buf, size, NULL, node->peer, seed, 0, NULL) :
				     fi_recv(ep, buf, size, NULL, node->peer, NULL));
	node_await(node, 1);
	CHECK(!options->verify || test_holds(buf, size, seed));
}

static void play(const struct node *node, const struct options *options, void *buf, size_t size)
{
	const uint64_t start = os_now();

	for (size_t i = 0; i < 2 * options->iterations; i++)
		move(node, options, i % 2 != options->is_client, buf, size, i);
	const double ns = (double)(os_now() - start) / 2 / (double)options->iterations;

	if (options->is_client)
		printf("%-9zu %-8zu %12.2f %10.2f\n", size, options->iterations,
		       (double)size / ns * 1e3, ns / 1e3);
}

static bool parse(struct options *options, int argc, char **argv)
{
	bool fine = true;

	for (int letter; (letter = getopt(argc, argv, "p:e:m:s:B:P:S:I:vh")) != -1;) {
		switch (letter) {
		case 'p':
			fine &= !strcasecmp(optarg, "shm");
			break;
		case 'e':
			options->type = strcasecmp(optarg, "dgram") != 0 ? FI_EP_RDM : FI_EP_DGRAM;
			fine &= options->type == FI_EP_DGRAM || !strcasecmp(optarg, "rdm");
			break;
		case 'm':
			options->tagged = !strcasecmp(optarg, "tagged");
			fine &= options->tagged || !strcasecmp(optarg, "msg");
			break;
		case 's':
			options->host = optarg;
			break;
		case 'B':
		case 'P':
			options->port = optarg;
			break;
		case 'S':
			fine &= !strcasecmp(optarg, "all") || text_to_size(optarg, &options->size);
			break;
		case 'I':
			fine &= text_to_size(optarg, &options->iterations) && options->iterations;
			break;
		default:
			options->verify = true;
			fine &= letter == 'v';
		}
	}
	options->is_client = optind < argc;
	if (options->is_client)
		options->host = argv[optind];
	return fine;
}

int main(int argc, char **argv)
{
	struct options options = { "127.0.0.1", "9228", .size = SIZE_MAX, .iterations = 1000 };
	char name[NAME_SIZE];
	struct node node;

	if (!parse(&options, argc, argv)) {
		fputs("Usage: pingpong [-p shm] [-e rdm|dgram] [-m msg|tagged] [-S size|all] [-I "
		      "iterations] [-v]\n"
		      "                [-s own-address] [-B own-port | -P server-port] "
		      "[server-address]\n",
		      stderr);
		return 2;
	}
	snprintf(name, sizeof(name), "fi_ns://%s:%s", options.host, options.port);
	node_open(&node, SETUP(.type = options.type, .name = options.is_client ? NULL : name));
	if (options.is_client) {
		node.peer = node_insert(&node, name);
		POST(&node, fi_inject(node.ep, node.name, NAME_SIZE, node.peer));
		printf("provider shm %u.%u\n%-9s %-8s %12s %10s\n",
		       FI_MAJOR(node.info->fabric_attr->prov_version),
		       FI_MINOR(node.info->fabric_attr->prov_version), "bytes", "iters", "MB/sec",
		       "usec/xfer");
	} else {
		OK(fi_recv(node.ep, name, NAME_SIZE, NULL, FI_ADDR_UNSPEC, NULL));
		node_await(&node, 1);
		node.peer = node_insert(&node, name);
	}
	void *buf = test_buffer(options.size == SIZE_MAX ? LARGEST_SIZE : options.size);

	if (options.size != SIZE_MAX)
		play(&node, &options, buf, options.size);
	else
		for_each_size (size)
			play(&node, &options, buf, size);
	node_close(&node);
	return 0;
}
