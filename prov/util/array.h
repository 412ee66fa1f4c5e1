/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Arrays of pointers that grow. */
#ifndef UTIL_ARRAY_H
#define UTIL_ARRAY_H

#include "base/compiler.h"

/* Makes an array long enough for an index, with NULL in what is new. NULL: out of memory. */
void *util_array_cover(void *array, size_t *capacity, size_t index);

/* A few pointers, in no order. Zeros make an empty set. */
struct util_set {
	void **members;
	size_t count;
	size_t capacity;
};

/* Adding a member again changes nothing. False: out of memory. */
bool util_set_add(struct util_set *set, void *member);

/* False if it was no member. */
bool util_set_remove(struct util_set *set, const void *member);
void util_set_destroy(const struct util_set *set);

#endif
