/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Mapping parts of a file as they are needed, without its name or a descriptor. A mapping can be
 * grown, so one page of the file is enough to reach all that follows it.
 */
#ifndef OS_FILE_REF_H
#define OS_FILE_REF_H

#include <pthread.h>
#include <stddef.h>

struct os_file_ref {
	pthread_mutex_t mutex;
	char *page;
	size_t offset;
};

/* Takes over a page of a shared mapping, at this offset of its file. */
int os_file_ref_init(struct os_file_ref *ref, void *page, size_t offset);
void os_file_ref_destroy(struct os_file_ref *ref);

/* Maps a range that lies beyond that page, and reserves none of it. NULL: no address space. */
void *os_map_part(struct os_file_ref *ref, size_t offset, size_t len);
void os_unmap_part(void *start, size_t len);

#endif
