/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The random tester. Each episode has three to five processes, and draws its own mix of traffic,
 * ways to wait and harm: rare faults need some things to be absent as much as others to be present.
 */
#ifndef FABTESTS_FAULT_EPISODE_H
#define FABTESTS_FAULT_EPISODE_H

#include "ledger.h"

/* Each episode has the traits that are always there, and about half of the others. */
void episodes_run(size_t few, enum traffic traffic, unsigned int always, unsigned int sometimes);

#endif
