/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libfi_shm: the public face of this folder. It checks arguments and words the messages. */
#include "segment/library.h"

#include "base/text.h"
#include "segment/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INTENTS (FI_SHM_SEG_CREATE_ONLY | FI_SHM_SEG_OPEN_ONLY | FI_SHM_SEG_REPLACE)
#define LIVES (FI_SHM_SEG_TIE_TO_CREATOR | FI_SHM_SEG_KEEP)
#define PLACEMENTS (FI_SHM_SEG_INTERLEAVE | FI_SHM_SEG_ON_NODE)
#define KNOWN_FLAGS (2 * FI_SHM_SEG_PREFIX - 1)
/* Leaves room in a path for the marker's name, which may be longer than the segment's. */
#define LONGEST_PATH (PATH_MAX - 128)

struct fi_shm_seg {
	struct seg seg;
	bool read_only;
	bool sparse;
	_Atomic int fd;
	char name[];
};

static _Thread_local char message[sizeof(struct seg_fault) + NAME_MAX + 32];

static int report(int err, const char *name, const char *cause)
{
	snprintf(message, sizeof(message), "segment \"%.255s\": %.511s",
		 text_printable(name ? name : "").chars, cause);
	return err;
}

static int refuse_null(const char *argument)
{
	snprintf(message, sizeof(message), "segment: the argument %s is NULL", argument);
	return -EINVAL;
}

const char *fi_shm_seg_errmsg(void)
{
	return message;
}

static int resolve(const char *name, char path[PATH_MAX])
{
	const char *last;
	bool is_key;

	if (!name)
		return refuse_null("name");
	last = seg_name_of(name);
	is_key = last == name + strspn(name, "/");
	if (!*last || !strcmp(last, ".") || !strcmp(last, ".."))
		return report(-EINVAL, name, "the name is empty, or a directory's");
	if (strlen(last) > NAME_MAX || strlen(name) > LONGEST_PATH)
		return report(-ENAMETOOLONG, name, "the name is too long: use at most 255 bytes");
	if (!is_key && *name != '/')
		return report(-EINVAL, name, "a name with a slash inside must be an absolute path");
	if (!strncmp(last, SEG_MARKER_PREFIX, strlen(SEG_MARKER_PREFIX)))
		return report(-EINVAL, name,
			      "names that start with " SEG_MARKER_PREFIX " are reserved");
	snprintf(path, PATH_MAX, "%s%s", is_key ? SEG_DEFAULT_DIR "/" : "", is_key ? last : name);
	return 0;
}

static int translate(const struct fi_shm_seg_attr *attr, struct seg_params *params)
{
	const uint64_t flags = attr->flags;

	if (!(flags & FI_SHM_SEG_OPEN_ONLY) &&
	    seg_life_by_name(seg_name_of(attr->name)) != SEG_FOREIGN)
		return report(-EINVAL, attr->name, "such names are the provider's: use another");
	if (flags & ~KNOWN_FLAGS)
		return report(-EINVAL, attr->name, "a flag is unknown to this release");
	if (__builtin_popcountll(flags & INTENTS) > 1 || (flags & LIVES) == LIVES ||
	    (flags & PLACEMENTS) == PLACEMENTS)
		return report(-EINVAL, attr->name, "two of the flags exclude each other");
	if (attr->mode & ~(mode_t)0777)
		return report(-EINVAL, attr->name, "the mode has bits beyond 0777");

	if ((flags & FI_SHM_SEG_ON_NODE) && attr->numa_node < 0)
		return report(-EINVAL, attr->name, "the NUMA node is negative");

	params->size = attr->size;
	params->timeout_ms = attr->timeout_ms;
	params->init = attr->init;
	params->arg = attr->arg;
	params->inherit = true;
	params->read_only = flags & FI_SHM_SEG_READ_ONLY;
	params->set_group = flags & FI_SHM_SEG_GROUP;
	params->group = attr->group;
	params->mode = !attr->mode && params->set_group ? 0660 : attr->mode;
	params->any_owner = flags & FI_SHM_SEG_ANY_OWNER;
	params->sparse = flags & FI_SHM_SEG_NO_RESERVE;
	params->interruptible = flags & FI_SHM_SEG_INTERRUPTIBLE;
	params->huge_pages = flags & FI_SHM_SEG_HUGE_PAGES;
	params->placed = flags & PLACEMENTS;
	params->numa_node = flags & FI_SHM_SEG_ON_NODE ? attr->numa_node : OS_ALL_NODES;
	params->prefix = flags & FI_SHM_SEG_PREFIX;
	if (flags & FI_SHM_SEG_REPLACE)
		params->intent = SEG_REPLACE;
	else if (flags & INTENTS)
		params->intent = flags & FI_SHM_SEG_OPEN_ONLY ? SEG_OPEN_ONLY : SEG_CREATE_ONLY;
	if (flags & LIVES)
		params->life = flags & FI_SHM_SEG_KEEP ? SEG_KEPT : SEG_WITH_CREATOR;
	return 0;
}

