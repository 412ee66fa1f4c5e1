/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Address vectors. A map is a table too: an fi_addr_t is an index, with a context above it. */
#ifndef SHM_API_AV_H
#define SHM_API_AV_H

#include "shm/api/domain.h"
#include "util/av.h"

struct shm_av {
	struct fid_av fid;
	struct shm_domain *domain;
	_Atomic size_t users;
	unsigned int context_bits;
	uint64_t flags;
	/* Changes whenever an entry does. */
	_Atomic uint64_t epoch;

	/* Nothing else is locked under this. */
	pthread_mutex_t mutex;
	struct util_av table;

	/* A named AV's entries are kept in a book, which other processes change too. */
	struct shm_file shared_av;
	uint64_t generation;
};

int shm_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
		void *context);

static inline bool shm_av_is_named(const struct shm_av *av)
{
	return av->shared_av.seg.mem;
}

static inline size_t shm_av_index(const struct shm_av *av, fi_addr_t addr)
{
	return addr << av->context_bits >> av->context_bits;
}

static inline size_t shm_av_context(const struct shm_av *av, fi_addr_t addr)
{
	return av->context_bits ? addr >> (64 - av->context_bits) : 0;
}

struct shm_address {
	uint64_t id;
	bool was_alive;
	char name[WIRE_NAME_MAX];
};

int shm_av_check_writable(const struct shm_av *av);

/* Makes an entry, and gives its address. With FI_AV_USER_ID, addr holds that id on the way in. */
int shm_av_add(struct shm_av *av, const struct shm_address *address, fi_addr_t *addr,
	       uint64_t flags);

/* After additions: an owner may have messages from these addresses that it could not match. */
void shm_av_announce(struct shm_av *av);

/* The verbs that insert (insert.c). */
int shm_av_insert(struct fid_av *fid, const void *addr, size_t count, fi_addr_t *addrs,
		  uint64_t flags, void *context);
int shm_av_insertsym(struct fid_av *fid, const char *node, size_t node_count, const char *service,
		     size_t service_count, fi_addr_t *addrs, uint64_t flags, void *context);
int shm_av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *addr,
		     uint64_t flags, void *context);

/* Gives -FI_EINVAL, and logs it, if there is no such entry. */
int shm_av_get(struct shm_av *av, fi_addr_t addr, struct shm_address *address);

/* Whether an id has an entry, and what completions report for it. */
bool shm_av_reverse(struct shm_av *av, uint64_t id, fi_addr_t *reported);

#endif
