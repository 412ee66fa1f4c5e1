/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "pair.h"

#include "os/clock.h"
#include "shm/core/select.h"

#include <rdma/fi_cm.h>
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
#define TIME_LIMIT_S 120
/* Each trial is a warm-up and then a timed run, of about this many bytes. */
#define BYTES_PER_RUN (64 * MIB)
#define BYTES_PER_MESSAGE_OVERHEAD (4 * KIB)
#define CHECK(call) check(side, (call), #call)

struct meeting {
	struct pair_run run;
	_Atomic unsigned int arrived[2];
	char names[2][256];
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
	char *out;
	char *in;
	size_t pending;
};

static void check(const struct side *side, ssize_t result, const char *what)
{
	if (result >= 0)
		return;
	snprintf(side->meeting->run.failure, sizeof(side->meeting->run.failure), "%.*s: %s",
		 (int)strcspn(what, "("), what, fi_strerror((int)-result));
	exit(EXIT_FAILURE);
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

static void meet(struct side *side)
{
	const unsigned int turn = ++side->meeting->arrived[side->me];

	while (side->meeting->arrived[!side->me] < turn) {
		if (side->ep)
			reap(side);
		sched_yield();
	}
}

static void post(struct side *side, bool send, size_t size)
{
	ssize_t result;

	side->pending++;
	while ((result = send ? fi_tsend(side->ep, side->out, size, NULL, side->peer, 0, NULL) :
				fi_trecv(side->ep, side->in, size, NULL, side->peer, 0, 0, NULL)) ==
	       -FI_EAGAIN)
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

static double time_trial(struct side *side, const struct trial *trial)
{
	const size_t messages = trial->pattern == WINDOWS ? WINDOW : 2;
	const size_t rounds =
		BYTES_PER_RUN / (trial->size + BYTES_PER_MESSAGE_OVERHEAD) / messages + 2;
	uint64_t start = 0;

	memset(side->in, 0, trial->size);
	for (size_t i = 0; i < 2 * rounds; i++) {
		if (i == rounds)
			start = os_now();
		exchange(side, trial->pattern, trial->size);
	}
	const double ns = (double)(os_now() - start) / (double)(rounds * messages);

	if (side->me && memcmp(side->in, side->out, trial->size) != 0)
		check(side, -FI_EIO, "comparing the payload");
	return ns;
}

static struct fi_info *find_provider(const struct side *side)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *info;

	check(side, hints ? 0 : -FI_ENOMEM, "fi_allocinfo");
	hints->caps = FI_TAGGED;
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

static void play(struct side *side)
{
	struct pair_run *run = &side->meeting->run;
	size_t largest = 8;

	prctl(PR_SET_PDEATHSIG, SIGTERM);
	alarm(TIME_LIMIT_S);
	pin(side->me);
	if (run->builtin)
		setenv("FI_SHM_USE_BUILTIN", "1", 1);
	for (size_t i = 0; i < run->count; i++)
		largest = round_up(max_u64(largest, run->trials[i].size), 4 * KIB);
	side->out = aligned_alloc(4 * KIB, 2 * largest);
	check(side, side->out ? 0 : -FI_ENOMEM, "allocating buffers");
	side->in = side->out + largest;
	for (size_t i = 0; i < largest; i++)
		side->out[i] = (char)(i % 251 + 1);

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
	struct fid *const fids[] = { &side->ep->fid, &side->cq->fid, &side->av->fid,
				     &side->domain->fid, &side->fabric->fid };

	for (size_t i = 0; i < ARRAY_SIZE(fids); i++)
		CHECK(fi_close(fids[i]));
	fi_freeinfo(info);
	free(side->out);
	exit(EXIT_SUCCESS);
}

/* One that fails would leave the other waiting. */
static bool both_succeed(const pid_t *children)
{
	bool fine = children[0] > 0 && children[1] > 0;
	pid_t ended = 0;
	int status;

	do {
		fine &= !ended || !status;
		for (int i = 0; i < 2 && !fine; i++)
			if (children[i] > 0 && !waitpid(children[i], NULL, WNOHANG))
				kill(children[i], SIGTERM);
	} while ((ended = wait(&status)) > 0);
	return fine;
}

bool pair_measure(struct pair_run *run)
{
	struct meeting *meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t children[2];
	bool fine;

	strcpy(run->failure, "a process could not start, crashed or timed out");
	if (meeting == MAP_FAILED)
		return false;
	meeting->run = *run;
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
