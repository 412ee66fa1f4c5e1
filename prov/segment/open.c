/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Create-or-wait, and the end of a holder's use. */
#include "base/text.h"
#include "os/clock.h"
#include "os/wake.h"
#include "segment/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* No lock can be waited for with a timeout. So a waiter looks again after a part of the time that
 * it has waited, unless a loader that has finished wakes it before. */
#define NAPS_PER_WAIT 4
#define FIRST_NAP (50 * MICROSECOND)
#define LONGEST_NAP (50 * MILLISECOND)
/* Other programs name a file first, and give it a size within so many seconds. */
#define LONGEST_EMPTY 10
/* Removals take microseconds, and are waited out even by a caller who gave no time to wait. */
#define REMOVAL_GRACE_MS 1000

struct seg_draft {
	struct seg_file file;
	struct seg_election election;
	/* Mapped if the file is a stale one that is made anew, and keeps removers off it. */
	struct os_mapping renewal;
	bool read_only;
	bool replaces;
};

/* One call of seg_open(). A step that leaves an obstacle has not failed, but must be repeated. */
struct attempt {
	const struct seg_params *params;
	struct seg *seg;
	struct seg_fault *fault;
	char *dir;
	char *election;
	/* The size asked for, in whole huge pages where the directory needs that. */
	size_t size;
	/* Until it has been tried, or init has failed, a sweep may cure ENOSPC. */
	bool may_sweep;
	struct os_signals signals;
	enum obstacle { NO_OBSTACLE, NAME_ABSENT, BEING_BUILT, FILE_EMPTY, NAME_IN_FLUX } obstacle;
};

static int postpone(struct attempt *attempt, enum obstacle obstacle)
{
	attempt->obstacle = obstacle;
	return -EAGAIN;
}

static COLD int no_room(const struct attempt *attempt, size_t size)
{
	const struct os_room room = os_room_in(attempt->dir);

	if (room.total == SIZE_MAX)
		return seg_fail(attempt->fault, -ENOSPC,
				"cannot reserve %s in %s: on hugetlbfs, raise vm.nr_hugepages",
				text_of_size(size).chars, text_printable(attempt->dir).chars);

	return seg_fail(attempt->fault, -ENOSPC,
			"cannot reserve %s in %s (%s, %s free): enlarge it (docker run --shm-size)",
			text_of_size(size).chars, text_printable(attempt->dir).chars,
			text_of_size(room.total).chars, text_of_size(room.free).chars);
}

static int map_file(struct seg *seg, const struct seg_file *file, size_t head, int protection,
		    bool inherit)
{
	const size_t page = (size_t)getpagesize();
	const size_t len = head ? round_up(head, page) + page : file->size;
	char *mem = mmap(NULL, len, protection, MAP_SHARED, file->fd, 0);

	if (mem == MAP_FAILED)
		return -errno;
	seg->mem = mem;
	seg->size = file->size;
	seg->mapped = len;
	seg->id = file->id;
	if (!inherit && madvise(mem, len, MADV_DONTFORK))
		return -errno;
	if (!head)
		return 0;
	seg->mapped -= page;
	return os_file_ref_init(&seg->ref, mem + seg->mapped, seg->mapped);
}

static int map_and_reserve(const struct attempt *attempt, const struct seg_file *file,
			   bool writable)
{
	const struct seg_params *params = attempt->params;
	const size_t whole = params->sparse ? 0 : file->size;
	const size_t wanted = params->reserve ? params->reserve : whole;
	struct seg *seg = attempt->seg;
	int err;

	/* Pages of a file that others use cannot be given back if the rest do not fit. */
	if (wanted > file->allocated && wanted - file->allocated > os_room_in(attempt->dir).free)
		return no_room(attempt, wanted);
	err = wanted > file->allocated ?
		      seg_check_memory(file->fd, wanted - file->allocated, attempt->fault) :
		      0;
	if (err)
		return err;
	err = map_file(seg, file, params->head, PROT_READ | (writable ? PROT_WRITE : 0),
		       params->inherit);
	if (!err && params->huge_pages)
		madvise(seg->mem, seg->mapped, MADV_HUGEPAGE);
	if (!err && params->placed && seg->draft) {
		err = os_place(seg->mem, seg->mapped, params->numa_node);
		if (err)
			return seg_fail(attempt->fault, err,
					"cannot place it (%s): name a node of numactl --show, and "
					"allow mbind",
					strerror(-err));
	}
	/* A core dump would fill the holes. */
	if (!err && wanted < file->size)
		madvise(seg->mem, seg->mapped, MADV_DONTDUMP);
	if (!err && file->allocated < wanted)
		err = writable ? os_reserve(seg->mem, wanted) :
				 os_reserve_for_reading(seg->mem, wanted);
	/* hugetlbfs has no pages for a mapping when it says ENOMEM. */
	if (err == -ENOSPC || (err == -ENOMEM && !seg->mem && !file->allocated))
		return no_room(attempt, wanted);
	return err ? seg_fail_call(attempt->fault, err, "map it") : 0;
}

