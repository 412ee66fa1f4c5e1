/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "segment/file.h"

#include "base/hash.h"
#include "base/text.h"
#include "os/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

const char *seg_name_of(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

size_t seg_size_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) ? SIZE_MAX : limit.rlim_cur;
}

#define REMOVAL_TRIES 1000
/* No process runs under a lower limit, and finding the limit takes several files. */
#define LEAST_MEMORY_LIMIT (4 * MIB)
#define MARKER_STEM "%.*s" SEG_MARKER_PREFIX "%016" PRIx64

uint64_t seg_name_hash(const char *name)
{
	return hash_text(0, name);
}

/* Paths are built on the heap here, as a poll gets this far, and may be short of stack. */
static char *marker_path(const char *path, const struct seg_id *id, enum seg_life life)
{
	char *marker;

	return asprintf(&marker, MARKER_STEM ".%" PRIx64 ".%" PRIx64 ".%c", SEG_DIR_OF(path),
			seg_name_hash(seg_name_of(path)), id->inode, id->birth, (int)life) < 0 ?
		       NULL :
		       marker;
}

char *seg_election_path(const char *path, uint64_t hash)
{
	char *election;

	return asprintf(&election, MARKER_STEM ".lock", SEG_DIR_OF(path), hash) < 0 ? NULL :
										      election;
}

int seg_election_enter(struct seg_election *election, const char *path, uint64_t hash,
		       const struct seg_params *params)
{
	int err;

	*election = (struct seg_election){ seg_election_path(path, hash) };
	if (!election->path)
		return -ENOMEM;
	err = seg_election_win(election, params);
	if (err)
		free(election->path);
	return err;
}

enum seg_life seg_life_by_name(const char *name)
{
	static const struct {
		char stem[sizeof("fi_shm.xx.")];
		enum seg_life life;
	} kinds[] = { { "fi_shm.ep.", SEG_WITH_LIVENESS },
		      { "fi_shm.mr.", SEG_WITH_LIVENESS },
		      { "fi_shm.av.", SEG_WHILE_USED },
		      { "fi_shm.up.", SEG_WHILE_USED } };
	const size_t stem = sizeof(kinds->stem) - 1;
	const size_t digits = 2 * sizeof(uint64_t);

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (!strncmp(name, kinds[i].stem, stem) &&
		    strspn(name + stem, "0123456789abcdef") == digits && !name[stem + digits])
			return kinds[i].life;
	return SEG_FOREIGN;
}

/*
 * Without its marker, what a dead process left would pass for another program's live file. So it
 * gets the sticky bit, which systemd-tmpfiles spares, and a hole of a byte against find -empty.
 * A kept segment loses nothing but its line in `fi_shm ls`.
 */
int seg_marker_create(const struct seg_file *file)
{
	const bool guarded = file->life != SEG_KEPT;
	char *marker;
	int err;

	if (seg_life_by_name(seg_name_of(file->path)) != SEG_FOREIGN)
		return 0;
	marker = marker_path(file->path, &file->id, file->life);
	if (!marker)
		return -ENOMEM;
	err = mknod(marker, S_IFREG | 0600 | (guarded ? S_ISVTX : 0), 0) ? -errno : 0;
	if (!err && guarded && seg_size_limit())
		(void)!truncate(marker, 1);
	free(marker);
	return err;
}

void seg_marker_restore(const struct seg *seg)
{
	struct seg_file file = { seg->path, -1, .life = seg->life };

	if (seg->life == SEG_FOREIGN || seg_life_by_name(seg_name_of(seg->path)) != SEG_FOREIGN ||
	    seg_file_describe(&file) || file.owner != geteuid() ||
	    memcmp(&file.id, &seg->id, sizeof(file.id)) != 0)
		return;
	/* A remover takes the name first, and the marker second. */
	if (!seg_marker_create(&file) && seg_file_check_name(&file))
		seg_marker_remove(seg->path, &seg->id, seg->life);
}

int seg_marker_read(struct seg_file *file)
{
	static const enum seg_life lives[] = { SEG_WHILE_USED, SEG_WITH_CREATOR, SEG_KEPT };
	struct stat status;
	char *marker;

	file->life = seg_life_by_name(seg_name_of(file->path));
	if (file->life != SEG_FOREIGN)
		return 0;
	marker = marker_path(file->path, &file->id, lives[0]);
	if (!marker)
		return -ENOMEM;
	for (size_t i = 0; i < ARRAY_SIZE(lives) && file->life == SEG_FOREIGN; i++) {
		marker[strlen(marker) - 1] = (char)lives[i];
		if (!lstat(marker, &status) && status.st_uid == file->owner)
			file->life = lives[i];
	}
	free(marker);
	return 0;
}

