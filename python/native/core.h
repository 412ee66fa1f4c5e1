/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The provider is built into the module, and this stands in for libfabric's core below it. So no
 * libfabric is loaded, and one that other libraries use neither sees the provider nor is changed.
 */
#ifndef NATIVE_CORE_H
#define NATIVE_CORE_H

#include "module.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>

struct core_domain {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
};

/* This process's, which is opened at the first call. NULL: an exception is set. */
const struct core_domain *core_domain(void);

/* Differs in a forked child, which cannot use what its parent has opened. */
extern unsigned int core_generation;

void core_free_info(struct fi_info *info);

/* Raises an OSError for a negative code, with what the provider has last said in this thread. */
PyObject *core_raise(ssize_t err);

/* False, with an exception, if an object of that generation is closed or is the parent's. */
static inline bool core_may_use(unsigned int generation, bool is_closed)
{
	if (!is_closed && generation == core_generation)
		return true;
	if (is_closed)
		PyErr_SetString(PyExc_OSError, "handle is closed");
	else
		raise_os_error(
			EBADF,
			"the parent of this process has used this connection or listener, so it "
			"cannot cross a fork: pass an unused end of a Pipe, or connect anew");
	return false;
}

/* The descriptor of a queue. */
PyObject *core_fileno(struct fid *queue);

/* Whether it is safe to sleep on that. */
bool core_arm(struct fid *queue);

#endif
