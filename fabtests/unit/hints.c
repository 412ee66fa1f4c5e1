/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What fi_getinfo grants and refuses, and the variables that it depends on. */
#include "node.h"
#include "util/abi.h"

#include <dlfcn.h>

static int ask(struct fi_info *hints)
{
	struct fi_info *info = NULL;
	const int result = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info);

	fi_freeinfo(info);
	fi_freeinfo(hints);
	return result;
}

static struct fi_info *answer_to(const struct fi_info *hints)
{
	struct fi_info *info;

	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	return info;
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
	CHECK(test_logged("FI_HMEM needs FI_MR_HMEM"));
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
		if (!strcmp(info->fabric_attr->prov_name, "shm")) {
			CHECK(info->ep_attr->type == FI_EP_RDM);
			CHECK(!(info->caps & (FI_TRIGGER | FI_REMOTE_COMM)));
		}
	fi_freeinfo(all);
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
	CHECK(!nodes[0].info->fabric_attr->fabric);
	CHECK(!nodes[0].info->domain_attr->domain);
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

TEST(an_answer_names_no_domain_that_has_another_mr_mode)
{
	struct fi_info *info;
	struct node node;

	node_open(&node, WINDOWS);
	info = node_info(SETUP(.mr_mode = FI_MR_ALLOCATED | FI_MR_VIRT_ADDR));
	CHECK(!info->domain_attr->domain);
	fi_freeinfo(info);
	node_close(&node);
}
