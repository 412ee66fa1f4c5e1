/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What another process needs to map an allocation of device memory. */
#ifndef WIRE_DEVICE_H
#define WIRE_DEVICE_H

#include <stdint.h>

struct wire_device_handle {
	/* No other allocation of that process ever has it. 0: there is no handle. */
	uint64_t id;
	/* The allocation, at its owner's addresses. */
	uint64_t base;
	uint64_t len;
	/* The driver's own. */
	unsigned char bytes[64];
};

#endif
