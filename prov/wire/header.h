/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What every segment of the provider starts with, and what its file is called. */
#ifndef WIRE_HEADER_H
#define WIRE_HEADER_H

#include "base/compiler.h"

/* Any change to a structure in this directory is a new version. */
#define WIRE_VERSION 8
#define WIRE_FILE_PREFIX "fi_shm."
/* With a gid after it: the directory of a group's files. */
#define WIRE_GROUP_DIR "fi_shm_group."

/* An endpoint's address, with its NUL. */
#define WIRE_NAME_MAX 256
#define WIRE_IOV_MAX 4

enum wire_magic {
	WIRE_PORT_MAGIC = 0x74726f70, /* "port" */
	WIRE_MR_MAGIC = 0x73676572, /* "regs" */
	WIRE_AV_MAGIC = 0x72646461, /* "addr" */
	WIRE_ROSTER_MAGIC = 0x74736f72, /* "rost" */
};

struct wire_header {
	/* Zeroed by the owner when it closes, or by whoever removes the file after its death. */
	_Atomic uint32_t alive;
	uint32_t version;
	uint64_t magic;
	uint64_t size;
};

static inline void wire_header_init(struct wire_header *header, enum wire_magic magic, size_t size)
{
	header->version = WIRE_VERSION;
	header->magic = magic;
	header->size = size;
	store_relaxed(&header->alive, 1);
}

static inline bool wire_header_fits(const struct wire_header *header, enum wire_magic magic,
				    size_t size)
{
	return header->magic == magic && header->version == WIRE_VERSION && header->size == size;
}

/* A file is called WIRE_FILE_PREFIX, this word, a dot and a 64-bit id. */
static inline const char *wire_file_kind(enum wire_magic magic)
{
	if (magic == WIRE_PORT_MAGIC)
		return "ep";
	if (magic == WIRE_ROSTER_MAGIC)
		return "up";
	return magic == WIRE_MR_MAGIC ? "mr" : "av";
}

#endif
