/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hmem/hmem.h"

#include <pthread.h>
#include <string.h>

#define ADDRESS_MASK ((UINT64_C(1) << HMEM_MARK_SHIFT) - 1)

static int check_override(ssize_t copied, size_t len)
{
	if (copied >= 0 && (size_t)copied == len)
		return 0;
	return util_err(FI_EIO, FI_LOG_EP_DATA,
			"the program's copy of %zu bytes of device memory returned %zd: check its "
			"hmem_override_ops",
			len, copied);
}

static int copy_to(const struct hmem_device *device, void *to, const void *from, size_t len)
{
	return check_override(
		device->domain->override.copy_to_hmem_iov(
			device->iface, device->number, &(struct iovec){ to, len }, 1, 0, from, len),
		len);
}

static int copy_from(const struct hmem_device *device, void *to, const void *from, size_t len)
{
	return check_override(device->domain->override.copy_from_hmem_iov(
				      to, len, device->iface, device->number,
				      &(struct iovec){ unconst(from), len }, 1, 0),
			      len);
}

/* The back end of FI_SET_OPS_HMEM_OVERRIDE: the program's own copy functions. */
static const struct hmem_ops override_ops = { .copy_to = copy_to, .copy_from = copy_from };

struct hmem_device hmem_devices[HMEM_DEVICES];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static const struct hmem_device *device_of(const void *pointer)
{
	return &hmem_devices[((uintptr_t)pointer >> HMEM_MARK_SHIFT) % HMEM_DEVICES];
}

void *hmem_mark(const void *pointer, const void *desc)
{
	if (!pointer || !hmem_describes_device(desc))
		return unconst(pointer);
	const uintptr_t index = ((uintptr_t)desc - (uintptr_t)hmem_devices) / sizeof(*hmem_devices);

	return (void *)((HMEM_DEVICES | index) << HMEM_MARK_SHIFT |
			((uintptr_t)pointer & ADDRESS_MASK));
}

void *hmem_unmark(const void *pointer)
{
	return hmem_is_device(pointer) ? (void *)(device_of(pointer)->top_bits |
						  ((uintptr_t)pointer & ADDRESS_MASK)) :
					 unconst(pointer);
}

int hmem_set_override(struct hmem_domain *domain, const struct fi_hmem_override_ops *ops)
{
	if (!ops || ops->size < sizeof(*ops) || !ops->copy_from_hmem_iov || !ops->copy_to_hmem_iov)
		return util_err(FI_EINVAL, FI_LOG_DOMAIN,
				"hmem_override_ops needs its size and both functions");
	domain->override = *ops;
	return 0;
}

void hmem_domain_destroy(const struct hmem_domain *domain)
{
	pthread_mutex_lock(&mutex);
	for (struct hmem_device *device = hmem_devices; device < hmem_devices + HMEM_DEVICES;
	     device++) {
		if (device->domain != domain)
			continue;
		if (device->ops->close)
			device->ops->close(device);
		*device = (struct hmem_device){ 0 };
	}
	pthread_mutex_unlock(&mutex);
}

static bool is_lost(const struct hmem_device *device)
{
	return device->ops->is_lost && device->ops->is_lost(device);
}

static bool is_same(const struct hmem_device *a, const struct hmem_device *b)
{
	return a->domain == b->domain && a->ops == b->ops && a->iface == b->iface &&
	       a->number == b->number && a->top_bits == b->top_bits;
}

static int find_or_open(struct hmem_device *wanted, struct hmem_device **found)
{
	struct hmem_device *spare = NULL;
	int err;

	for (struct hmem_device *device = hmem_devices; device < hmem_devices + HMEM_DEVICES;
	     device++) {
		if (is_same(device, wanted) && !is_lost(device)) {
			*found = device;
			return 0;
		}
		if (!spare && !device->ops)
			spare = device;
	}
	if (!spare)
		return util_err(
			FI_ENOSPC, FI_LOG_MR,
			"a process reaches at most %d pairs of a domain and a device, which "
			"counts anew after a reset: close some domains",
			HMEM_DEVICES);
	err = wanted->ops->open ? wanted->ops->open(wanted) : 0;
	if (!err) {
		*spare = *wanted;
		*found = spare;
	}
	return err;
}

static int refuse(enum fi_hmem_iface iface)
{
	static const char *const names[] = {
		"SYSTEM", "CUDA", "ROCR", "ZE", "NEURON", "SYNAPSEAI"
	};

	return util_err(FI_ENOSYS, FI_LOG_MR,
			"cannot reach FI_HMEM_%s memory (kind %u): set %shmem_override_ops or "
			"FI_SHM_USE_BUILTIN=1",
			(size_t)iface < ARRAY_SIZE(names) ? names[iface] : "?", (unsigned int)iface,
			iface == FI_HMEM_CUDA ? "FI_SHM_CUDA=yes, " : "");
}

