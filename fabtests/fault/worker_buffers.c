/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * How a worker notices that memory is touched after the provider has let go of it. Unmapping shows
 * the process's own loads and stores, as a crash. But a peer's copy would only fail, and a window
 * is mapped there too, so other buffers are painted over and looked at in the end.
 */
#include "worker.h"

#include <sys/mman.h>

struct buffer buffer_new(size_t size, bool unmaps)
{
	char *bytes = unmaps ? test_buffer(size) : malloc(size + 1);

	CHECK(bytes);
	return (struct buffer){ memset(bytes, BLANK, size), size, unmaps };
}

void buffer_take_back(struct buffer *buffer)
{
	/* The addresses stay reserved, or the next buffer would get them and hide the crash. */
	if (buffer->unmaps && buffer->size)
		CHECK(mmap(buffer->bytes, buffer->size, PROT_NONE,
			   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
	else
		memset(buffer->bytes, PAINT, buffer->size);
	buffer->taken_back = true;
}

static bool was_touched(const struct buffer *buffer)
{
	return buffer->taken_back && !buffer->unmaps &&
	       !test_all(buffer->bytes, buffer->size, PAINT);
}

static void check_tasks(const struct life *life, const struct task tasks[ENTRIES_MAX])
{
	for (size_t i = 0; i < ENTRIES_MAX; i++)
		if (was_touched(&tasks[i].buffer))
			ledger_fail(life->ledger, tasks[i].entry,
				    "a buffer was written after its completion");
}

void buffers_check_untouched(const struct life *life)
{
	check_tasks(life, life->requests);
	for (int from = 0; from < life->ledger->worker_count; from++)
		check_tasks(life, life->receives[from]);
	for (size_t i = 0; i < life->self->region_count; i++)
		for (size_t piece = 0; piece < PIECES_MAX; piece++)
			if (was_touched(&life->registrations[i].pieces[piece]))
				ledger_fail(life->ledger, life->self->regions[i].first_access,
					    "this entry's region was written after its last use");
}