static int refuse_owner(struct seg_fault *fault, const struct seg_file *file)
{
	return seg_fail(fault, -EACCES, "the file is another user's (uid %u): use another name",
			file->owner);
}

static int refuse_sealed(struct seg_fault *fault)
{
	return seg_fail(fault, -EROFS, "it is sealed: open it read-only");
}

static COLD int refuse_empty(const struct attempt *attempt, int err)
{
	return seg_fail(
		attempt->fault, err,
		"another program has left the file %s empty: remove it, or use another name",
		text_printable(attempt->params->path).chars);
}

/* A stale file that keeps its name counts as absent, and is left to the election's winner. */
static int pass_over(struct attempt *attempt, const struct seg_file *file)
{
	const bool stays =
		seg_probe(file->path, &file->id) == SEG_STALE && !seg_file_check_name(file);

	return postpone(attempt, stays ? NAME_ABSENT : NAME_IN_FLUX);
}

/*
 * Pairs with claim_stale(): either that sees our entry, or we see its claim. So nobody becomes a
 * user of a file that has been wiped since it was found alive.
 */
static int become_user(struct seg *seg, struct seg_file *file)
{
	int err = seg_lock_shared(file->fd, SEG_LOCK_ENTRY);
	const bool claimed =
		file->life != SEG_FOREIGN && seg_lock_is_shared(file->fd, SEG_LOCK_REMOVAL);

	seg->id = file->id;
	seg->life = file->life;
	if (!err && seg_file_is_stale(file))
		err = -ESTALE;
	if (!err)
		err = claimed ? -EAGAIN :
				seg_lock_hold(file->fd, SEG_LOCK_USERS, SEG_LOCK_USERS, &seg->pin);
	seg_unlock(file->fd);
	if (!err && seg_file_check_name(file))
		err = -EAGAIN;
	/* It may have been renewed, at another size, since it was opened. */
	return err ? err : seg_file_describe(file);
}

static int join(struct attempt *attempt, struct seg_file *file)
{
	const struct seg_params *params = attempt->params;
	struct seg *seg = attempt->seg;
	int err;

	if (file->owner != geteuid() && !params->any_owner)
		return refuse_owner(attempt->fault, file);
	err = become_user(seg, file);
	if (err == -ESTALE)
		return pass_over(attempt, file);
	if (err == -EAGAIN)
		return postpone(attempt, NAME_IN_FLUX);
	if (err)
		return seg_fail_call(attempt->fault, err, "lock it");
	if (params->intent == SEG_CREATE_ONLY)
		return seg_fail(attempt->fault, -EEXIST,
				"it exists already: open it, unlink it or use another name");
	if (!file->size && time(NULL) - file->written > LONGEST_EMPTY)
		return refuse_empty(attempt, -ENODATA);
	if (!file->size)
		return postpone(attempt, FILE_EMPTY);
	if (file->sealed && !params->read_only)
		return refuse_sealed(attempt->fault);
	if (attempt->size && attempt->size != file->size &&
	    !(params->prefix && attempt->size < file->size))
		return seg_fail(attempt->fault, -ERANGE,
				"it has %zu bytes, not %zu: ask for its size, or for 0", file->size,
				params->size);

	struct seg_file part = *file;

	if (attempt->size && attempt->size < file->size) {
		part.size = attempt->size;
		part.allocated = file->allocated < file->size ? 0 : part.size;
	}
	return map_and_reserve(attempt, &part, !params->read_only);
}

