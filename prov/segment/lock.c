/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "segment/file.h"

#include "os/clock.h"
#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int seg_open_path(const char *path, int flags)
{
	const int fd = os_above_stdio(open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600));

	return fd < 0 ? -errno : fd;
}

static int set_lock(int fd, short type, off_t start, off_t len)
{
	struct flock lock = { .l_type = type, .l_start = start, .l_len = len };

	return fcntl(fd, F_OFD_SETLK, &lock) ? -errno : 0;
}

int seg_lock_exclusive(int fd, enum seg_lock lock)
{
	return set_lock(fd, F_WRLCK, lock, 1);
}

int seg_lock_shared(int fd, enum seg_lock lock)
{
	return set_lock(fd, F_RDLCK, lock, 1);
}

bool seg_lock_is_shared(int fd, off_t lock)
{
	struct flock query = { .l_type = F_WRLCK, .l_start = lock, .l_len = 1 };

	/* In doubt it is held: that spares a dead segment, where the opposite kills a live one. */
	return fcntl(fd, F_OFD_GETLK, &query) || query.l_type == F_RDLCK;
}

bool seg_lock_is_exclusive(int fd, enum seg_lock lock)
{
	struct flock query = { .l_type = F_RDLCK, .l_start = lock, .l_len = 1 };

	return !fcntl(fd, F_OFD_GETLK, &query) && query.l_type == F_WRLCK;
}

/* Closing is not enough if another thread has forked since the descriptor was opened. */
void seg_unlock(int fd)
{
	set_lock(fd, F_UNLCK, 0, 0);
}

static int pin_description(int fd, const struct stat *file, struct os_mapping *pin)
{
	void *start;

	pin->len = (size_t)file->st_blksize;
	start = mmap(NULL, pin->len, PROT_NONE, MAP_SHARED | MAP_NORESERVE, fd, 0);
	if (start == MAP_FAILED)
		return -errno;
	if (madvise(start, pin->len, MADV_DONTFORK)) {
		const int err = -errno;

		munmap(start, pin->len);
		return err;
	}
	pin->start = start;
	return 0;
}

struct seg_fd_path seg_path_of_fd(int fd)
{
	struct seg_fd_path path;

	snprintf(path.chars, sizeof(path.chars), "/proc/thread-self/fd/%d", fd);
	return path;
}

int seg_link(int fd, const char *path)
{
	return linkat(AT_FDCWD, seg_path_of_fd(fd).chars, AT_FDCWD, path, AT_SYMLINK_FOLLOW) ?
		       -errno :
		       0;
}

int seg_lock_hold(int fd, off_t first, off_t last, struct os_mapping *pin)
{
	/* A description of its own, since children may inherit the one that maps the data. */
	const int own = seg_open_path(seg_path_of_fd(fd).chars, O_RDONLY);
	struct stat file;
	int err;

	if (own < 0)
		return own;
	err = set_lock(own, F_RDLCK, first, last - first + 1);
	if (!err)
		err = fstat(own, &file) ? -errno : pin_description(own, &file, pin);
	close(own);
	return err;
}

int seg_place_hold(int fd, off_t place, struct os_mapping *pin)
{
	return seg_lock_hold(fd, place, place, pin);
}

static int lock_election(int fd, struct seg_election *election)
{
	struct stat file;
	int err = set_lock(fd, F_WRLCK, 0, 1);

	if (err)
		return err == -EAGAIN ? -EBUSY : err;
	if (fstat(fd, &file))
		return -errno;
	/* The last winner unlinks the file before it lets go. */
	if (!file.st_nlink)
		return -EAGAIN;
	/* A killed winner has left its description. */
	if (file.st_size)
		(void)!ftruncate(fd, 0);
	err = pin_description(fd, &file, &election->pin);
	if (err)
		unlink(election->path);
	return err;
}

/* Whoever may read the segment may take over from its creator, however early that is killed. */
static int create_election(const char *path, const struct seg_params *params)
{
	const mode_t readers = params->mode & 0044;
	char *dir;
	int fd;

	if (!readers)
		return seg_open_path(path, O_RDWR | O_CREAT | O_EXCL);
	dir = strndup(path, (size_t)(strrchr(path, '/') + 1 - path));
	fd = dir ? seg_open_path(dir, O_RDWR | O_TMPFILE) : -ENOMEM;
	free(dir);
	if (fd < 0)
		return fd;
	/* A group that is not ours is refused with the segment. */
	if (params->set_group)
		(void)!fchown(fd, (uid_t)-1, params->group);

	const int err = fchmod(fd, 0600 | readers | readers >> 1) ? -errno : seg_link(fd, path);

	if (err)
		close(fd);
	return err ? err : fd;
}

int seg_election_win(struct seg_election *election, const struct seg_params *params)
{
	int fd = create_election(election->path, params);
	int err;

	/* In a sticky directory O_CREAT fails on another user's file, whatever its mode. */
	if (fd == -EEXIST) {
		fd = seg_open_path(election->path, O_RDWR | O_NOFOLLOW);
		if (fd == -ENOENT || fd == -EACCES)
			return fd == -ENOENT ? -EAGAIN : -EBUSY;
	}
	if (fd < 0)
		return fd;
	err = lock_election(fd, election);
	close(fd);
	return err;
}

void seg_election_describe(struct seg_election *election, const char *name)
{
	const int fd = seg_open_path(election->path, O_WRONLY | O_NOFOLLOW);
	struct seg_loader loader;
	const int len =
		snprintf(loader.name, sizeof(loader.name), "%.*s%c%d", NAME_MAX, name, 0, getpid());

	if (fd < 0)
		return;
	election->described = write(fd, loader.name, (size_t)len + 1) > 0;
	close(fd);
}

bool seg_election_read(int fd, struct seg_loader *loader)
{
	*loader = (struct seg_loader){ 0 };
	if (!seg_lock_is_exclusive(fd, SEG_LOCK_USERS) ||
	    pread(fd, loader->name, sizeof(loader->name) - 2, 0) <= 0)
		return false;
	loader->pid = (pid_t)strtol(loader->name + strlen(loader->name) + 1, NULL, 10);
	return *loader->name;
}

/* Waiters sleep on the first word of the description. The kernel zeroes it for us, as a store
 * would raise SIGBUS if the file had been emptied. */
void seg_election_end(const struct seg_election *election)
{
	void *word = election->pin.start;

	unlink(election->path);
	if (election->described && !mprotect(word, election->pin.len, PROT_READ | PROT_WRITE))
		syscall(SYS_futex, word, FUTEX_WAKE_OP, INT_MAX, 0, word,
			FUTEX_OP(FUTEX_OP_SET, 0, FUTEX_OP_CMP_EQ, 0));
	os_unmap(&election->pin);
	free(election->path);
}

bool seg_election_await(const char *path, uint64_t nap)
{
	const struct timespec span = os_timespec(nap);
	const int fd = seg_open_path(path, O_RDONLY | O_NOFOLLOW);
	void *word = MAP_FAILED;
	uint32_t value = 0;
	bool ended;

	if (fd >= 0 && pread(fd, &value, sizeof(value), 0) > 0 && value)
		word = mmap(NULL, sizeof(value), PROT_READ, MAP_SHARED, fd, 0);
	if (fd >= 0)
		close(fd);
	if (word == MAP_FAILED) {
		os_nap(nap);
		return false;
	}
	ended = !syscall(SYS_futex, word, FUTEX_WAIT, value, &span) || errno == EAGAIN;
	munmap(word, sizeof(value));
	return ended;
}
