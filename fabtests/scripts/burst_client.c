/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A client of the example's server that sends all of its requests before it reads an answer. */
int example_main(int argc, char **argv);

#define main example_main
#include "../../examples/epoll_server.c" /* NOLINT(bugprone-suspicious-include) */
#undef main

#define REQUESTS 20000
#define PATIENCE_MS 30000

int main(int argc, char **argv)
{
	struct fi_info *info = open_fabric(argv[1], argv[2], 0);
	struct connection *connection = open_connection(info);
	struct fi_eq_cm_entry event;
	struct fi_cq_msg_entry entry;
	uint32_t kind;

	CHECK(fi_connect(connection->ep, info->dest_addr, NULL, 0));
	CHECK(fi_eq_sread(eq, &kind, &event, sizeof(event), PATIENCE_MS, 0));
	for (int i = 0; i < REQUESTS; i++) {
		ssize_t result;

		while ((result = fi_inject(connection->ep, &i, sizeof(i), 0)) == -FI_EAGAIN)
			fi_cq_read(cq, NULL, 0);
		CHECK(result);
	}
	for (int i = 0; i < REQUESTS; i++) {
		CHECK(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS));
		CHECK(memcmp(connection->text, &i, sizeof(i)) ? -FI_EIO : 0);
		receive(connection);
	}
	CHECK(fi_shutdown(connection->ep, 0));
	return EXIT_SUCCESS;
}
