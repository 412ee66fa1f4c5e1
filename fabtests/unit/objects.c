/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_getinfo, variables, and the objects around an endpoint. */
#include "node.h"
#include "util/abi.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

static int ask(struct fi_info *hints)
{
	struct fi_info *info = NULL;
	const int result = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info);

	fi_freeinfo(info);
	fi_freeinfo(hints);
	return result;
}

TEST(hints_that_fail_are_named)
{
	test_capture_log();
	struct fi_info *hints = node_hints(PLAIN);

	fi_freeinfo(node_info(PLAIN));
	hints->tx_attr->inject_size = 4097;
	EQUAL(ask(hints), -FI_ENODATA);
	CHECK(test_logged("tx_attr->inject_size is 4097"));
	EQUAL(ask(node_hints(SETUP(.caps = FI_HMEM))), -FI_ENODATA);
	CHECK(test_logged("FI_SHM_USE_BUILTIN"));
	OK(ask(node_hints(SETUP(.caps = FI_REMOTE_COMM))));
}

TEST(a_program_that_did_not_choose_us_gets_no_more_than_from_the_builtin)
{
	unsetenv("FI_PROVIDER");
	setenv("FI_SHM_USE_BUILTIN", " No ", 1);
	struct fi_info *all;

	fi_freeinfo(node_info(PLAIN));
	EQUAL(ask(node_hints(SETUP(.caps = FI_REMOTE_COMM))), -FI_ENODATA);
	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &all));
	for (const struct fi_info *info = all; info; info = info->next)
		if (!strcmp(info->fabric_attr->prov_name, "shm"))
			CHECK(info->ep_attr->type == FI_EP_RDM &&
			      !(info->caps & (FI_TRIGGER | FI_REMOTE_COMM)));
	fi_freeinfo(all);
}

static struct fi_info *answer_to(const struct fi_info *hints)
{
	struct fi_info *info;

	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	return info;
}

TEST(a_promise_of_pages_and_unified_progress_are_granted)
{
	struct node node;

	node_open_alone(&node, SETUP(.mr_mode = FI_MR_ALLOCATED | FI_MR_RAW | FI_MR_LOCAL,
				     .progress = (enum fi_progress)ABI_PROGRESS_CONTROL_UNIFIED));
	EQUAL(node.info->domain_attr->mr_mode, FI_MR_ALLOCATED);
	EQUAL(node.info->domain_attr->data_progress, ABI_PROGRESS_CONTROL_UNIFIED);
	node_send(&node, node.peer, 8, 1);
	node_receive(&node, node.peer, 8, 1);
	node_close(&node);
}