int hmem_identify(const struct hmem_domain *domain, enum fi_hmem_iface iface, uint64_t number,
		  const struct iovec *range, uint64_t flags, struct hmem_device **device)
{
	struct hmem_device wanted = { domain->override.size ? &override_ops : &hmem_cuda_ops,
				      domain, iface, number,
				      (uintptr_t)range->iov_base & ~ADDRESS_MASK };
	int err;

	*device = NULL;
	if (iface == FI_HMEM_SYSTEM)
		return 0;
	if (!domain->override.size && (iface != FI_HMEM_CUDA || !domain->may_use_cuda))
		return refuse(iface);
	err = wanted.ops->identify ? wanted.ops->identify(&wanted, range, flags) : 0;
	if (err)
		return err < 0 ? err : 0;
	pthread_mutex_lock(&mutex);
	err = find_or_open(&wanted, device);
	pthread_mutex_unlock(&mutex);
	/* It may wait for a kernel, which may wait for another thread's progress. */
	return err || !wanted.ops->order_copies ?
		       err :
		       wanted.ops->order_copies(*device, range->iov_base);
}

static int check_range(const void *pointer, size_t len)
{
	const struct hmem_ops *ops = device_of(pointer)->ops;

	if (ops && (!ops->has || ops->has(hmem_unmark(pointer), len)))
		return 0;
	return util_err(FI_EIO, FI_LOG_EP_DATA,
			"a buffer is not within registered device memory: check its length, and "
			"that it has not been freed");
}

/* At most one side is device memory. */
static int copy_one(void *to, const void *from, size_t len)
{
	const void *marked = hmem_is_device(to) ? to : from;
	const struct hmem_device *device = device_of(marked);

	if (!len || !hmem_is_device(marked)) {
		copy_bytes(to, from, len);
		return 0;
	}
	if (check_range(marked, len))
		return -FI_EIO;
	return (marked == to ? device->ops->copy_to : device->ops->copy_from)(
		device, hmem_unmark(to), hmem_unmark(from), len);
}

bool hmem_may_export(const void *pointer)
{
	return hmem_is_device(pointer) && device_of(pointer)->ops &&
	       device_of(pointer)->ops->export;
}

void hmem_export(const void *start, size_t len, struct wire_device_handle *handle)
{
	handle->id = 0;
	if (hmem_may_export(start))
		device_of(start)->ops->export(hmem_unmark(start), len, handle);
}

const struct hmem_device *hmem_device_for_mapping(const struct hmem_domain *domain,
						  const void *pointer)
{
	const struct hmem_device *found = NULL;

	if (hmem_is_device(pointer))
		return device_of(pointer)->ops && device_of(pointer)->ops->map ?
			       device_of(pointer) :
			       NULL;
	pthread_mutex_lock(&mutex);
	for (size_t i = 0; i < HMEM_DEVICES && !found; i++)
		if (hmem_devices[i].domain == domain && hmem_devices[i].ops->map &&
		    !is_lost(&hmem_devices[i]))
			found = &hmem_devices[i];
	pthread_mutex_unlock(&mutex);
	return found;
}

int hmem_start_copy(const struct hmem_mapping *mapping, size_t offset, void *own, size_t len,
		    bool pulls)
{
	const struct hmem_ops *ops = mapping->device->ops;
	char *far = (char *)mapping->start + offset;

	if ((hmem_is_device(own) && (device_of(own)->ops != ops || check_range(own, len))) ||
	    (mapping->is_own && !ops->has(far, len)))
		return -FI_EIO;
	own = hmem_unmark(own);
	return ops->start_copy(mapping, pulls ? own : far, pulls ? far : own, len);
}

static ALWAYS_INLINE int copy_list(const struct iovec *iov, size_t count, size_t offset, void *host,
				   size_t len, bool scatters)
{
	char *at = host;
	int err = 0;

	for (size_t i = 0, left = len; i < count && left && !err; i++) {
		const struct iovec part = iov_clip(&iov[i], &offset, &left);

		err = scatters ? copy_one(part.iov_base, at, part.iov_len) :
				 copy_one(at, part.iov_base, part.iov_len);
		at += part.iov_len;
	}
	return err;
}

int hmem_scatter(const struct iovec *iov, size_t count, size_t offset, const void *from, size_t len)
{
	return copy_list(iov, count, offset, unconst(from), len, true);
}

int hmem_gather(void *to, const struct iovec *iov, size_t count, size_t offset, size_t len)
{
	const int err = copy_list(iov, count, offset, to, len, false);

	if (err)
		memset(to, 0, len);
	return err;
}
