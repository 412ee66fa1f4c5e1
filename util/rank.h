/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One process of a benchmark, with its endpoint and its buffers. A call that fails ends it. */
#ifndef CMD_RANK_H
#define CMD_RANK_H

#include "base/compiler.h"

#include <rdma/fi_rma.h>

/* The built-in provider has room for no more peers. */
#define RANKS_MAX 256

/* What the ranks share. */
struct meeting {
	size_t ranks;
	/* There are more of them than cores. */
	bool crowded;
	bool builtin;
	bool on_device;
	char failure[256];
	_Atomic size_t arrivals;
	char names[RANKS_MAX][256];
	struct fi_rma_iov regions[RANKS_MAX];
};

struct rank {
	/* Its address in every AV, and the tag of what it sends. */
	size_t me;
	struct meeting *meeting;
	size_t meetings;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_mr *mr;
	void *desc;
	/* What the buffers are filled from, and compared with. */
	char *pattern;
	char *scratch;
	char *out;
	char *in;
	size_t len;
	size_t pending;
};

/* Allocates buffers of len bytes, and finds the provider that is meant. */
void rank_prepare(struct rank *rank, size_t len);
void rank_open(struct rank *rank);
void rank_close(struct rank *rank);

/* A barrier, in which it polls. */
void rank_meet(struct rank *rank);

/* These post an operation. An access is to or from the start of the peer's buffers. */
void rank_send(struct rank *rank, size_t to, size_t size);
void rank_receive(struct rank *rank, size_t from, size_t offset, size_t size);
void rank_access(struct rank *rank, size_t target, bool writes, size_t size);

/* Waits for all that it has posted. */
void rank_finish(struct rank *rank);

void rank_copy(const struct rank *rank, void *to, const void *from, size_t len);

/* Empties the start of the buffer for what comes in; and checks that a message is in it. */
void rank_clear(const struct rank *rank, size_t len);
void rank_check_payload(const struct rank *rank, size_t offset, size_t size);

#endif
