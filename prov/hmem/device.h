/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A device's memory as one domain reaches it, and what a back end does for that. Codes are
 * negative. */
#ifndef HMEM_DEVICE_H
#define HMEM_DEVICE_H

#include "util/core.h"
#include "wire/record.h"

#include <rdma/fi_domain.h>

struct hmem_domain {
	struct fi_hmem_override_ops override;
	bool may_use_cuda;
};

struct hmem_device {
	/* NULL while this entry is free. */
	const struct hmem_ops *ops;
	const struct hmem_domain *domain;
	enum fi_hmem_iface iface;
	uint64_t number;
	/* What the mark of its pointers replaces. */
	uintptr_t top_bits;
	/* The back end's: the context that the memory belongs to, and those that it works with. */
	void *owner;
	void *context;
	void *stream;
};

/* Another process's allocation, and a stream for the copies with it. */
struct hmem_mapping {
	const struct hmem_device *device;
	void *start;
	void *stream;
	/* It is this process's own, which the driver does not open. */
	bool is_own;
};

/* These take plain pointers. Only the two copies are needed. */
struct hmem_ops {
	/* Fills in the number and the owner for a range. 1: it is host memory. */
	int (*identify)(struct hmem_device *device, void *start, size_t len);
	int (*open)(struct hmem_device *device);
	void (*close)(const struct hmem_device *device);
	/* Whether a range is still device memory. A driver takes any other for the host's, and may
	 * crash on it. */
	bool (*has)(const void *start, size_t len);
	/* These are over when they return. */
	int (*copy_to)(const struct hmem_device *device, void *to, const void *from, size_t len);
	int (*copy_from)(const struct hmem_device *device, void *to, const void *from, size_t len);

	/* The rest are NULL where memory cannot be shared. */
	bool (*export)(const struct hmem_device *device, const void *start, size_t len,
		       struct wire_device_handle *handle);
	bool (*map)(struct hmem_mapping *mapping, const struct wire_device_handle *handle);
	void (*unmap)(const struct hmem_mapping *mapping);
	int (*start_copy)(const struct hmem_mapping *mapping, void *to, const void *from,
			  size_t len);
	/* -FI_EAGAIN until all that was started is over. */
	int (*poll)(const struct hmem_mapping *mapping);
};

extern const struct hmem_ops hmem_cuda_ops;

#endif
