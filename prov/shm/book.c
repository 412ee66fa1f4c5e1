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
	struct wire_book *book = mem;
	pthread_mutexattr_t attr;

	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	wire_header_init(&book->header, WIRE_BOOK_MAGIC, size);
	return -pthread_mutex_init(&book->mutex, &attr);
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

/* False if there is no memory for it. */
static bool read_entry(struct shm_av *av, size_t index, const struct wire_book_entry *shared)
{
	struct util_av_entry *own = util_av_at(&av->table, index);
	char name[WIRE_NAME_MAX] = "";

	if (load_acquire(&shared->in_use))
		memcpy(name, shared->name, sizeof(name) - 1);
	if (own && !strcmp(own->name, name))
		return true;
	if (own)
		util_av_remove(&av->table, own);
	return !*name || util_av_add(&av->table, index, shm_name_id(name), name);
}

void shm_book_enter(struct shm_av *av)
{
	struct wire_book *book = av->book.seg.mem;
	bool whole = true;

	if (pthread_mutex_lock(&book->mutex) == EOWNERDEAD)
		pthread_mutex_consistent(&book->mutex);
	if (book->edition == av->edition)
		return;
	for (size_t i = 0, count = min_u64(book->count, WIRE_BOOK_ENTRIES); i < count; i++)
		whole &= read_entry(av, i, &book->entries[i]);
	if (whole)
		av->edition = book->edition;
	av->epoch++;
}

void shm_book_leave(struct shm_av *av)
{
	pthread_mutex_unlock(&((struct wire_book *)av->book.seg.mem)->mutex);
}

int shm_book_write(struct shm_av *av, size_t index, const char *name)
{
	struct wire_book *book = av->book.seg.mem;
	struct wire_book_entry *entry;

	if (av->edition != book->edition && name)
		return util_no_memory(FI_LOG_AV);
	if (index >= WIRE_BOOK_ENTRIES)
		return util_refuse(FI_ENOSPC, FI_LOG_AV, "a named AV has at most %d entries",
				   WIRE_BOOK_ENTRIES);
	entry = &book->entries[index];
	if (name && (os_reserve(entry, sizeof(*entry)) ||
		     os_reserve(&book->addresses[index], sizeof(*book->addresses))))
		return util_refuse(FI_ENOSPC, FI_LOG_AV, "no room for the AV: enlarge FI_SHM_DIR");
	/* First, so that the others look again even if we die here. */
	av->edition = ++book->edition;
	if (name)
		snprintf(entry->name, sizeof(entry->name), "%s", name);
	book->addresses[index] = name ? index : FI_ADDR_NOTAVAIL;
	book->count = max_u64(book->count, index + 1);
	store_release(&entry->in_use, !!name);
	return 0;
}