static int open_handle(const struct fi_shm_seg_attr *attr, bool hidden, struct fi_shm_seg **seg)
{
	char path[PATH_MAX];
	struct seg_params params = { .path = path, .life = SEG_WHILE_USED, .hidden = hidden };
	struct fi_shm_seg *handle;
	struct seg_fault fault;
	size_t name_size;
	int err;

	if (!attr || !seg)
		return refuse_null(attr ? "seg" : "attr");
	*seg = NULL;
	err = resolve(attr->name, path);
	if (!err)
		err = translate(attr, &params);
	if (err)
		return err;

	name_size = strlen(attr->name) + 1;
	handle = malloc(sizeof(*handle) + name_size);
	if (!handle)
		return report(-ENOMEM, attr->name, "out of memory");
	err = seg_open(&params, &handle->seg, &fault);
	if (err) {
		free(handle);
		return report(err, attr->name, fault.text);
	}
	handle->read_only = params.read_only;
	handle->sparse = params.sparse;
	atomic_init(&handle->fd, -1);
	memcpy(handle->name, attr->name, name_size);
	*seg = handle;
	return 0;
}

int fi_shm_seg_open(const struct fi_shm_seg_attr *attr, struct fi_shm_seg **seg)
{
	return open_handle(attr, false, seg);
}

int fi_shm_seg_begin(const struct fi_shm_seg_attr *attr, struct fi_shm_seg **seg)
{
	return open_handle(attr, true, seg);
}

int fi_shm_seg_publish(struct fi_shm_seg *seg)
{
	struct seg_fault fault;
	int err;

	if (!seg)
		return refuse_null("seg");
	err = seg_publish(&seg->seg, &fault);
	return err ? report(err, seg->name, fault.text) : 0;
}

int fi_shm_seg_open_fd(int fd, uint64_t flags, struct fi_shm_seg **seg)
{
	char path[PATH_MAX] = "";
	struct seg_params params = { .path = path,
				     .inherit = true,
				     .read_only = flags & FI_SHM_SEG_READ_ONLY,
				     .sparse = flags & FI_SHM_SEG_NO_RESERVE };
	struct fi_shm_seg *handle;
	struct seg_fault fault;
	int err;

	if (!seg)
		return refuse_null("seg");
	*seg = NULL;
	if (readlink(seg_path_of_fd(fd).chars, path, LONGEST_PATH) < 0)
		return report(-EBADF, "", "the descriptor is not open");
	if (flags & ~(FI_SHM_SEG_READ_ONLY | FI_SHM_SEG_NO_RESERVE))
		return report(-EINVAL, path, "a descriptor takes only READ_ONLY and NO_RESERVE");
	handle = malloc(sizeof(*handle) + strlen(path) + 1);
	if (!handle)
		return report(-ENOMEM, path, "out of memory");
	*handle = (struct fi_shm_seg){ .read_only = params.read_only,
				       .sparse = params.sparse,
				       .fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) };
	memcpy(handle->name, path, strlen(path) + 1);
	err = handle->fd < 0 ? seg_fail_call(&fault, -errno, "keep its descriptor") :
			       seg_open_fd(&params, handle->fd, &handle->seg, &fault);
	if (err) {
		fi_shm_seg_close(handle);
		return report(err, path, fault.text);
	}
	*seg = handle;
	return 0;
}

int fi_shm_seg_close(struct fi_shm_seg *seg)
{
	if (!seg)
		return refuse_null("seg");
	if (seg->fd >= 0)
		close(seg->fd);
	seg_close(&seg->seg);
	free(seg);
	return 0;
}

void *fi_shm_seg_addr(const struct fi_shm_seg *seg)
{
	return seg ? seg->seg.mem : NULL;
}

