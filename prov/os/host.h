/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What this host says of itself: its settings, and whether its kernel has all that we use. */
#ifndef OS_HOST_H
#define OS_HOST_H

#include <fcntl.h>
#include <unistd.h>

/* What is missing, with the remedy, or NULL. */
const char *os_missing_support(void);

/* Reads a setting of /proc or /sys. The text is empty if the file cannot be read. */
static inline void os_read_small_file(const char *path, char *text, size_t size)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC);
	const ssize_t len = fd < 0 ? 0 : read(fd, text, size - 1);

	text[len < 0 ? 0 : len] = '\0';
	if (fd >= 0)
		close(fd);
}

#endif