void seg_marker_remove(const char *path, const struct seg_id *id, enum seg_life life)
{
	char *marker = life == SEG_FOREIGN ? NULL : marker_path(path, id, life);

	if (marker)
		unlink(marker);
	free(marker);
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

int seg_file_describe(struct seg_file *file)
{
	const bool is_open = file->fd >= 0;
	struct statx status;

	if (statx(is_open ? file->fd : AT_FDCWD, is_open ? "" : file->path,
		  AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status))
		return -errno;
	if (!S_ISREG(status.stx_mode))
		return S_ISLNK(status.stx_mode) ? -ELOOP : -ENODEV;
	if (!(status.stx_mask & STATX_BTIME))
		status.stx_btime = (struct statx_timestamp){ 0 };
	file->id.inode = status.stx_ino;
	file->id.birth = (uint64_t)status.stx_btime.tv_sec * SECOND + status.stx_btime.tv_nsec;
	file->owner = status.stx_uid;
	file->device = makedev(status.stx_dev_major, status.stx_dev_minor);
	file->sealed = status.stx_mode & S_ISVTX;
	file->size = status.stx_size;
	file->allocated = status.stx_blocks * S_BLKSIZE;
	file->born = file->id.birth ? status.stx_btime.tv_sec : status.stx_ctime.tv_sec;
	file->written = status.stx_mtime.tv_sec;
	return 0;
}

int seg_file_open(struct seg_file *file, const char *path, int flags)
{
	int err;

	*file = (struct seg_file){ .path = path };
	file->fd = seg_open_path(path, flags | O_NOFOLLOW);
	if (file->fd < 0)
		return file->fd;
	err = seg_file_describe(file);
	if (!err)
		err = seg_marker_read(file);
	if (err)
		close(file->fd);
	return err;
}

int seg_file_check_name(const struct seg_file *file)
{
	struct seg_file named = { .path = file->path, .fd = -1 };
	const int err = seg_file_describe(&named);

	if (err)
		return err == -ENOMEM ? err : -ESTALE;
	return memcmp(&named.id, &file->id, sizeof(named.id)) != 0 ? -ESTALE : 0;
}

static enum seg_lock lock_of_life(enum seg_life life)
{
	return life == SEG_WHILE_USED ? SEG_LOCK_USERS : SEG_LOCK_CREATOR;
}

bool seg_file_is_stale(const struct seg_file *file)
{
	return file->life != SEG_FOREIGN && file->life != SEG_KEPT &&
	       !seg_lock_is_shared(file->fd, lock_of_life(file->life));
}

int seg_fifo_remove(const char *path, uid_t owner)
{
	struct stat status;
	char *fifo;

	if (asprintf(&fifo, "%s" SEG_FIFO_SUFFIX, path) < 0)
		return -ENOMEM;
	if (!lstat(fifo, &status) && S_ISFIFO(status.st_mode) && status.st_uid == owner)
		unlink(fifo);
	free(fifo);
	return 0;
}

static int clear_liveness(const struct seg_file *file)
{
	const uint32_t dead = 0;

	(void)!pwrite(file->fd, &dead, sizeof(dead), 0);
	return seg_fifo_remove(file->path, file->owner);
}

int seg_file_remove(const struct seg_file *file, enum seg_removal removal)
{
	int err = seg_lock_exclusive(file->fd, SEG_LOCK_REMOVAL);

	if (!err && removal == SEG_IF_STALE)
		err = seg_lock_exclusive(file->fd, lock_of_life(file->life));
	if (!err)
		err = seg_file_check_name(file);
	if (!err && file->life == SEG_WITH_LIVENESS)
		err = clear_liveness(file);
	if (!err && unlink(file->path))
		err = -errno;
	if (err == -ESTALE)
		err = 0;
	if (!err)
		seg_marker_remove(file->path, &file->id, file->life);
	seg_unlock(file->fd);
	return err;
}

static char *second_name(const struct seg_election *election)
{
	char *path;

	return asprintf(&path, "%s.new", election->path) < 0 ? NULL : path;
}

void seg_file_undo_replace(const struct seg_election *election)
{
	char *second = second_name(election);

	if (second)
		unlink(second);
	free(second);
}

/* Whoever removes the old file has checked that the name is its, and must not unlink ours. */
static int rename_over(const char *from, const char *to)
{
	struct seg_file old;
	int err = seg_file_open(&old, to, O_RDWR);

	if (err)
		return err != -ENOENT ? err : (rename(from, to) ? -errno : 0);
	for (int tries = 0; (err = seg_lock_exclusive(old.fd, SEG_LOCK_REMOVAL)) == -EAGAIN &&
			    tries < REMOVAL_TRIES;
	     tries++)
		os_nap(MILLISECOND);
	if (!err && rename(from, to))
		err = -errno;
	if (!err)
		seg_marker_remove(to, &old.id, old.life);
	seg_unlock(old.fd);
	close(old.fd);
	return err;
}

int seg_file_replace(const struct seg_file *file, const struct seg_election *election)
{
	char *second = second_name(election);
	int err;

	if (!second)
		return -ENOMEM;
	unlink(second);
	err = seg_link(file->fd, second);
	if (!err)
		err = rename_over(second, file->path);
	if (err)
		unlink(second);
	free(second);
	return err;
}

int seg_fail(struct seg_fault *fault, int err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(fault->text, sizeof(fault->text), format, args);
	va_end(args);
	return err;
}

static const char *remedy_for(int err)
{
	switch (-err) {
	case ELOOP:
		return "the name is a symbolic link: remove it or use another name";
	case ENODEV:
	case EISDIR:
		return "the name is not a regular file: remove it or use another name";
	case EACCES:
	case EPERM:
		return "the file or its directory is another user's: use another name";
	case EMFILE:
		return "raise ulimit -n";
	case ENOMEM:
		return "raise vm.max_map_count, ulimit -v or the memory limit";
	case EOPNOTSUPP:
		return "use a directory on tmpfs or hugetlbfs";
	default:
		return "check the directory, its room and the process's limits";
	}
}

int seg_fail_call(struct seg_fault *fault, int err, const char *doing)
{
	return seg_fail(fault, err, "cannot %s (%s); %s", doing, strerror(-err), remedy_for(err));
}

int seg_check_memory(int fd, size_t size, struct seg_fault *fault)
{
	const size_t limit = size > LEAST_MEMORY_LIMIT ? os_memory_limit() : SIZE_MAX;
	struct statfs fs;

	/* Huge pages do not count against it, and a disk's pages can be dropped. */
	if (size <= limit || fstatfs(fd, &fs) || fs.f_type != TMPFS_MAGIC)
		return 0;
	return seg_fail(fault, -ENOMEM,
			"cannot reserve %s under the cgroup's memory limit of %s: raise that "
			"(docker run --memory, sbatch --mem)",
			text_of_size(size).chars, text_of_size(limit).chars);
}

/* Unlike ftruncate(), this cannot shrink a file that another process has grown further. */
static int extend(const struct seg_file *file, size_t size, bool sparse, struct seg_fault *fault)
{
	const size_t from = sparse ? size - 1 : file->size;
	int err;

	if (file->sealed)
		return seg_fail(fault, -EROFS, "it is sealed, and cannot grow");
	if (size > INT64_MAX || size > seg_size_limit())
		return seg_fail(fault, -EFBIG, "a file of %s needs a higher ulimit -f",
				text_of_size(size).chars);
	err = seg_check_memory(file->fd, size - from, fault);
	if (err)
		return err;
	do
		err = fallocate(file->fd, 0, (off_t)from, (off_t)(size - from)) ? -errno : 0;
	while (err == -EINTR);
	if (err == -EBADF)
		return seg_fail(fault, -EACCES,
				"it is open read-only: ask for size 0, to catch up");
	return err ? seg_fail_call(fault, err, "grow it") : 0;
}

int seg_grow(struct seg *seg, int fd, size_t size, bool sparse, struct seg_fault *fault)
{
	struct seg_file file = { seg->path, fd };
	int err = seg_file_describe(&file);
	char *mem;

	if (!err && size > file.size) {
		err = extend(&file, size, sparse, fault);
		if (err)
			return err;
		err = seg_file_describe(&file);
	}
	if (err)
		return seg_fail_call(fault, err, "examine it");
	if (file.size <= seg->size)
		return 0;
	mem = mremap(seg->mem, seg->mapped, file.size, MREMAP_MAYMOVE);
	if (mem == MAP_FAILED)
		return seg_fail_call(fault, -errno, "map it");
	seg->mem = mem;
	seg->mapped = file.size;
	/* Another process may have grown it without reserving. */
	if (!sparse && file.allocated < file.size)
		err = os_reserve_for_reading(mem + seg->size, file.size - seg->size);
	if (err)
		return seg_fail_call(fault, err, "reserve it");
	seg->size = file.size;
	return 0;
}

/* The kernel seals only memfds, so the sticky bit says it. The owner must write, to remove it. */
int seg_seal(const struct seg *seg, int fd, struct seg_fault *fault)
{
	struct stat status;

	if (fstat(fd, &status) || fchmod(fd, (status.st_mode & 0755) | S_ISVTX) ||
	    mprotect(seg->mem, seg->mapped, PROT_READ))
		return seg_fail_call(fault, -errno, "seal it");
	return 0;
}