TEST(authorization_keys_are_refused)
{
	struct fi_info *hints = node_hints(PLAIN);
	struct fi_info *info;

	if (fi_version() < FI_VERSION(1, 20))
		test_skip("they need libfabric 1.20");
	((struct abi_domain_attr *)unconst(abi_domain_attr_of(hints->domain_attr)))
		->max_ep_auth_key = 1;
	/* The symbol that programs built for 1.20 get, which does not cut the hints short. */
	__typeof__(fi_getinfo) *getinfo = dlsym(RTLD_DEFAULT, "fi_getinfo");

	EQUAL(getinfo(FI_VERSION(1, 20), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

TEST(answers_name_the_fabric_and_the_domain_that_are_open)
{
	struct fi_info *hints = node_hints(PLAIN);
	struct fi_info *info;
	struct node nodes[2];

	for (int i = 0; i < 2; i++)
		node_prepare(&nodes[i], PLAIN);
	CHECK(!nodes[0].info->fabric_attr->fabric && !nodes[0].info->domain_attr->domain);
	for (int i = 0; i < 2; i++) {
		info = answer_to(hints);
		CHECK(info->fabric_attr->fabric == nodes[i].fabric);
		CHECK(info->domain_attr->domain == nodes[i].domain);
		fi_freeinfo(info);
		hints->domain_attr->domain = nodes[1].domain;
	}
	for (int i = 0; i < 2; i++)
		node_close(&nodes[i]);
	EQUAL(ask(hints), -FI_ENODATA);
}

TEST(an_endpoint_takes_the_name_of_a_passive_one_in_its_hints)
{
	struct fi_info *hints = node_hints(SETUP(.type = FI_EP_MSG));
	char name[NAME_SIZE];
	struct fid_pep *pep;
	struct node node;

	node_prepare(&node, SETUP(.type = FI_EP_MSG));
	OK(fi_passive_ep(node.fabric, node.info, &pep, NULL));
	OK(fi_setname(&pep->fid, unconst("passive"), 8));
	hints->handle = &pep->fid;
	struct fi_info *info = answer_to(hints);

	OK(fi_endpoint(node.domain, info, &node.ep, NULL));
	OK(fi_close(&pep->fid));
	OK(fi_getname(&node.ep->fid, name, &(size_t){ sizeof(name) }));
	OK(strcmp(name, "passive"));
	fi_freeinfo(info);
	fi_freeinfo(hints);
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

TEST(variables_are_read_as_people_type_them)
{
	setenv("FI_SHM_TX_SIZE", " 2 KiB ", 1);
	setenv("FI_SHM_RX_SIZE", "lots", 1);
	setenv("FI_SHM_UNEXPECTED_LIMIT", "1.5m", 1);
	test_capture_log();
	struct fi_info *info = node_info(PLAIN);

	EQUAL(info->tx_attr->size, 2048);
	EQUAL(info->rx_attr->size, 1024);
	EQUAL(info->rx_attr->total_buffered_recv, 1536 * KIB);
	CHECK(test_logged("FI_SHM_RX_SIZE=\"lots\""));
	fi_freeinfo(info);
}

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
	CHECK(strlen(node.name) < FI_NAME_MAX && !strncmp(node.name, "fi_shm://", 9));
	EQUAL(fi_av_insert(node.av, packed, 3, addrs, FI_SYNC_ERR, errors), 2);
	CHECK(addrs[1] == FI_ADDR_NOTAVAIL && errors[1] == FI_EINVAL && addrs[2] == 1);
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
	OK(strcmp(fi_av_straddr(node.av, pointers[0], name, &(size_t){ sizeof(name) }),
		  pointers[0]));
	EQUAL(fi_av_insertsym(node.av, "many", 1, "0", 5000, NULL, 0, NULL), 5000);
	node_close(&node);
}

TEST(every_cq_format_holds_more_than_its_size)
{
	static const size_t sizes[] = { 8, 8, 24, 40, 48 };
	struct node node;

	for (size_t format = 0; format < ARRAY_SIZE(sizes); format++) {
		static char entries[1001 * 48];

		node_prepare(&node, PLAIN);
		OK(fi_close(&node.cq->fid));
		OK(fi_cq_open(
			node.domain,
			&(struct fi_cq_attr){ .size = 2, .format = (enum fi_cq_format)format },
			&node.cq, NULL));
		node.ep = node_add_endpoint(&node, PLAIN, node.name);
		node.peer = node_insert(&node, node.name);
		for (size_t i = 0; i < 1000; i++)
			POST(&node, fi_send(node.ep, NULL, 0, NULL, node.peer, entries + i));
		memset(entries, 0xee, sizeof(entries));
		EQUAL(fi_cq_read(node.cq, entries, 1001), 1000);
		for (size_t i = 0; i < 1000; i++)
			OK(memcmp(entries + i * sizes[format], &(char *){ entries + i },
				  sizeof(char *)));
		CHECK(test_all(entries + 1000 * sizes[format], 48, 0xee));
		node_close(&node);
	}
}

static void *signal_soon(void *cq)
{
	test_sleep(50);
	OK(fi_cq_signal(cq));
	return NULL;
}

TEST(counters_and_signals)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_cq_tagged_entry entry;
	struct fid_cntr *cntr;
	struct node node;
	pthread_t thread;

	node_open_alone(&node,
			SETUP(.counted = FI_SEND | FI_RECV, .cq_flags = FI_SELECTIVE_COMPLETION));
	OK(fi_cntr_open(node.domain, &attr, &cntr, NULL));
	EQUAL(attr.wait_obj, FI_WAIT_YIELD);
	OK(fi_cntr_set(cntr, 5) || fi_cntr_add(cntr, 2) || fi_cntr_seterr(cntr, 3) ||
	   fi_cntr_adderr(cntr, 1));
	CHECK(fi_cntr_read(cntr) == 7 && fi_cntr_readerr(cntr) == 4);
	EQUAL(fi_cntr_wait(cntr, 8, 10), -FI_ETIMEDOUT);
	OK(fi_close(&cntr->fid));
	attr.wait_obj = FI_WAIT_MUTEX_COND;
	EQUAL(fi_cntr_open(node.domain, &attr, &cntr, NULL), -FI_ENOSYS);

	OK(fi_recv(node.ep, &entry, 1, NULL, node.peer, NULL));
	OK(fi_send(node.ep, "x", 1, NULL, node.peer, NULL));
	OK(fi_cntr_wait(node.cntr, 2, 5000));
	OK(pthread_create(&thread, NULL, signal_soon, node.cq));
	EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	OK(pthread_join(thread, NULL));

	OK(fi_recv(node.ep, &entry, 1, NULL, node.peer, NULL));
	OK(fi_inject(node.ep, "xy", 2, node.peer));
	EQUAL(fi_cntr_wait(node.cntr, 4, 5000), -FI_EAVAIL);
	EQUAL(cq_next(node.cq).err, FI_ETRUNC);
	node_close(&node);
}

TEST(misuse_gets_an_error)
{
	const struct iovec five[5] = { 0 };
	struct fid_mr *mrs[2];
	struct fid_ep *raw;
	struct node node;

	node_open_alone(&node, SETUP(.name = "taken"));
	OK(fi_endpoint(node.domain, node.info, &raw, NULL));
	EQUAL(fi_inject(raw, NULL, 0, 0), -FI_EOPBADSTATE);
	EQUAL(fi_enable(raw), -FI_ENOAV);
	OK(fi_ep_bind(raw, &node.av->fid, 0));
	EQUAL(fi_enable(raw), -FI_ENOCQ);
	OK(fi_ep_bind(raw, &node.cq->fid, FI_RECV));
	OK(fi_setname(&raw->fid, unconst("other://taken"), 14));
	EQUAL(fi_enable(raw), -FI_EADDRINUSE);
	OK(fi_close(&raw->fid));
	EQUAL(fi_inject(node.ep, test_buffer(4097), 4097, 0), -FI_EMSGSIZE);
	EQUAL(fi_send(node.ep, NULL, 1, NULL, 0, NULL), -FI_EINVAL);
	EQUAL(fi_sendv(node.ep, five, NULL, 5, 0, NULL), -FI_EINVAL);
	EQUAL(fi_sendmsg(node.ep, NULL, 0), -FI_EINVAL);
	EQUAL(fi_recv(node.ep, NULL, 0, NULL, 99, NULL), -FI_EINVAL);
	OK(fi_mr_reg(node.domain, &node, 1, FI_REMOTE_READ, 0, 1, 0, &mrs[0], NULL));
	EQUAL(fi_mr_reg(node.domain, &node, 1, FI_REMOTE_READ, 0, 1, 0, &mrs[1], NULL), -FI_ENOKEY);
	OK(fi_close(&mrs[0]->fid));
	EQUAL(fi_close(&node.cq->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.av->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.domain->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.fabric->fid), -FI_EBUSY);
	node_close(&node);
}
