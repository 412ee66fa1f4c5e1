/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Named address vectors: keeps an AV's table in step with the book that processes share. */
#ifndef SHM_BOOK_H
#define SHM_BOOK_H

#include "shm/av.h"

int shm_book_open(struct shm_av *av, struct fi_av_attr *attr);

/* Locks the book, and brings the table up to date. The caller holds the AV's mutex. */
void shm_book_enter(struct shm_av *av);
void shm_book_leave(struct shm_av *av);

/* Records an entry, or with NULL its removal. */
int shm_book_write(struct shm_av *av, size_t index, const char *name);

#endif
