/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Our mappings of other processes' device memory. They are kept, as to make one takes as long as
 * many copies. They are the whole process's, as they are to the driver: one that is out of date
 * keeps every endpoint from mapping what has taken its place.
 */
#ifndef HMEM_MAPPINGS_H
#define HMEM_MAPPINGS_H

#include "hmem/hmem.h"
#include "os/process.h"

/*
 * NULL if there is none to be had for now. It is the caller's alone until it is put back, so that
 * nobody else's copies keep its stream from running empty.
 */
const struct hmem_mapping *hmem_mapping_take(const struct hmem_device *device,
					     const struct os_process *self,
					     const struct os_process *owner,
					     const struct wire_device_handle *handle);
void hmem_mapping_put(const struct hmem_mapping *mapping);

/*
 * Closes those of an owner that are not taken and have expired by this time. Whoever has tried to
 * take one calls it now and then, and with NEVER before the device closes.
 */
void hmem_mappings_prune(const struct os_process *owner, uint64_t time);

#endif
