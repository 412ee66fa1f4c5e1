/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The poll sets and wait sets of fi_poll(3). A wait set is a wait that has its members' sources,
 * and their lock. */
#ifndef UTIL_SETS_H
#define UTIL_SETS_H

#include "util/wait.h"

int util_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **set);

/* The wait of a CQ, a counter, an EQ or a wait set. NULL for anything else. */
struct util_wait *util_wait_of(struct fid *fid);

int util_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set);

#endif
