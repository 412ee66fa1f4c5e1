/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A shortage passes, and gets its own message when it matters. */
static bool is_refused(int result)
{
	return result < 0 &&
	       (errno == ENOSYS || errno == EINVAL || errno == EPERM || errno == ENOENT);
}

static const char *missing_for_memory(void)
{
	void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const char *missing = NULL;

	if (page == MAP_FAILED)
		return NULL;
	if (is_refused(madvise(page, 1, MADV_WIPEONFORK)))
		missing = "madvise lacks MADV_WIPEONFORK: use Linux 4.18 or later";
	else if (is_refused(mremap(page, 1, 1, MREMAP_MAYMOVE) == MAP_FAILED ? -1 : 0))
		missing = "mremap is refused: allow it";
	munmap(page, 1);
	return missing;
}

const char *os_missing_support(void)
{
	const int fd = open("/proc/thread-self/fd", O_RDONLY | O_CLOEXEC);
	struct flock lock = { .l_type = F_RDLCK };
	const char *missing = NULL;
	struct statx status;

	if (fd < 0)
		return is_refused(fd) ? "/proc does not show this process: mount it" :
					missing_for_memory();
	if (is_refused(fcntl(fd, F_OFD_GETLK, &lock)))
		missing = "fcntl lacks open file description locks: use Linux 4.18 or later";
	else if (is_refused(statx(fd, "", AT_EMPTY_PATH, STATX_INO, &status)))
		missing = "statx is refused: allow it";
	else if (is_refused(getentropy(&status, 1)))
		missing = "getrandom is refused: allow it";
	close(fd);
	return missing ? missing : missing_for_memory();
}