static int open_existing(struct attempt *attempt)
{
	const struct seg_params *params = attempt->params;
	struct seg_file file;
	int err = seg_file_open(&file, params->path, params->read_only ? O_RDONLY : O_RDWR);

	if (err == -ENOENT)
		return postpone(attempt, NAME_ABSENT);
	if (err)
		return seg_fail_call(attempt->fault, err, "open it");
	err = join(attempt, &file);
	close(file.fd);
	return err;
}

static int create_file(const struct attempt *attempt, struct seg_file *file)
{
	const struct seg_params *params = attempt->params;

	file->fd = seg_open_path(attempt->dir, O_TMPFILE | O_RDWR);
	if (file->fd < 0)
		return seg_fail_call(attempt->fault, file->fd, "create it");
	if (params->set_group && fchown(file->fd, (uid_t)-1, params->group))
		return seg_fail(attempt->fault, -errno, "cannot give it group %u: use one of yours",
				params->group);
	if (fchmod(file->fd, params->mode | 0600) || ftruncate(file->fd, (off_t)attempt->size))
		return seg_fail_call(attempt->fault, -errno, "size it");
	return 0;
}

static int refuse_stale(struct seg_fault *fault, const struct seg_file *file, const char *why)
{
	return seg_fail(fault, -EACCES,
			"uid %u has left a stale one, which %s: have that user or root run fi_shm "
			"clean, or use another name",
			file->owner, why);
}

static int claim_stale(struct attempt *attempt, const struct seg_file *file)
{
	const int err = seg_lock_hold(file->fd, SEG_LOCK_REMOVAL, SEG_LOCK_REMOVAL,
				      &attempt->seg->draft->renewal);

	if (err && err != -EAGAIN)
		return seg_fail_call(attempt->fault, err, "lock it");

	const bool entered = seg_lock_is_shared(file->fd, SEG_LOCK_ENTRY);
	const bool used = seg_lock_is_shared(file->fd, SEG_LOCK_USERS);

	if (err || entered || seg_file_check_name(file) || (used && file->life == SEG_WHILE_USED))
		return postpone(attempt, NAME_IN_FLUX);
	if (used || file->life == SEG_WITH_LIVENESS)
		return refuse_stale(attempt->fault, file, "others may still have open");
	return file->life == attempt->params->life ?
		       0 :
		       refuse_stale(attempt->fault, file, "has another lifetime");
}

/* In a sticky directory only its owner and root can remove a stale file. Others wipe it, and it
 * stays stale until it is published. */
static int renew_file(struct attempt *attempt, struct seg_file *file)
{
	struct seg_file old;
	struct stat status;
	int err;

	if (seg_remove_if_stale(file->path) || seg_file_open(&old, file->path, O_RDONLY))
		return postpone(attempt, NAME_IN_FLUX);

	const bool stuck = attempt->params->any_owner && old.owner != geteuid() &&
			   seg_file_is_stale(&old) &&
			   !seg_lock_is_exclusive(old.fd, SEG_LOCK_REMOVAL);

	err = stuck ? claim_stale(attempt, &old) : postpone(attempt, NAME_IN_FLUX);
	if (!err)
		file->fd = seg_open_path(seg_path_of_fd(old.fd).chars, O_RDWR);
	close(old.fd);
	if (err)
		return err;
	if (file->fd < 0 && file->fd != -EACCES)
		return seg_fail_call(attempt->fault, file->fd, "open it");
	/* A second link may be a trick to have us wipe some other file. */
	if (file->fd < 0 || old.sealed || fstat(file->fd, &status) || status.st_nlink != 1)
		return refuse_stale(attempt->fault, &old, "this user may not overwrite");
	if (ftruncate(file->fd, (off_t)attempt->size) ||
	    fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
		      (off_t)round_up(attempt->size, (uint64_t)status.st_blksize)))
		return seg_fail_call(attempt->fault, -errno, "wipe it");
	return 0;
}

