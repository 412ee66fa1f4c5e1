/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/array.h"

#include <stdlib.h>
#include <string.h>

void *util_array_cover(void *array, size_t *capacity, size_t index)
{
	const size_t wanted = max_u64(index + 1, 2 * *capacity);
	void **longer;

	if (index < *capacity)
		return array;
	longer = reallocarray(array, wanted, sizeof(void *));
	if (!longer)
		return NULL;
	memset(longer + *capacity, 0, (wanted - *capacity) * sizeof(void *));
	*capacity = wanted;
	return longer;
}

static size_t place_of(const struct util_set *set, const void *member)
{
	size_t at = 0;

	while (at < set->count && set->members[at] != member)
		at++;
	return at;
}

bool util_set_add(struct util_set *set, void *member)
{
	const size_t at = place_of(set, member);
	void **members = util_array_cover(set->members, &set->capacity, at);

	if (!members)
		return false;
	set->members = members;
	members[at] = member;
	set->count += at == set->count;
	return true;
}

bool util_set_remove(struct util_set *set, const void *member)
{
	const size_t at = place_of(set, member);

	if (at == set->count)
		return false;
	set->members[at] = set->members[--set->count];
	return true;
}

void util_set_destroy(const struct util_set *set)
{
	free(set->members);
}
