/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/book.h"

#include "base/hash.h"
#include "base/text.h"
#include "shm/name.h"
#include "shm/wire/book.h"

#include <errno.h>
#include <stdio.h>

static int init_book(void *mem, size_t size, void *arg)
{
	wire_header_init(&((struct wire_book *)mem)->header, WIRE_BOOK_MAGIC, size);
	return 0;
}

int shm_book_open(struct shm_av *av, struct fi_av_attr *attr)
{
	const struct seg_request request = {
		.size = sizeof(struct wire_book),
		.reserve = offsetof(struct wire_book, addresses),
		.intent = attr->flags & FI_READ ? SEG_OPEN_ONLY : SEG_CREATE_OR_WAIT,
		.life = SEG_WHILE_USED,
		.init = init_book,
	};
	struct seg_fault fault;
	struct wire_book *book;
	int err;

	if (!*attr->name || attr->count > WIRE_BOOK_ENTRIES)
		return util_refuse(FI_EINVAL, FI_LOG_AV,
				   "a named AV needs a name, and has at most %d entries",
				   WIRE_BOOK_ENTRIES);
	err = shm_file_open(&av->book, WIRE_BOOK_MAGIC, hash_text(os_outer_uid(), attr->name),
			    request, &fault);
	if (err == -ENOENT && (attr->flags & FI_READ))
		return util_refuse(FI_ENOENT, FI_LOG_AV,
				   "no AV is called \"%s\": open it without FI_READ first",
				   text_printable(attr->name).chars);
	if (err)
		return shm_file_failed(err, &fault);
	book = av->book.seg.mem;
	if (!wire_header_fits(&book->header, WIRE_BOOK_MAGIC, sizeof(*book))) {
		shm_file_close(&av->book);
		return util_refuse(
			EPROTO, FI_LOG_AV,
			"the AV \"%s\" has another layout: run one release in every process",
			text_printable(attr->name).chars);
	}
	attr->map_addr = book->addresses;
	return 0;
}

static struct wire_book *book_of(const struct shm_av *av)
{
	return av->book.seg.mem;
}

/* Brings one entry of the table up to date. False if there is no memory for it. */
static bool read_entry(struct shm_av *av, size_t index)
{
	const struct wire_book_entry *shared = &book_of(av)->entries[index];
	const uint64_t step = load_acquire(&shared->step);
	struct util_av_entry *own = util_av_at(&av->table, index);
	char name[WIRE_NAME_MAX] = "";

	if (step % WIRE_BOOK_PHASES == WIRE_BOOK_IN_USE)
		memcpy(name, shared->name, sizeof(name) - 1);
	/* If it was removed meanwhile, the name may be torn. A new edition will follow. */
	atomic_thread_fence(memory_order_acquire);
	if (load_relaxed(&shared->step) != step)
		*name = '\0';
	if (own && !strcmp(own->name, name))
		return true;
	if (own)
		util_av_remove(&av->table, own);
	return !*name || util_av_add(&av->table, index, shm_name_id(name), name);
}

void shm_book_read(struct shm_av *av)
{
	const uint64_t edition = load_acquire(&book_of(av)->edition);
	bool whole = true;

	if (edition == av->edition)
		return;
	for (size_t i = 0, count = min_u64(book_of(av)->count, WIRE_BOOK_ENTRIES); i < count; i++)
		whole &= read_entry(av, i);
	if (whole)
		av->edition = edition;
	av->epoch++;
}

/* If the change was the only one, the rest of the book need not be read again. */
static void publish_change(struct shm_av *av, size_t index)
{
	const bool only = atomic_fetch_add(&book_of(av)->edition, 1) == av->edition;

	if (read_entry(av, index) && only)
		av->edition++;
}

static int claim_entry(struct wire_book *book, size_t *index)
{
	for (; *index < WIRE_BOOK_ENTRIES; ++*index) {
		struct wire_book_entry *entry = &book->entries[*index];
		uint64_t count = *index;

		if (os_reserve(entry, sizeof(*entry)) ||
		    os_reserve(&book->addresses[*index], sizeof(*book->addresses)))
			return util_refuse(FI_ENOSPC, FI_LOG_AV,
					   "no room for the AV: enlarge FI_SHM_DIR");
		atomic_compare_exchange_strong(&book->count, &count, count + 1);
		if (wire_book_advance(entry, WIRE_BOOK_FREE))
			return 0;
	}
	return util_refuse(FI_ENOSPC, FI_LOG_AV, "a named AV has at most %d entries",
			   WIRE_BOOK_ENTRIES);
}

int shm_book_add(struct shm_av *av, const char *name, size_t *index)
{
	struct wire_book *book = book_of(av);
	const int err = claim_entry(book, index);

	if (err)
		return err;
	snprintf(book->entries[*index].name, WIRE_NAME_MAX, "%s", name);
	book->addresses[*index] = *index;
	wire_book_advance(&book->entries[*index], WIRE_BOOK_FILLING);
	publish_change(av, *index);
	if (util_av_at(&av->table, *index))
		return 0;
	shm_book_remove(av, *index);
	return util_no_memory(FI_LOG_AV);
}

void shm_book_remove(struct shm_av *av, size_t index)
{
	book_of(av)->addresses[index] = FI_ADDR_NOTAVAIL;
	wire_book_advance(&book_of(av)->entries[index], WIRE_BOOK_IN_USE);
	publish_change(av, index);
}
