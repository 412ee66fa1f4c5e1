/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reading a setting of /proc or /sys. */
#ifndef OS_SMALL_FILE_H
#define OS_SMALL_FILE_H

#include <fcntl.h>
#include <unistd.h>

/* The text is empty if the file cannot be read. */
static inline void os_read_small_file(const char *path, char *text, size_t size)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC);
	const ssize_t len = fd < 0 ? 0 : read(fd, text, size - 1);

	text[len < 0 ? 0 : len] = '\0';
	if (fd >= 0)
		close(fd);
}

#endif
