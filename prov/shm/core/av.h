/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The entries of an address vector, by index and by id. An address may have several. A map is a
 * table too: an fi_addr_t is an index, with a context above it.
 */
#ifndef SHM_CORE_AV_H
#define SHM_CORE_AV_H

#include "shm/core/domain.h"

struct shm_av_entry {
	/* Its hash is the address's id. */
	struct util_node node;
	/* What completions report as the source. */
	fi_addr_t reported;
	/* Whether anybody had this address when it was inserted. */
	bool was_alive;
	/* Their ports while they live, through which they are reached if the files are deleted. */
	struct list ports;
	/* Their incarnation, once their port has been found closed. */
	uint64_t closed;
	char name[];
};

struct shm_av {
	struct fid_av fid;
	struct shm_domain *domain;
	_Atomic size_t users;
	unsigned int context_bits;
	uint64_t flags;
	/* Counts up whenever an entry changes here. */
	_Atomic uint64_t changes;
	/* Points at the same in a named AV's segment, and else at that word. */
	const _Atomic uint64_t *shared_changes;
	/* How many entries there are, for those who do not hold the mutex. */
	_Atomic size_t count;

	/* Only the fabric's segment cache is locked under this. */
	pthread_mutex_t mutex;
	struct shm_av_entry **entries;
	size_t capacity;
	/* No index below this one is free. */
	size_t lowest_free;
	struct util_table by_id;
	struct list ports;

	/* A named AV's entries follow those in a segment, which other processes change too. */
	struct shm_file file;
	struct wire_av *shared;
	uint64_t generation;
};

/* What is learned of the entries after this call holds for as long as it gives the same. */
static ALWAYS_INLINE uint64_t shm_av_epoch(const struct shm_av *av)
{
	return load_relaxed(&av->changes) + load_acquire(av->shared_changes);
}

static inline size_t shm_av_index(const struct shm_av *av, fi_addr_t addr)
{
	return addr << av->context_bits >> av->context_bits;
}

static inline size_t shm_av_context(const struct shm_av *av, fi_addr_t addr)
{
	return av->context_bits ? addr >> (64 - av->context_bits) : 0;
}

int shm_av_open_shared(struct shm_av *av, struct fi_av_attr *attr);
void shm_av_destroy(struct shm_av *av);

/* Takes the mutex and returns an address's entry; or else logs that there is none, and is NULL. */
struct shm_av_entry *shm_av_lock_entry(struct shm_av *av, fi_addr_t addr);

/* Whether an id has an entry, and what completions report for it. */
bool shm_av_reverse(struct shm_av *av, uint64_t id, fi_addr_t *reported);

/* Whether the endpoint that had an id at its insertion has closed. If given, it is that
 * incarnation. */
bool shm_av_saw_close(struct shm_av *av, uint64_t id, uint64_t incarnation);

/* Takes the first free index. Completions report that, unless they are given something else. */
int shm_av_add(struct shm_av *av, const char *name, bool was_alive, const fi_addr_t *reported,
	       fi_addr_t *addr);

/* Lets go of some ports whose owners have gone, and with them of their memory. */
void shm_av_drop_dead_ports(struct shm_av *av, uint64_t deadline);

/* With the mutex held. */
void shm_av_remove(struct shm_av *av, size_t index);

#endif
