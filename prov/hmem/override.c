/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The back end of FI_SET_OPS_HMEM_OVERRIDE: the program's own copy functions. */
#include "hmem/device.h"

static int check(ssize_t copied, size_t len)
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
	return check(device->domain->override.copy_to_hmem_iov(device->iface, device->number,
							       &(struct iovec){ to, len }, 1, 0,
							       from, len),
		     len);
}

static int copy_from(const struct hmem_device *device, void *to, const void *from, size_t len)
{
	return check(device->domain->override.copy_from_hmem_iov(
			     to, len, device->iface, device->number,
			     &(struct iovec){ unconst(from), len }, 1, 0),
		     len);
}

const struct hmem_ops hmem_override_ops = { .copy_to = copy_to, .copy_from = copy_from };
