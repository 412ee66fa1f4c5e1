/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/pages.h"

#include "os/memory.h"

#include <errno.h>
#include <stdlib.h>

/* Enough for 4 GiB. In a longer range, pages may be reserved more than once. */
#define MOST_GROUPS 32768

struct os_pages *os_pages_new(size_t len)
{
	const size_t wanted = (len >> OS_PAGE_SHIFT) / OS_PAGES_PER_GROUP + 2;
	struct os_pages *pages;
	size_t count = 1;

	while (count < min_u64(wanted, MOST_GROUPS))
		count *= 2;
	pages = calloc(1, sizeof(*pages) + count * sizeof(*pages->groups));
	if (pages)
		pages->mask = count - 1;
	return pages;
}

void os_pages_forget(struct os_pages *pages)
{
	for (size_t i = 0; i <= pages->mask; i++)
		store_relaxed(&pages->groups[i], 0);
}

static void remember(struct os_pages *pages, uintptr_t page)
{
	const uintptr_t group = page / OS_PAGES_PER_GROUP;
	_Atomic uint64_t *slot = &pages->groups[group & pages->mask];
	const uint64_t entry = load_relaxed(slot);

	store_relaxed(slot, (entry >> 32 == (uint32_t)group ? entry : (uint64_t)group << 32) |
				    UINT64_C(1) << page % OS_PAGES_PER_GROUP);
}

int os_pages_reserve_slow(struct os_pages *pages, void *start, size_t len, bool writes)
{
	const uintptr_t last = ((uintptr_t)start + len - 1) >> OS_PAGE_SHIFT;
	uintptr_t page = (uintptr_t)start >> OS_PAGE_SHIFT;
	int err;

	while (page <= last && os_pages_have(pages, page))
		page++;
	if (!len || page > last)
		return 0;
	err = writes ? os_reserve(start, len) : os_reserve_for_reading(start, len);
	/* EINVAL is for mappings that the kernel does not fill, such as a device's. */
	if (err && err != -EINVAL)
		return err == -ENOSPC ? err : -EFAULT;
	for (; page <= last; page++)
		remember(pages, page);
	return 0;
}