static int fill(struct attempt *attempt, struct seg_file *file)
{
	const struct seg_params *params = attempt->params;
	struct seg *seg = attempt->seg;
	int err = seg_file_describe(file);

	if (err)
		return seg_fail_call(attempt->fault, err, "examine it");
	err = map_and_reserve(attempt, file, true);
	if (err)
		return err;
	/* This takes a page, so it follows the segment's. Only a load lasts to be seen. */
	if (params->inherit && (params->init || params->hidden))
		seg_election_describe(&seg->draft->election, seg_name_of(seg->path));
	err = params->init ? params->init(seg->mem, seg->size, params->arg) : 0;
	attempt->may_sweep &= !err;
	if (err)
		return seg_fail(attempt->fault, err, "its init function returned %d", err);
	return 0;
}

static void drop_draft(struct seg *seg)
{
	if (!seg->draft)
		return;
	if (seg->draft->file.fd >= 0)
		close(seg->draft->file.fd);
	/* A forked child has no part in the election. */
	if (seg->holder == getpid()) {
		if (seg->draft->renewal.start)
			os_unmap(&seg->draft->renewal);
		seg_election_end(&seg->draft->election);
	} else {
		free(seg->draft->election.path);
	}
	free(seg->draft);
	seg->draft = NULL;
}

static int give_name(const struct seg_draft *draft)
{
	const struct seg_file *file = &draft->file;
	int err;

	if (draft->renewal.start)
		return seg_file_check_name(file);
	err = seg_marker_create(file);
	if (err)
		return err;
	return draft->replaces ? seg_file_replace(file, &draft->election) :
				 seg_link(file->fd, file->path);
}

int seg_publish(struct seg *seg, struct seg_fault *fault)
{
	const struct seg_file *file = seg->draft ? &seg->draft->file : NULL;
	int err;

	if (seg->publish_err || (file && seg->holder != getpid()))
		return seg_fail(
			fault, seg->publish_err ? seg->publish_err : -EINVAL,
			"it has failed to be published, or is the parent process's: close it");
	if (!file)
		return 0;
	err = seg_lock_hold(file->fd, SEG_LOCK_USERS, SEG_LOCK_CREATOR, &seg->pin);
	seg->life = file->life;
	if (!err && seg->draft->read_only && mprotect(seg->mem, seg->size, PROT_READ))
		err = -errno;
	if (!err)
		err = give_name(seg->draft);
	drop_draft(seg);
	seg->publish_err = err;
	return err ? seg_fail_call(fault, err, "name it") : 0;
}

static int build(struct attempt *attempt, struct seg_file *file)
{
	struct stat status;
	int err;

	if (!attempt->size)
		return seg_fail(attempt->fault, -EINVAL,
				"it does not exist: give a size to create it");
	if (attempt->size > seg_size_limit())
		return seg_fail(attempt->fault, -EFBIG, "a file of %s needs a higher ulimit -f",
				text_of_size(attempt->size).chars);
	if (attempt->size > INT64_MAX)
		return no_room(attempt, attempt->size);
	if (attempt->params->intent != SEG_REPLACE && !lstat(file->path, &status))
		err = renew_file(attempt, file);
	else
		err = create_file(attempt, file);
	if (!err)
		err = fill(attempt, file);
	if (err || attempt->params->hidden)
		return err;
	err = seg_publish(attempt->seg, attempt->fault);
	attempt->seg->publish_err = 0;
	/* A program that holds no elections has taken the name. */
	return err == -EEXIST ? postpone(attempt, NAME_IN_FLUX) : err;
}

static int stand_for_election(struct attempt *attempt)
{
	const struct seg_params *params = attempt->params;
	struct seg_draft *draft = malloc(sizeof(*draft));
	struct seg *seg = attempt->seg;
	int err = -ENOMEM;

	attempt->obstacle = NO_OBSTACLE;
	if (draft) {
		*draft = (struct seg_draft){ { seg->path, -1, .life = params->life },
					     .read_only = params->read_only,
					     .replaces = params->intent == SEG_REPLACE };
		err = seg_election_enter(&draft->election, seg->path,
					 seg_name_hash(seg_name_of(seg->path)), params);
	}
	if (err) {
		free(draft);
		if (err == -EBUSY || err == -EAGAIN)
			return postpone(attempt, err == -EBUSY ? BEING_BUILT : NAME_IN_FLUX);
		return seg_fail_call(attempt->fault, err, "create it");
	}
	seg->draft = draft;
	os_signals_release(&attempt->signals);
	err = build(attempt, &draft->file);
	seg->created = !err;
	return err;
}

