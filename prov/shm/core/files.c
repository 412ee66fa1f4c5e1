/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/files.h"

#include "base/text.h"
#include "os/clock.h"
#include "os/wake.h"
#include "util/core.h"
#include "wire/port.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CREATE_TIMEOUT_MS 5000
#define READS_PER_STEP 8
#define TIME_PER_STEP (200 * MICROSECOND)
#define TIME_BETWEEN_SWEEPS (250 * MILLISECOND)
/* Enough for the lanes of 180 processes, all to all. */
#define AMPLE_ROOM (256 * MIB)
/* Of vm.max_map_count: one in this many may be optional, and one in that many is never taken. */
#define OPTIONAL_SHARE 4
#define PROGRAMS_SHARE 16
#define USUAL_MAP_COUNT 65530
/* A head, the page through which the rest is reached, and the pin of its lock. */
#define MAPPINGS_PER_FILE 3
/* Its port, the first two of the peer's, and a lane and an extent each way. */
#define MAPPINGS_PER_CONNECTION 9

static long most_mappings;

/* A child starts with zeros: it holds none of its parent's files. */
static struct own_files {
	pthread_mutex_t mutex;
	struct list files;
	_Atomic long mappings;
	_Atomic long extents;
	_Atomic uint64_t last_sweep;
	/* A sweep that goes on within polls. */
	struct {
		pthread_mutex_t mutex;
		_Atomic bool asked;
		/* The directory, or at most 0 between sweeps. */
		_Atomic int fd;
		uint64_t next_step;
	} slow;
} * own;

struct shm_path shm_path_of(enum wire_magic magic, uint64_t id, const char *suffix)
{
	struct shm_path path;
	char *at = stpcpy(stpcpy(path.chars, shm_env.dir), "/" WIRE_FILE_PREFIX);

	/* Not snprintf(), which takes 2 KiB of stack. */
	at = stpcpy(stpcpy(at, wire_file_kind(magic)), ".");
	for (int shift = 60; shift >= 0; shift -= 4)
		*at++ = "0123456789abcdef"[id >> shift & 0xf];
	stpcpy(at, suffix);
	return path;
}

bool shm_files_init(void)
{
	char text[32];

	os_read_small_file("/proc/sys/vm/max_map_count", text, sizeof(text));
	most_mappings = *text ? strtol(text, NULL, 10) : USUAL_MAP_COUNT;
	if (!own)
		own = os_unforked_memory(sizeof(*own));
	return own;
}

/* A signal's handler may call exit(), which takes this lock. So none runs under it. */
static void lock_files(struct os_signals *signals)
{
	signals->held = false;
	os_signals_hold(signals);
	pthread_mutex_lock(&own->mutex);
	if (!own->files.next)
		list_init(&own->files);
}

static void unlock_files(struct os_signals *signals)
{
	pthread_mutex_unlock(&own->mutex);
	os_signals_release(signals);
}

/* Removes what this user's dead processes left. */
static void sweep(void)
{
	OS_UNCANCELLED;

	own->last_sweep = os_now();
	seg_sweep(shm_env.dir, shm_env.has_group ? SEG_ALL_USERS : SEG_THIS_USER, NULL, NULL);
}

/* Not sticky, so that members can remove what dead members leave. */
#define GROUP_DIR_MODE (S_ISGID | 0770)

static const char *make_group_dir(void)
{
	struct stat status;

	if (geteuid() && getegid() != shm_env.group && !group_member(shm_env.group))
		return "this process is not in that group: add its user, and log in again";
	if (!mkdir(shm_env.dir, 0700) &&
	    (lchown(shm_env.dir, (uid_t)-1, shm_env.group) || chmod(shm_env.dir, GROUP_DIR_MODE)))
		return "its directory cannot be given to the group";
	/* Another member may be between those steps. */
	for (const uint64_t end = os_now() + SECOND; !lstat(shm_env.dir, &status);
	     os_nap(MILLISECOND)) {
		if (status.st_mode == (S_IFDIR | GROUP_DIR_MODE) && status.st_gid == shm_env.group)
			return NULL;
		if (os_now() > end)
			return "its directory has another group or mode: have its owner remove it";
	}
	return "its directory cannot be made: check FI_SHM_DIR";
}

int shm_files_prepare(void)
{
	const char *fault =
		shm_env.has_group && !shm_env.group_fault ? make_group_dir() : shm_env.group_fault;

	if (fault)
		util_alert("cannot use FI_SHM_GROUP in %s: %s", text_printable(shm_env.dir).chars,
			   fault);
	return fault ? -FI_EACCES : 0;
}

uint64_t shm_files_namespace(void)
{
	return shm_env.has_group ? UINT64_MAX : os_outer_uid();
}

static int init_header(void *mem, size_t size, void *magic)
{
	wire_header_init(mem, *(const enum wire_magic *)magic, size);
	return 0;
}

int shm_file_open(struct shm_file *file, enum wire_magic magic, uint64_t id,
		  struct seg_params params, struct seg_fault *fault)
{
	OS_UNCANCELLED;
	const struct shm_path path = shm_path_of(magic, id, "");
	struct os_signals signals;
	int err;