size_t fi_shm_seg_size(const struct fi_shm_seg *seg)
{
	return seg ? seg->seg.size : 0;
}

const char *fi_shm_seg_name(const struct fi_shm_seg *seg)
{
	return seg ? seg->name : NULL;
}

int fi_shm_seg_created(const struct fi_shm_seg *seg)
{
	return seg && seg->seg.created;
}

/* Opened on demand, so that a segment costs no descriptor otherwise. */
int fi_shm_seg_fd(struct fi_shm_seg *seg)
{
	int known;
	int fd;

	if (!seg)
		return refuse_null("seg");
	known = seg->fd;
	if (known >= 0)
		return known;
	fd = seg_reopen(&seg->seg, seg->read_only ? O_RDONLY : O_RDWR);
	if (fd == -ESTALE)
		return report(fd, seg->name,
			      "its name is gone: ask for the descriptor before that");
	if (fd < 0)
		return report(fd, seg->name, strerror(-fd));
	if (atomic_compare_exchange_strong(&seg->fd, &known, fd))
		return fd;
	close(fd);
	return known;
}

int seg_handle_take_fd(struct fi_shm_seg *seg)
{
	const int fd = fi_shm_seg_fd(seg);

	seg->fd = -1;
	return fd;
}

int fi_shm_seg_grow(struct fi_shm_seg *seg, size_t size)
{
	const int fd = fi_shm_seg_fd(seg);
	struct seg_fault fault;
	int err;

	if (fd < 0)
		return fd;
	err = seg_grow(&seg->seg, fd, size, seg->sparse, &fault);
	if (err == -ENOSPC) {
		seg_make_room(seg->seg.path);
		err = seg_grow(&seg->seg, fd, size, seg->sparse, &fault);
	}
	return err ? report(err, seg->name, fault.text) : 0;
}

int fi_shm_seg_seal(struct fi_shm_seg *seg)
{
	const int fd = fi_shm_seg_fd(seg);
	struct seg_fault fault;
	int err;

	if (fd < 0)
		return fd;
	err = seg_seal(&seg->seg, fd, &fault);
	return err ? report(err, seg->name, fault.text) : 0;
}

static int check_window(const struct fi_shm_seg *seg, size_t offset, size_t len)
{
	struct seg_fault fault;

	if (!len)
		return report(-EINVAL, seg->name, "a window cannot be empty");
	if (range_fits(offset, len, seg->seg.size))
		return 0;
	seg_fail(&fault, 0, "a window of %zu bytes at offset %zu is not within its %zu bytes", len,
		 offset, seg->seg.size);
	return report(-ENXIO, seg->name, fault.text);
}

/* The segment is mapped whole, so a window is a checked view, and needs neither name nor file. */
int fi_shm_seg_map(struct fi_shm_seg *seg, size_t offset, size_t len, void **addr)
{
	int err;

	if (!seg || !addr)
		return refuse_null(seg ? "addr" : "seg");
	err = check_window(seg, offset, len);
	*addr = err ? NULL : (char *)seg->seg.mem + offset;
	return err;
}

int fi_shm_seg_unmap(struct fi_shm_seg *seg, void *addr, size_t len)
{
	if (!seg || !addr)
		return refuse_null(seg ? "addr" : "seg");
	return check_window(seg, (uintptr_t)addr - (uintptr_t)seg->seg.mem, len);
}

int fi_shm_seg_exists(const char *name)
{
	char path[PATH_MAX];
	enum seg_state state;
	const int err = resolve(name, path);

	if (err)
		return err;
	state = seg_probe(path, NULL);
	if (state == SEG_UNKNOWN)
		return !faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW);
	return state == SEG_ALIVE;
}

int fi_shm_seg_unlink(const char *name)
{
	char path[PATH_MAX];
	struct seg_fault fault;
	int err = resolve(name, path);

	if (err)
		return err;
	err = seg_unlink(path, &fault);
	return err ? report(err, name, fault.text) : 0;
}

static void count_one(const struct seg_entry *entry, void *count)
{
	(void)entry;
	++*(int *)count;
}

int fi_shm_seg_sweep(const char *dir)
{
	int count = 0;
	const int err = seg_sweep(dir ? dir : SEG_DEFAULT_DIR, SEG_THIS_USER, count_one, &count);

	return err ? report(err, dir, strerror(-err)) : count;
}