static COLD int blame_creator(const struct attempt *attempt)
{
	const int fd = seg_open_path(attempt->election, O_RDONLY | O_NOFOLLOW);
	const int waited = attempt->params->timeout_ms;
	struct seg_loader loader;
	const bool known = fd >= 0 && seg_election_read(fd, &loader) && loader.pid;

	if (fd >= 0)
		close(fd);
	if (known)
		return seg_fail(attempt->fault, -ETIMEDOUT,
				"process %d is still loading it after %d ms: give a longer timeout",
				loader.pid, waited);
	if (fd == -EACCES)
		return seg_fail(
			attempt->fault, -ETIMEDOUT,
			"another user is creating it, or has died and left %s: use another name",
			text_printable(attempt->election).chars);
	return seg_fail(attempt->fault, -ETIMEDOUT, "%s after %d ms: give a longer timeout",
			attempt->obstacle == NAME_ABSENT ? "it has not appeared" :
							   "another process is still busy with it",
			waited);
}

static int give_up(const struct attempt *attempt)
{
	const struct seg_params *params = attempt->params;

	if (attempt->obstacle == NAME_ABSENT && !params->timeout_ms)
		return seg_fail(attempt->fault, -ENOENT,
				"it does not exist: create it, or give a timeout to wait for it");
	if (attempt->obstacle == BEING_BUILT && params->intent == SEG_CREATE_ONLY)
		return seg_fail(attempt->fault, -EEXIST, "another process is creating it");
	return attempt->obstacle == FILE_EMPTY ? refuse_empty(attempt, -ETIMEDOUT) :
						 blame_creator(attempt);
}

/* Only ppoll() lets signals in for just the time that it sleeps, and so misses no handler. While
 * they are held, the kernel gives them to other threads. */
static bool signal_ends_nap(struct attempt *attempt, uint64_t nap)
{
	const struct timespec span = os_timespec(nap);

	os_signals_hold(&attempt->signals);
	return ppoll(NULL, 0, &span, &attempt->signals.before) < 0 && errno == EINTR;
}

static void let_go(struct seg *seg)
{
	drop_draft(seg);
	seg_release(seg);
	if (seg->mem)
		munmap(seg->mem, seg->mapped);
	os_file_ref_destroy(&seg->ref);
	seg->mem = NULL;
}

static int keep_trying(struct attempt *attempt)
{
	const uint64_t deadline = os_deadline(attempt->params->timeout_ms);
	const uint64_t grace = max_u64(deadline, os_deadline(REMOVAL_GRACE_MS));

	for (uint64_t since = 0;;) {
		const enum obstacle last = attempt->obstacle;
		int err;

		attempt->obstacle = NO_OBSTACLE;
		err = attempt->params->intent == SEG_REPLACE ? postpone(attempt, NAME_ABSENT) :
							       open_existing(attempt);
		if (attempt->obstacle == NAME_ABSENT && attempt->params->intent != SEG_OPEN_ONLY)
			err = stand_for_election(attempt);
		if (err)
			let_go(attempt->seg);
		if (err == -ENOSPC && attempt->may_sweep) {
			attempt->may_sweep = false;
			seg_make_room(attempt->params->path);
			continue;
		}
		if (attempt->obstacle == NO_OBSTACLE)
			return err;

		const uint64_t end = attempt->obstacle == NAME_IN_FLUX ? grace : deadline;
		const uint64_t now = os_now();

		if (now >= end)
			return give_up(attempt);
		if (!since || attempt->obstacle != last)
			since = now;

		const uint64_t nap = min_u64(FIRST_NAP + (now - since) / NAPS_PER_WAIT,
					     min_u64(LONGEST_NAP, end - now));

		if (!attempt->params->interruptible)
			since = seg_election_await(attempt->election, nap) ? 0 : since;
		else if (signal_ends_nap(attempt, nap))
			return seg_fail(attempt->fault, -EINTR, "a signal has ended the wait");
	}
}

static int open_in_dir(struct attempt *attempt)
{
	struct statfs fs;

	if (statfs(attempt->dir, &fs))
		return seg_fail_call(attempt->fault, -errno, "use its directory");
	if (fs.f_type == HUGETLBFS_MAGIC && attempt->size <= INT64_MAX)
		attempt->size = round_up(attempt->size, (uint64_t)fs.f_bsize);
	return keep_trying(attempt);
}

