/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "pair.h"

#include "buffer.h"
#include "os/clock.h"
#include "shm/core/env.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define WINDOW 64
#define POLLS_PER_YIELD 1024
#define TIME_LIMIT_S 120
/* Each trial is a warm-up and then a timed run, of about this many bytes. */
#define BYTES_PER_RUN (64 * MIB)
#define BYTES_PER_MESSAGE_OVERHEAD (4 * KIB)
/* A device takes this many times as long to start a copy, and is this much faster at it. */
#define DEVICE_FACTOR 32
#define CHECK(call) check(side, (call), #call)

struct meeting {
	struct pair_run run;
	_Atomic unsigned int arrived[2];
	char names[2][256];
	struct fi_rma_iov regions[2];
};

struct side {
	int me;
	struct meeting *meeting;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;
	struct fid_mr *mr;
	void *desc;
	/* What the buffers are filled from, and compared with. */
	char *pattern;
	char *scratch;
	char *out;
	char *in;
	size_t pending;
};

static void check_fault(const struct side *side, const char *fault, const char *what)
{
	if (!fault)
		return;
	snprintf(side->meeting->run.failure, sizeof(side->meeting->run.failure), "%.*s: %s",
		 (int)strcspn(what, "("), what, fault);
	exit(EXIT_FAILURE);
}

static void check(const struct side *side, ssize_t result, const char *what)
{
	if (result < 0)
		check_fault(side, fi_strerror((int)-result), what);
}

static void copy(const struct side *side, void *to, const void *from, size_t len)
{
	check_fault(side, buffer_copy(to, from, len, side->meeting->run.on_device), "a copy");
}

static void reap(struct side *side)
{
	struct fi_cq_tagged_entry entries[16];
	const ssize_t count = fi_cq_read(side->cq, entries, ARRAY_SIZE(entries));

	if (count == -FI_EAGAIN)
		return;
	check(side, count, "a transfer");
	side->pending -= (size_t)count;
}

static void finish(struct side *side)
{
	while (side->pending)
		reap(side);
}

/* A target waits here, so it polls as fast as it can. */
static void meet(struct side *side)
{
	const unsigned int turn = ++side->meeting->arrived[side->me];

	for (unsigned int polls = 1; side->meeting->arrived[!side->me] < turn; polls++) {
		if (side->ep)
			reap(side);
		if (!side->ep || polls % POLLS_PER_YIELD == 0)
			sched_yield();
	}
}

static void post(struct side *side, bool send, size_t size)
{
	ssize_t result;

	side->pending++;
	while ((result = send ? fi_tsend(side->ep, side->out, size, side->desc, side->peer, 0,
					 NULL) :
				fi_trecv(side->ep, side->in, size, side->desc, side->peer, 0, 0,
					 NULL)) == -FI_EAGAIN)
		reap(side);
	check(side, result, "posting");
}

/* A round trip; with windows, many messages one way and an empty one back. */
static void exchange(struct side *side, enum pattern pattern, size_t size)
{
	const size_t depth = pattern == WINDOWS ? WINDOW : 1;
	const size_t back = pattern == WINDOWS ? 0 : size;

	if (!side->me)
		post(side, false, back);
	for (size_t i = 0; i < depth; i++)
		post(side, !side->me, size);
	if (side->me) {
		finish(side);
		post(side, true, back);
	}
	finish(side);
}

/* One access, until it is delivered. */
static void access_peer(struct side *side, bool writes, size_t size)
{
	struct fi_rma_iov far = side->meeting->regions[!side->me];
	const struct fi_msg_rma msg = { &(struct iovec){ writes ? side->out : side->in, size },
					&side->desc,
					1,
					side->peer,
					&far,
					1 };
	ssize_t result;

	far.addr += writes ? (size_t)(side->in - side->out) : 0;
	far.len = size;
	side->pending++;
	while ((result = (writes ? fi_writemsg : fi_readmsg)(
			side->ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE)) == -FI_EAGAIN)
		reap(side);
	check(side, result, "posting");
	finish(side);
}

static void step(struct side *side, const struct trial *trial)
{
	if (trial->pattern <= WINDOWS)
		exchange(side, trial->pattern, trial->size);
	else if (!side->me && trial->pattern == COPY)
		copy(side, side->in, side->out, trial->size);
	else if (!side->me)
		access_peer(side, trial->pattern == PUT, trial->size);
}

static double time_trial(struct side *side, const struct trial *trial)
{
	const size_t factor = side->meeting->run.on_device ? DEVICE_FACTOR : 1;
	const size_t messages =
		trial->pattern == WINDOWS ? WINDOW : 1 + (trial->pattern == PING_PONG);
	const size_t rounds = BYTES_PER_RUN /
				      (trial->size / factor + BYTES_PER_MESSAGE_OVERHEAD * factor) /
				      messages +
			      2;
	uint64_t start = 0;

	copy(side, side->in, memset(side->scratch, 0, trial->size), trial->size);
	meet(side);
	for (size_t i = 0; i < 2 * rounds; i++) {
		if (i == rounds)
			start = os_now();
		step(side, trial);
	}
	const double ns = (double)(os_now() - start) / (double)(rounds * messages);

	meet(side);
	copy(side, side->scratch, side->in, trial->size);
	if (side->me == (trial->pattern <= PUT) &&
	    memcmp(side->scratch, side->pattern, trial->size) != 0)
		check(side, -FI_EIO, "comparing the payload");
	return ns;
}

