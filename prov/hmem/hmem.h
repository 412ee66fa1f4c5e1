/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Device memory, as the protocols know it. Codes are negative, and logged.
 *
 * A pointer to device memory is marked as it enters: its top byte becomes a bit that no host
 * address has, and its device's place in a table. So it passes through lists, offsets and queues as
 * any pointer does, and only a copy has to look.
 */
#ifndef HMEM_HMEM_H
#define HMEM_HMEM_H

#include "base/bytes.h"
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
	/* The back end's. A context that is reset keeps its address, and gets another id. */
	void *context;
	unsigned long long context_id;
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
	/* Fills in the number for a range. 1: it is host memory. */
	int (*identify)(struct hmem_device *device, const struct iovec *range, uint64_t flags);
	int (*open)(struct hmem_device *device);
	void (*close)(const struct hmem_device *device);
	/* Whether the program has reset the device since it was opened. It can then only be closed.
	 */
	bool (*is_lost)(const struct hmem_device *device);
	/* Makes the program's own copies to this memory end before they return. */
	int (*order_copies)(const struct hmem_device *device, const void *start);
	/* Whether a range is still device memory. A driver takes any other for the host's, and may
	 * crash on it. */
	bool (*has)(const void *start, size_t len);
	/* These are over when they return. */
	int (*copy_to)(const struct hmem_device *device, void *to, const void *from, size_t len);
	int (*copy_from)(const struct hmem_device *device, void *to, const void *from, size_t len);

	/* The rest are NULL where memory cannot be shared. */
	void (*export)(const void *start, size_t len, struct wire_device_handle *handle);
	/* The mapping's device and is_own are set. */
	int (*map)(struct hmem_mapping *mapping, const struct wire_device_handle *handle);
	void (*unmap)(const struct hmem_mapping *mapping);
	int (*start_copy)(const struct hmem_mapping *mapping, void *to, const void *from,
			  size_t len);
	/* -FI_EAGAIN until all that was started is over. */
	int (*poll)(const struct hmem_mapping *mapping);
};

extern const struct hmem_ops hmem_cuda_ops;

#define HMEM_MARK_SHIFT 56
#define HMEM_DEVICES 128

/* The descriptor of a region of device memory points in here. No other is looked at. */
extern struct hmem_device hmem_devices[HMEM_DEVICES];

static ALWAYS_INLINE bool hmem_is_device(const void *pointer)
{
	return (intptr_t)pointer < 0;
}

static ALWAYS_INLINE bool hmem_describes_device(const void *desc)
{
	return (uintptr_t)desc - (uintptr_t)hmem_devices < sizeof(hmem_devices);
}

/* Each changes only a pointer to device memory. */
void *hmem_mark(const void *pointer, const void *desc);
void *hmem_unmark(const void *pointer);

/* For fi_set_ops(). */
int hmem_set_override(struct hmem_domain *domain, const struct fi_hmem_override_ops *ops);
void hmem_domain_destroy(const struct hmem_domain *domain);

/* Tells what a range is, which the program has called memory of this kind in a registration with
 * these flags. The device stays NULL for host memory. */
int hmem_identify(const struct hmem_domain *domain, enum fi_hmem_iface iface, uint64_t number,
		  const struct iovec *range, uint64_t flags, struct hmem_device **device);

/* Whether memory of this kind can have handles at all. */
bool hmem_may_export(const void *pointer);
/* Leaves the handle's id 0 if other processes cannot map this range. */
void hmem_export(const void *start, size_t len, struct wire_device_handle *handle);
/* The device through which a peer's memory can be copied to or from this pointer, or NULL. */
const struct hmem_device *hmem_device_for_mapping(const struct hmem_domain *domain,
						  const void *pointer);

/* Starts a copy to or from a place in a mapping. With host memory it may wait for its end. */
int hmem_start_copy(const struct hmem_mapping *mapping, size_t offset, void *own, size_t len,
		    bool pulls);

static ALWAYS_INLINE bool hmem_is_among(const struct iovec *iov, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (unlikely(hmem_is_device(iov[i].iov_base)))
			return true;
	return false;
}

/* Whether a range of a scatter list lies in its first buffer, and that in host memory. */
static ALWAYS_INLINE bool hmem_is_flat(const struct iovec *iov, size_t count, size_t offset,
				       size_t len)
{
	return likely(len && count && range_fits(offset, len, iov->iov_len) &&
		      !hmem_is_device(iov->iov_base));
}

/* These copy between host memory and a list, up to its end. A gather that fails leaves zeros. */
int hmem_scatter(const struct iovec *iov, size_t count, size_t offset, const void *from,
		 size_t len);
int hmem_gather(void *to, const struct iovec *iov, size_t count, size_t offset, size_t len);

#endif