int seg_open(const struct seg_params *params, struct seg *seg, struct seg_fault *fault)
{
	const char *path = params->path;
	struct attempt attempt = { params,
				   seg,
				   fault,
				   strndup(path, (size_t)(seg_name_of(path) - path)),
				   seg_election_path(path, seg_name_hash(seg_name_of(path))),
				   params->size,
				   .may_sweep = true };
	int err;

	*seg = (struct seg){ .path = strdup(path), .holder = getpid() };
	err = seg->path && attempt.dir && attempt.election ?
		      open_in_dir(&attempt) :
		      seg_fail(fault, -ENOMEM, "out of memory");
	os_signals_release(&attempt.signals);
	free(attempt.dir);
	free(attempt.election);
	if (err)
		seg_close(seg);
	return err;
}

int seg_open_fd(const struct seg_params *params, int fd, struct seg *seg, struct seg_fault *fault)
{
	struct seg_fd_path own_path = seg_path_of_fd(fd);
	const struct attempt attempt = { params, seg, fault, own_path.chars };
	struct seg_file file = { params->path, fd };
	const int err = seg_file_describe(&file);

	*seg = (struct seg){ .path = strdup(params->path), .holder = getpid() };
	if (err || !seg->path)
		return seg_fail_call(fault, err ? err : -ENOMEM, "examine it");
	if (file.sealed && !params->read_only)
		return refuse_sealed(fault);
	/* One who could not open the file by name may still map it, but counts as no user. */
	seg_lock_hold(fd, SEG_LOCK_USERS, SEG_LOCK_USERS, &seg->pin);
	return map_and_reserve(&attempt, &file, !params->read_only);
}

static int attach_file(const struct seg_file *file, size_t head, bool any_owner, struct seg *seg,
		       struct seg_fault *fault)
{
	int err;

	if (file->owner != geteuid() && !any_owner)
		return refuse_owner(fault, file);
	if (seg_file_is_stale(file)) {
		seg_file_remove(file, SEG_IF_STALE);
		return seg_fail(fault, -ESTALE, "its process has died");
	}
	if (file->size < head || !file->allocated)
		return seg_fail(fault, -EPROTO,
				"its file has another layout: run one release in every process");
	seg->path = strdup(file->path);
	err = seg->path ? map_file(seg, file, head, PROT_READ | PROT_WRITE, false) : -ENOMEM;
	return err ? seg_fail_call(fault, err, "map it") : 0;
}

int seg_attach(const char *path, size_t head, bool any_owner, struct seg *seg,
	       struct seg_fault *fault)
{
	struct seg_file file;
	int err = seg_file_open(&file, path, O_RDWR);

	*seg = (struct seg){ 0 };
	if (err)
		return seg_fail_call(fault, err, "open it");
	err = attach_file(&file, head, any_owner, seg, fault);
	close(file.fd);
	if (err)
		seg_close(seg);
	return err;
}

void seg_release(struct seg *seg)
{
	/* A forked child has no pin, and something else may be mapped in its place. */
	if (!seg->pin.start || seg->holder != getpid())
		return;
	seg_marker_restore(seg);
	os_unmap(&seg->pin);
	seg->pin.start = NULL;
	if (seg_probe(seg->path, &seg->id) != SEG_ABSENT)
		return;
	seg_marker_remove(seg->path, &seg->id, seg->life);
	if (seg->life == SEG_WITH_LIVENESS && access(seg->path, F_OK))
		seg_fifo_remove(seg->path, geteuid());
}

void seg_close(struct seg *seg)
{
	let_go(seg);
	free(seg->path);
	seg->path = NULL;
}

int seg_reopen(const struct seg *seg, int flags)
{
	struct seg_file file;
	int err;

	if (seg->draft)
		return seg_open_path(seg_path_of_fd(seg->draft->file.fd).chars, flags);
	err = seg_file_open(&file, seg->path, flags);
	if (err)
		return err == -ENOENT ? -ESTALE : err;
	if (!memcmp(&file.id, &seg->id, sizeof(file.id)))
		return file.fd;
	close(file.fd);
	return -ESTALE;
}
