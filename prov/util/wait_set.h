/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The wait sets of fi_poll(3). A set is a wait that has its members' sources, and their lock. */
#ifndef UTIL_WAIT_SET_H
#define UTIL_WAIT_SET_H

#include "util/wait.h"

int util_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set);

#endif
