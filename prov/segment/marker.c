/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "segment/marker.h"

#include "base/hash.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define MARKER_STEM "%.*s" SEG_MARKER_PREFIX "%016" PRIx64

uint64_t seg_name_hash(const char *name)
{
	return hash_text(0, name);
}

static void locate(char *marker, const char *path, const struct seg_id *id, enum seg_life life)
{
	snprintf(marker, PATH_MAX, MARKER_STEM ".%" PRIx64 ".%" PRIx64 ".%c", SEG_DIR_OF(path),
		 seg_name_hash(seg_name_of(path)), id->inode, id->birth, (int)life);
}

void seg_election_locate(struct seg_election *election, const char *path, uint64_t hash)
{
	snprintf(election->path, sizeof(election->path), MARKER_STEM ".lock", SEG_DIR_OF(path),
		 hash);
}

int seg_marker_create(const struct seg_file *file)
{
	char marker[PATH_MAX];

	locate(marker, file->path, &file->id, file->life);
	return mknod(marker, S_IFREG | 0600, 0) ? -errno : 0;
}

enum seg_life seg_marker_read(const struct seg_file *file)
{
	static const enum seg_life lives[] = { SEG_WITH_LIVENESS, SEG_WHILE_USED, SEG_WITH_CREATOR,
					       SEG_KEPT };
	char marker[PATH_MAX];
	struct stat status;

	for (size_t i = 0; i < ARRAY_SIZE(lives); i++) {
		locate(marker, file->path, &file->id, lives[i]);
		if (!lstat(marker, &status) && status.st_uid == file->owner)
			return lives[i];
	}
	return SEG_FOREIGN;
}

void seg_marker_remove(const char *path, const struct seg_id *id, enum seg_life life)
{
	char marker[PATH_MAX];

	if (life == SEG_FOREIGN)
		return;
	locate(marker, path, id, life);
	unlink(marker);
}

bool seg_marker_parse(const char *name, struct seg_marker *marker)
{
	const size_t prefix = strlen(SEG_MARKER_PREFIX);
	char *at;

	if (strncmp(name, SEG_MARKER_PREFIX, prefix) != 0)
		return false;
	marker->hash = strtoull(name + prefix, &at, 16);
	if (at != name + prefix + 2 * sizeof(marker->hash) || *at != '.')
		return false;
	marker->inode = strtoull(at + 1, NULL, 16);
	return marker->inode || !strcmp(at, ".lock");
}
