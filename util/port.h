/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reading an endpoint's file from outside, without disturbing it. */
#ifndef CMD_PORT_H
#define CMD_PORT_H

#include "segment/segment.h"
#include "wire/port.h"

/* Reads through a descriptor: in a mapping, a look at a hole would allocate it. */
struct port_file {
	int fd;
	uint64_t id;
	struct wire_port port;
};

/* "endpoint", "regions" or "av" for the provider's files, and else "segment". */
const char *kind_of_entry(const struct seg_entry *entry);

/* False if it is not an endpoint of this layout that we may read. */
bool port_open(struct port_file *file, const struct seg_entry *entry);

/* Reads the head of a lane, and says whether that is open. */
bool port_read_lane(const struct port_file *file, uint32_t index, struct wire_lane *lane);

#endif
