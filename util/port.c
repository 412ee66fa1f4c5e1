/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "port.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_of(const struct seg_entry *entry, enum wire_magic magic)
{
	const size_t prefix = strlen(WIRE_FILE_PREFIX);

	return !strncmp(entry->name, WIRE_FILE_PREFIX, prefix) &&
	       !strncmp(entry->name + prefix, wire_file_kind(magic), 2) &&
	       entry->name[prefix + 2] == '.';
}

const char *kind_of_entry(const struct seg_entry *entry)
{
	if (is_of(entry, WIRE_PORT_MAGIC))
		return "endpoint";
	if (is_of(entry, WIRE_MR_MAGIC))
		return "regions";
	if (is_of(entry, WIRE_ROSTER_MAGIC))
		return "roster";
	return is_of(entry, WIRE_AV_MAGIC) ? "av" : "segment";
}

bool port_open(struct port_file *file, const struct seg_entry *entry)
{
	if (!is_of(entry, WIRE_PORT_MAGIC))
		return false;
	file->fd = open(entry->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	if (file->fd < 0)
		return false;
	if (read(file->fd, &file->port, sizeof(file->port)) != sizeof(file->port) ||
	    !wire_header_fits(&file->port.header, WIRE_PORT_MAGIC, file->port.header.size)) {
		close(file->fd);
		return false;
	}
	file->id = strtoull(strrchr(entry->name, '.') + 1, NULL, 16);
	file->port.owner.name[WIRE_NAME_MAX - 1] = '\0';
	return true;
}

bool port_read_lane(const struct port_file *file, uint32_t index, struct wire_lane *lane)
{
	const size_t head = offsetof(struct wire_lane, ring);
	const bool whole =
		pread(file->fd, lane, head, (off_t)wire_lane_offset(index)) == (ssize_t)head;

	lane->writer.name[WIRE_NAME_MAX - 1] = '\0';
	return whole && lane->state == WIRE_LANE_OPEN;
}