	params.path = path.chars;
	params.arg = params.init ? params.arg : &magic;
	params.init = params.init ? params.init : init_header;
	params.any_owner = params.set_group = shm_env.has_group;
	params.group = shm_env.group;
	params.mode = shm_env.has_group ? 0660 : 0600;
	if (!params.timeout_ms && params.intent != SEG_OPEN_ONLY)
		params.timeout_ms = CREATE_TIMEOUT_MS;
	err = shm_mappings_take(MAPPINGS_PER_FILE, fault);
	if (err)
		return err;
	err = seg_open(&params, &file->seg, fault);
	if (err == -ENOSPC) {
		sweep();
		err = seg_open(&params, &file->seg, fault);
	}
	if (err) {
		shm_mappings_count(-MAPPINGS_PER_FILE);
		return err;
	}
	lock_files(&signals);
	list_append(&own->files, &file->link);
	unlock_files(&signals);
	return 0;
}

COLD int shm_file_failed(int err, const struct seg_fault *fault)
{
	const bool is_own_limit =
		err == -EDQUOT || err == -ENOMEM || err == -EMFILE || err == -EFBIG;

	util_alert("in %s: %s%s", text_printable(shm_env.dir).chars, fault->text,
		   is_own_limit ? "" :
				  "; or set FI_SHM_DIR to a writable tmpfs directory with room");
	return err == -EDQUOT ? -FI_ENOMEM : err;
}

static void withdraw(struct shm_file *file)
{
	struct wire_header *header = file->seg.mem;

	if (!list_linked(&file->link))
		return;
	list_remove(&file->link);
	if (header->magic == WIRE_PORT_MAGIC)
		atomic_fetch_or(&((struct wire_port *)file->seg.mem)->features, WIRE_CLOSED);
	if (file->seg.life == SEG_WITH_LIVENESS)
		atomic_store(&header->alive, 0);
	seg_release(&file->seg);
}

void shm_file_close(struct shm_file *file)
{
	OS_UNCANCELLED;
	struct os_signals signals;

	lock_files(&signals);
	withdraw(file);
	unlock_files(&signals);
	seg_close(&file->seg);
	shm_mappings_count(-MAPPINGS_PER_FILE);
}

void shm_files_withdraw(void)
{
	OS_UNCANCELLED;
	struct os_signals signals;

	lock_files(&signals);
	list_for_each (at, &own->files)
		withdraw(container_of(at, struct shm_file, link));
	unlock_files(&signals);
	if (own->last_sweep)
		sweep();
}

void shm_files_sweep_if_due(void)
{
	if (!own->last_sweep || os_now() - own->last_sweep > SECOND)
		sweep();
}

void shm_files_ask_for_sweep(void)
{
	own->slow.asked = true;
}

/* Removes the dead among the next few entries. False at the directory's end. */
static NOINLINE bool sweep_entries(uint64_t end)
{
	/* These are under the mutex too. */
	static alignas(struct dirent64) char entries[4 * KIB];
	static struct shm_path path;
	static ssize_t at, len;

	for (int reads = 0; os_now() < end && (at < len || reads++ < READS_PER_STEP);) {
		if (at >= len) {
			at = 0;
			len = getdirentries64(own->slow.fd, entries, sizeof(entries),
					      &(off64_t){ 0 });
		}
		if (len <= 0)
			return false;

		const struct dirent64 *entry = (const void *)(entries + at);

		at += entry->d_reclen;
		if (entry->d_type != DT_FIFO &&
		    !strncmp(entry->d_name, WIRE_FILE_PREFIX, strlen(WIRE_FILE_PREFIX))) {
			snprintf(path.chars, sizeof(path.chars), "%s/%.60s", shm_env.dir,
				 entry->d_name);
			seg_probe(path.chars, NULL);
		}
	}
	return true;
}

bool shm_files_sweep_some(uint64_t now)
{
	if ((!own->slow.asked && own->slow.fd <= 0) || pthread_mutex_trylock(&own->slow.mutex))
		return false;
	if (now >= own->slow.next_step) {
		OS_UNCANCELLED;

		if (own->slow.fd <= 0 && atomic_exchange(&own->slow.asked, false))
			own->slow.fd = os_above_stdio(
				open(shm_env.dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
		own->slow.next_step = now + 1;
		if (own->slow.fd > 0 && !sweep_entries(os_now() + TIME_PER_STEP)) {
			close(atomic_exchange(&own->slow.fd, -1));
			own->slow.next_step = now + TIME_BETWEEN_SWEEPS;
		}
	}
	pthread_mutex_unlock(&own->slow.mutex);
	return own->slow.asked || own->slow.fd > 0;
}

bool shm_files_have_room(void)
{
	const struct os_room room = os_room_in(shm_env.dir);

	return room.free > min_u64(AMPLE_ROOM, room.total - room.total / 4);
}

long shm_mappings_left(enum shm_need need)
{
	return (need == SHM_OPTIONAL ? most_mappings / OPTIONAL_SHARE :
				       most_mappings - most_mappings / PROGRAMS_SHARE) -
	       load_relaxed(&own->mappings);
}

void shm_mappings_count(long taken)
{
	own->mappings += taken;
}

void shm_extents_count(long taken)
{
	own->extents += taken;
	shm_mappings_count(taken);
}

bool shm_extents_are_left(void)
{
	return load_relaxed(&own->extents) < most_mappings / PROGRAMS_SHARE &&
	       shm_mappings_left(SHM_ESSENTIAL) > 0;
}

int shm_mappings_take(long count, struct seg_fault *fault)
{
	if (shm_mappings_left(SHM_ESSENTIAL) < count) {
		strcpy(fault->text,
		       "this process has too many endpoints and peers for its mappings: "
		       "close some, or raise vm.max_map_count");
		return -EDQUOT;
	}
	shm_mappings_count(count);
	return 0;
}

size_t shm_most_endpoints(void)
{
	return (size_t)most_mappings / MAPPINGS_PER_CONNECTION;
}
