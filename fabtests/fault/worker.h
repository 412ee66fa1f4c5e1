/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the parts of a worker of the random tester share. All of it ends with the process. */
#ifndef FABTESTS_FAULT_WORKER_H
#define FABTESTS_FAULT_WORKER_H

#include "ledger.h"

/* The bytes of a buffer that is yet to be filled, and of one that has been taken back. */
#define BLANK 0xcc
#define PAINT 0xee

/* Memory that is lent to the provider. */
struct buffer {
	char *bytes;
	size_t size;
	bool unmaps;
	bool taken_back;
};

struct life;

/* The context of an operation. None is used twice, so that a second completion shows. */
struct task {
	void (*on_completion)(struct life *life, struct task *task, int err);
	struct entry *entry;
	struct buffer buffer;
	_Atomic bool completed;
};

struct registration {
	struct fid_mr *mr;
	struct buffer pieces[PIECES_MAX];
};

struct life {
	struct ledger *ledger;
	struct worker *self;
	struct node node;
	fi_addr_t addresses[WORKERS_MAX];
	unsigned int addressed_lives[WORKERS_MAX];
	char *arena;
	struct task requests[ENTRIES_MAX];
	struct task receives[WORKERS_MAX][ENTRIES_MAX];
	size_t next_receives[WORKERS_MAX];
	struct registration registrations[REGIONS_MAX];
	size_t oldest_region;
};

/* worker_buffers.c */
struct buffer buffer_new(size_t size, bool unmaps);
void buffer_take_back(struct buffer *buffer);
void buffers_check_untouched(const struct life *life);

/* worker_endpoint.c */
void endpoint_open(struct life *life);
/* Inserts the address if the AV lacks it. */
fi_addr_t endpoint_address_of(struct life *life, int rank);
void endpoint_remove_address(struct life *life, int rank);
void endpoint_complete(struct life *life, struct task *task, int err);
void endpoint_reap(struct life *life, int timeout_ms);
void endpoint_pass_time(struct life *life, uint64_t duration);

/* worker_messages.c */
struct buffer message_prepare(const struct entry *entry);
ssize_t message_post(struct life *life, struct task *task);
/* Posts the receive for a sender's next message to this worker, if it is time for that. */
bool message_receive_next(struct life *life, int from);
void messages_check_arrived_once(struct life *life);

/* worker_accesses.c */
struct buffer access_prepare(const struct entry *entry);
ssize_t access_post(struct life *life, struct task *task);
enum contents access_fetched(const struct task *task, int err);

/* worker_regions.c: opens and closes those whose time has come. */
void regions_tend(struct life *life);

#endif
