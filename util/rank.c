/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "rank.h"

#include "buffer.h"
#include "shm/core/env.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define POLLS_PER_YIELD 1024
#define CHECK(call) check(rank, (call), #call)

static void check_fault(const struct rank *rank, const char *fault, const char *what)
{
	if (!fault)
		return;
	snprintf(rank->meeting->failure, sizeof(rank->meeting->failure), "%.*s: %s",
		 (int)strcspn(what, "("), what, fault);
	exit(EXIT_FAILURE);
}

static void check(const struct rank *rank, ssize_t result, const char *what)
{
	if (result < 0)
		check_fault(rank, fi_strerror((int)-result), what);
}

void rank_copy(const struct rank *rank, void *to, const void *from, size_t len)
{
	check_fault(rank, buffer_copy(to, from, len, rank->meeting->on_device), "a copy");
}

void rank_clear(const struct rank *rank, size_t len)
{
	rank_copy(rank, rank->in, memset(rank->scratch, 0, len), len);
}

void rank_check_payload(const struct rank *rank, size_t offset, size_t size)
{
	rank_copy(rank, rank->scratch, rank->in + offset, size);
	if (memcmp(rank->scratch, rank->pattern, size) != 0)
		check(rank, -FI_EIO, "comparing the payload");
}

static void reap(struct rank *rank)
{
	struct fi_cq_tagged_entry entries[16];
	const ssize_t count = fi_cq_read(rank->cq, entries, ARRAY_SIZE(entries));

	if (count != -FI_EAGAIN) {
		check(rank, count, "a transfer");
		rank->pending -= (size_t)count;
	} else if (rank->meeting->crowded) {
		sched_yield();
	}
}

void rank_finish(struct rank *rank)
{
	while (rank->pending)
		reap(rank);
}

/* A target waits here, so it polls as fast as it can. */
void rank_meet(struct rank *rank)
{
	const size_t all = ++rank->meetings * rank->meeting->ranks;

	rank->meeting->arrivals++;
	for (unsigned int polls = 1; rank->meeting->arrivals < all; polls++) {
		if (rank->ep)
			reap(rank);
		if (!rank->ep || polls % POLLS_PER_YIELD == 0)
			sched_yield();
	}
}

static bool has_to_retry(struct rank *rank, ssize_t result)
{
	if (result == -FI_EAGAIN) {
		reap(rank);
		return true;
	}
	check(rank, result, "posting");
	rank->pending++;
	return false;
}

void rank_send(struct rank *rank, size_t to, size_t size)
{
	while (has_to_retry(rank,
			    fi_tsend(rank->ep, rank->out, size, rank->desc, to, rank->me, NULL)))
		continue;
}

void rank_receive(struct rank *rank, size_t from, size_t offset, size_t size)
{
	while (has_to_retry(
		rank, fi_trecv(rank->ep, rank->in + offset, size, rank->desc, from, from, 0, NULL)))
		continue;
}

void rank_access(struct rank *rank, size_t target, bool writes, size_t size)
{
	struct fi_rma_iov far = rank->meeting->regions[target];
	const struct fi_msg_rma msg = { &(struct iovec){ writes ? rank->out : rank->in, size },
					&rank->desc,
					1,
					target,
					&far,
					1 };

	far.addr += writes ? rank->len : 0;
	far.len = size;
	while (has_to_retry(rank, (writes ? fi_writemsg : fi_readmsg)(
					  rank->ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE)))
		continue;
}

static void find_provider(struct rank *rank)
{
	struct fi_info *hints = fi_allocinfo();

	check_fault(rank, hints ? NULL : "out of memory", "fi_allocinfo");
	hints->caps = FI_TAGGED | FI_RMA | (rank->meeting->on_device ? FI_HMEM : 0);
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_HMEM;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("shm");
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &rank->info));
	fi_freeinfo(hints);
	if ((FI_MAJOR(rank->info->fabric_attr->prov_version) < SHM_VERSION_BASE) !=
	    rank->meeting->builtin)
		check(rank, -FI_ENODATA, "getting the intended shm provider");
}

void rank_prepare(struct rank *rank, size_t len)
{
	check_fault(rank, buffer_allocate(&rank->pattern, 2 * len, false), "allocating buffers");
	check_fault(rank, buffer_allocate(&rank->out, 2 * len, rank->meeting->on_device),
		    "allocating buffers");
	rank->len = len;
	rank->scratch = rank->pattern + len;
	rank->in = rank->out + len;
	for (size_t i = 0; i < len; i++)
		rank->pattern[i] = (char)(i % 251 + 1);
	rank_copy(rank, rank->out, rank->pattern, len);
	find_provider(rank);
}

static void register_buffers(struct rank *rank)
{
	const bool on_device = rank->meeting->on_device;
	const struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ rank->out, 2 * rank->len },
					 .iov_count = 1,
					 .access = FI_SEND | FI_RECV | FI_READ | FI_WRITE |
						   FI_REMOTE_READ | FI_REMOTE_WRITE,
					 .iface = on_device ? FI_HMEM_CUDA : FI_HMEM_SYSTEM };

	CHECK(fi_mr_regattr(rank->domain, &attr, 0, &rank->mr));
	rank->desc = on_device ? fi_mr_desc(rank->mr) : NULL;
	rank->meeting->regions[rank->me] = (struct fi_rma_iov){
		rank->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)rank->out : 0,
		2 * rank->len, fi_mr_key(rank->mr)
	};
}

void rank_open(struct rank *rank)
{
	struct meeting *meeting = rank->meeting;
	size_t len = sizeof(meeting->names[0]);

	CHECK(fi_fabric(rank->info->fabric_attr, &rank->fabric, NULL));
	CHECK(fi_domain(rank->fabric, rank->info, &rank->domain, NULL));
	CHECK(fi_av_open(rank->domain,
			 &(struct fi_av_attr){ .type = FI_AV_TABLE, .count = meeting->ranks },
			 &rank->av, NULL));
	CHECK(fi_cq_open(rank->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED },
			 &rank->cq, NULL));
	CHECK(fi_endpoint(rank->domain, rank->info, &rank->ep, NULL));
	CHECK(fi_ep_bind(rank->ep, &rank->av->fid, 0));
	CHECK(fi_ep_bind(rank->ep, &rank->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(rank->ep));
	register_buffers(rank);
	CHECK(fi_getname(&rank->ep->fid, meeting->names[rank->me], &len));
	rank_meet(rank);
	for (size_t i = 0; i < meeting->ranks; i++) {
		fi_addr_t addr;

		if (fi_av_insert(rank->av, meeting->names[i], 1, &addr, 0, NULL) != 1 || addr != i)
			check(rank, -FI_EINVAL, "fi_av_insert");
	}
	rank_meet(rank);
}

void rank_close(struct rank *rank)
{
	struct fid *const fids[] = { &rank->ep->fid, &rank->mr->fid,	 &rank->cq->fid,
				     &rank->av->fid, &rank->domain->fid, &rank->fabric->fid };

	for (size_t i = 0; i < ARRAY_SIZE(fids); i++)
		CHECK(fi_close(fids[i]));
	fi_freeinfo(rank->info);
	buffer_free(rank->out, rank->meeting->on_device);
	buffer_free(rank->pattern, false);
}
