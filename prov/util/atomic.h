/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The arithmetic of fi_atomic(3). Peers send the datatype and operation, so any value is safe. */
#ifndef UTIL_ATOMIC_H
#define UTIL_ATOMIC_H

#include "base/compiler.h"

/* The size of a datatype, or 0 if the operation does not apply to it. */
size_t util_atomic_size(unsigned int datatype, unsigned int op);

bool util_atomic_compares(unsigned int op);

/* Whether this is one that programs of an API version can name. */
bool util_atomic_known(unsigned int datatype, unsigned int op, uint32_t api_version);

/* Whether the processor can do it, so that it is atomic against other processes too. */
static inline bool util_atomic_is_lock_free(size_t size, uintptr_t address)
{
	return size <= sizeof(uint64_t) && !(address & (size - 1));
}

/* Arrays of elements, at any alignment. Those that the operation has no use for may be NULL. */
struct util_atomic {
	unsigned int datatype;
	unsigned int op;
	const char *operands;
	const char *comparands;
	char *results;
};

/* Applies a valid operation to len bytes of whole elements, and moves the arrays on past them. */
void util_atomic_apply(struct util_atomic *atomic, void *target, size_t len);

#endif
