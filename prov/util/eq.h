/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An event queue. The provider's calls are made with its lock held. */
#ifndef UTIL_EQ_H
#define UTIL_EQ_H

#include "util/wait.h"

/* The most connection data that an event carries. */
#define UTIL_CM_DATA_MAX 256

struct util_event {
	struct list link;
	uint32_t kind;
	/* A positive code makes it an error, whose bytes are the error's data. */
	int err;
	/* Set in the provider's events, which are read as a struct fi_eq_cm_entry and the bytes. */
	struct fid *fid;
	struct fi_info *info;
	size_t len;
	unsigned char bytes[];
};

struct util_eq {
	struct fid_eq fid;
	struct util_wait wait;
	struct list events;
	struct util_event *last_error;
	struct util_fabric *fabric;
	_Atomic size_t users;
};
UTIL_HAS_WAIT(struct util_eq);

int util_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
		 void *context);

/* Queues a copy of the event, with len of the bytes given. On success it takes over the info. */
int util_eq_post(struct util_eq *eq, const struct util_event *event, const void *bytes);

/* Drops the events of an object that closes. */
void util_eq_forget(struct util_eq *eq, const struct fid *fid);

#endif
