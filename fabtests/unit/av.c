/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Address vectors. */
#include "node.h"

#include <sys/mman.h>

TEST(address_vectors)
{
	static const char packed[] = "fi_ns://a:1\0\0fi_ns://b:2";
	const char *const pointers[] = { "fi_ns://c:3", "fi_ns://d:4" };
	char name[NAME_SIZE];
	size_t len = 4;
	fi_addr_t addrs[4];
	int errors[3];
	struct node node;

	node_open(&node, PLAIN);
	CHECK(strlen(node.name) < FI_NAME_MAX);
	CHECK(!strncmp(node.name, "fi_shm://", 9));
	EQUAL(fi_av_insert(node.av, packed, 3, addrs, FI_SYNC_ERR, errors), 2);
	CHECK(addrs[1] == FI_ADDR_NOTAVAIL);
	CHECK(errors[1] == FI_EINVAL);
	CHECK(addrs[2] == 1);
	OK(fi_av_insert(node.av, &(const char *){ test_buffer(1) }, 1, addrs, 0, NULL));
	EQUAL(fi_av_insert(node.av, pointers, 2, addrs, 0, NULL), 2);
	OK(fi_av_lookup(node.av, addrs[1], name, &len));
	EQUAL(len, sizeof("fi_ns://d:4"));
	OK(fi_av_remove(node.av, addrs, 1, 0));
	EQUAL(fi_av_lookup(node.av, addrs[0], name, &len), -FI_EINVAL);
	EQUAL(fi_inject(node.ep, NULL, 0, addrs[0]), -FI_EINVAL);
	EQUAL(fi_av_insertsym(node.av, "n08", 2, "9", 2, addrs, 0, NULL), 4);
	EQUAL(addrs[0], 2);
	OK(fi_av_lookup(node.av, addrs[3], name, &(size_t){ sizeof(name) }));
	OK(strcmp(name, "fi_ns://n09:10"));
	EQUAL(fi_av_insertsvc(node.av, "n", "7", addrs, 0, NULL), 1);
	OK(fi_av_lookup(node.av, addrs[0], name, &(size_t){ sizeof(name) }));
	OK(strcmp(name, "fi_ns://n:7"));
	OK(strcmp(fi_av_straddr(node.av, pointers[0], name, &(size_t){ sizeof(name) }),
		  pointers[0]));
	EQUAL(fi_av_insertsym(node.av, "many", 1, "0", 5000, NULL, 0, NULL), 5000);
	node_close(&node);
}

/* A program that is not PIE has its data at the address that "abc" spells. */
TEST(a_short_name_is_not_taken_for_a_pointer)
{
	static const alignas(8) char abc[8] = "abc";
	char *const low = (char *)0x636000;
	char name[NAME_SIZE];
	struct node node;

	if (mmap(low, 4096, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != low)
		test_skip("low addresses are taken");
	node_prepare(&node, PLAIN);
	for (int scheme = 0; scheme < 2; scheme++) {
		snprintf(low + 0x261, 32, "%sdecoy", scheme ? "fi_ns://" : "");
		OK(fi_av_lookup(node.av, node_insert(&node, abc), name, &(size_t){ sizeof(name) }));
		OK(strcmp(name, scheme ? "fi_ns://decoy" : "abc"));
	}
	node_close(&node);
}

TEST(made_up_names_fit_32_bytes_and_are_not_waited_for)
{
	struct node gone;
	struct node node;

	setenv("FI_SHM_CONNECT_TIMEOUT", "1000s", 1);
	node_open(&node, PLAIN);
	node_open(&gone, PLAIN);
	EQUAL(strlen(gone.name) + 1, 32);
	node_close(&gone);
	OK(fi_send(node.ep, "", 1, NULL, node_insert(&node, gone.name), &node));
	node_expect_error(&node, FI_EHOSTUNREACH, &node);
	node_close(&node);
}