static struct fi_info *find_provider(const struct side *side)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *info;

	check_fault(side, hints ? NULL : "out of memory", "fi_allocinfo");
	hints->caps = FI_TAGGED | FI_RMA | (side->meeting->run.on_device ? FI_HMEM : 0);
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_HMEM;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("shm");
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	if ((FI_MAJOR(info->fabric_attr->prov_version) < SHM_VERSION_BASE) !=
	    side->meeting->run.builtin)
		check(side, -FI_ENODATA, "getting the intended shm provider");
	return info;
}

static void open_endpoint(struct side *side, struct fi_info *info)
{
	size_t len = sizeof(side->meeting->names[0]);

	CHECK(fi_fabric(info->fabric_attr, &side->fabric, NULL));
	CHECK(fi_domain(side->fabric, info, &side->domain, NULL));
	CHECK(fi_av_open(side->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &side->av,
			 NULL));
	CHECK(fi_cq_open(side->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED },
			 &side->cq, NULL));
	CHECK(fi_endpoint(side->domain, info, &side->ep, NULL));
	CHECK(fi_ep_bind(side->ep, &side->av->fid, 0));
	CHECK(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(side->ep));
	const size_t size = 2 * (size_t)(side->in - side->out);
	const bool on_device = side->meeting->run.on_device;
	const struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ side->out, size },
					 .iov_count = 1,
					 .access = FI_SEND | FI_RECV | FI_READ | FI_WRITE |
						   FI_REMOTE_READ | FI_REMOTE_WRITE,
					 .iface = on_device ? FI_HMEM_CUDA : FI_HMEM_SYSTEM };

	CHECK(fi_mr_regattr(side->domain, &attr, 0, &side->mr));
	side->desc = on_device ? fi_mr_desc(side->mr) : NULL;
	side->meeting->regions[side->me] = (struct fi_rma_iov){
		info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)side->out : 0, size,
		fi_mr_key(side->mr)
	};
	CHECK(fi_getname(&side->ep->fid, side->meeting->names[side->me], &len));
	meet(side);
	check(side,
	      fi_av_insert(side->av, side->meeting->names[!side->me], 1, &side->peer, 0, NULL) ==
			      1 ?
		      0 :
		      -FI_EINVAL,
	      "fi_av_insert");
	meet(side);
}

/* To the first and the second core that we may use, if there are two. */
static void pin(int me)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) || CPU_COUNT(&allowed) < 2)
		return;
	for (size_t cpu = 0, nth = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && nth++ != (size_t)me)
			CPU_CLR(cpu, &allowed);
	sched_setaffinity(0, sizeof(allowed), &allowed);
}

static void allocate(struct side *side, size_t largest)
{
	check_fault(side, buffer_allocate(&side->pattern, 2 * largest, false),
		    "allocating buffers");
	check_fault(side, buffer_allocate(&side->out, 2 * largest, side->meeting->run.on_device),
		    "allocating buffers");
	side->scratch = side->pattern + largest;
	side->in = side->out + largest;
	for (size_t i = 0; i < largest; i++)
		side->pattern[i] = (char)(i % 251 + 1);
	copy(side, side->out, side->pattern, largest);
}

static void play(struct side *side)
{
	struct pair_run *run = &side->meeting->run;
	size_t largest = 8;

	prctl(PR_SET_PDEATHSIG, SIGTERM);
	alarm(TIME_LIMIT_S);
	pin(side->me);
	if (run->on_device)
		setenv("FI_SHM_CUDA", "yes", 1);
	if (run->builtin)
		setenv("FI_SHM_USE_BUILTIN", "1", 1);
	for (size_t i = 0; i < run->count; i++)
		largest = round_up(max_u64(largest, run->trials[i].size), 4 * KIB);
	allocate(side, largest);

	struct fi_info *info = find_provider(side);

	meet(side);
	const uint64_t start = os_now();

	open_endpoint(side, info);
	exchange(side, PING_PONG, 8);
	if (!side->me)
		run->setup_ns = (double)(os_now() - start);
	for (size_t i = 0; i < run->count; i++) {
		const double ns = time_trial(side, &run->trials[i]);

		if (!side->me)
			run->trials[i].ns = ns;
	}
	meet(side);
	struct fid *const fids[] = { &side->ep->fid, &side->mr->fid,	 &side->cq->fid,
				     &side->av->fid, &side->domain->fid, &side->fabric->fid };

	for (size_t i = 0; i < ARRAY_SIZE(fids); i++)
		CHECK(fi_close(fids[i]));
	fi_freeinfo(info);
	buffer_free(side->out, run->on_device);
	buffer_free(side->pattern, false);
	exit(EXIT_SUCCESS);
}

/* One that fails would leave the other waiting. Some libraries' handlers for SIGTERM deadlock. */
static bool both_succeed(const pid_t *children)
{
	bool fine = children[0] > 0 && children[1] > 0;
	pid_t ended = 0;
	int status;

	do {
		fine &= !ended || !status;
		for (int i = 0; i < 2 && !fine; i++)
			if (children[i] > 0 && !waitpid(children[i], NULL, WNOHANG))
				kill(children[i], SIGKILL);
	} while ((ended = wait(&status)) > 0);
	return fine;
}

bool pair_measure(struct pair_run *run)
{
	struct meeting *meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t children[2];
	char launcher[16];
	bool fine;

	strcpy(run->failure, "a process could not start, crashed or timed out");
	if (meeting == MAP_FAILED)
		return false;
	meeting->run = *run;
	snprintf(launcher, sizeof(launcher), "%d", getpid());
	setenv("FI_SHM_PTRACER", launcher, 0);
	fflush(NULL);
	for (int me = 0; me < 2; me++) {
		children[me] = fork();
		if (!children[me])
			play(&(struct side){ .me = me, .meeting = meeting });
	}
	fine = both_succeed(children);
	*run = meeting->run;
	munmap(meeting, sizeof(*meeting));
	return fine;
}
