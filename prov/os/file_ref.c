/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/file_ref.h"

#include "base/compiler.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

/* The address space that reaching a part takes for a moment. */
#define LONGEST_STEP (16 * MIB)

int os_file_ref_init(struct os_file_ref *ref, void *page, size_t offset)
{
	*ref = (struct os_file_ref){ PTHREAD_MUTEX_INITIALIZER, page, offset };
	return mprotect(page, (size_t)getpagesize(), PROT_NONE) ? -errno : 0;
}

void os_file_ref_destroy(struct os_file_ref *ref)
{
	if (ref->page)
		os_unmap_part(ref->page, 1);
	ref->page = NULL;
}

/* Each step grows a page, and gives back all that it has passed over. */
static char *reach(struct os_file_ref *ref, size_t distance, size_t len)
{
	const size_t page = (size_t)getpagesize();
	char *at = ref->page;

	/* After mlockall(), all that a step passes over would count as locked. */
	munlock(at, page);
	for (size_t kept = page; distance; kept = 0) {
		const size_t step = min_u64(distance, LONGEST_STEP);
		char *grown =
			mremap(at, page, step + (step == distance ? len : page), MREMAP_MAYMOVE);

		if (grown == MAP_FAILED) {
			if (!kept)
				munmap(at, page);
			return NULL;
		}
		if (kept)
			ref->page = grown;
		if (step > kept)
			munmap(grown + kept, step - kept);
		at = grown + step;
		distance -= step;
	}
	return at;
}

void *os_map_part(struct os_file_ref *ref, size_t offset, size_t len)
{
	const size_t lead = offset % (size_t)getpagesize();
	char *start;

	ASSERT(offset - lead > ref->offset);
	pthread_mutex_lock(&ref->mutex);
	start = reach(ref, offset - lead - ref->offset, lead + len);
	pthread_mutex_unlock(&ref->mutex);
	if (start && mprotect(start, lead + len, PROT_READ | PROT_WRITE)) {
		munmap(start, lead + len);
		return NULL;
	}
	return start ? start + lead : NULL;
}

void os_unmap_part(void *start, size_t len)
{
	const size_t lead = (uintptr_t)start % (size_t)getpagesize();

	munmap((char *)start - lead, lead + len);
}
