/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/files.h"

#include "base/text.h"
#include "os/clock.h"
#include "os/wake.h"
#include "util/core.h"
#include "wire/mr.h"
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

/* A child starts with zeros: it holds none of its parent's files. */
static struct own_files {
	pthread_mutex_t mutex;
	struct list files;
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
	params.timeout_ms = params.intent == SEG_OPEN_ONLY ? 0 : CREATE_TIMEOUT_MS;
	err = seg_open(&params, &file->seg, fault);
	if (err == -ENOSPC) {
		sweep();
		err = seg_open(&params, &file->seg, fault);
	}
	if (err)
		return err;
	lock_files(&signals);
	list_append(&own->files, &file->link);
	unlock_files(&signals);
	return 0;
}

COLD int shm_file_failed(int err, const struct seg_fault *fault)
{
	util_alert("in %s: %s; or set FI_SHM_DIR to a writable tmpfs directory with room",
		   text_printable(shm_env.dir).chars, fault->text);
	return err;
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

void shm_seg_cache_init(struct shm_seg_cache *seg_cache)
{
	pthread_mutex_init(&seg_cache->mutex, NULL);
	util_table_init(&seg_cache->table);
}

void shm_seg_cache_destroy(struct shm_seg_cache *seg_cache)
{
	util_table_clear(&seg_cache->table);
	pthread_mutex_destroy(&seg_cache->mutex);
}

static NOINLINE int map_segment(struct shm_seg_map *map, enum wire_magic magic, uint64_t id,
				struct seg_fault *fault)
{
	const bool is_port = magic == WIRE_PORT_MAGIC;
	const size_t size = is_port ? WIRE_PORT_SIZE : WIRE_MR_FILE_SIZE;
	int err = seg_attach(shm_path_of(magic, id, "").chars, size,
			     is_port ? WIRE_HEAD_SIZE : sizeof(struct wire_mr_table),
			     shm_env.has_group, &map->seg, fault);

	if (err)
		return err;
	err = os_reserve(map->seg.mem, sizeof(struct wire_port));
	if (err) {
		strcpy(fault->text, "there is no memory to map it");
	} else if (!wire_header_fits(map->seg.mem, magic, size)) {
		strcpy(fault->text, "its file is damaged or has another layout version: run one "
				    "release in every process");
		err = -EPROTO;
	} else if (!atomic_load(&((struct wire_header *)map->seg.mem)->alive)) {
		strcpy(fault->text, "it has closed");
		err = -ESTALE;
	}
	if (err)
		seg_close(&map->seg);
	return err;
}

/* A mapping whose name has gone, or is another file's, is of use only to those who have it. */
static struct shm_seg_map *find_map(struct shm_seg_cache *seg_cache, uint64_t id)
{
	struct util_node *node = util_table_find(&seg_cache->table, id, NULL);
	struct shm_seg_map *map;

	if (!node)
		return NULL;
	map = container_of(node, struct shm_seg_map, node);
	if (seg_probe(map->seg.path, &map->seg.id) == SEG_ALIVE)
		return map;
	util_table_remove(&seg_cache->table, node);
	return NULL;
}

static int add_map(struct shm_seg_cache *seg_cache, enum wire_magic magic, uint64_t id,
		   struct shm_seg_map **result, struct seg_fault *fault)
{
	struct shm_seg_map *map = calloc(1, sizeof(*map));
	const int err = map ? map_segment(map, magic, id, fault) : -ENOMEM;

	if (!map)
		strcpy(fault->text, "out of memory");
	if (err) {
		free(map);
		return err;
	}
	util_table_insert(&seg_cache->table, &map->node, id);
	*result = map;
	return 0;
}

int shm_seg_map_open(struct shm_seg_cache *seg_cache, enum wire_magic magic, uint64_t id,
		     struct shm_seg_map **map, struct seg_fault *fault)
{
	OS_UNCANCELLED;
	int err = 0;

	pthread_mutex_lock(&seg_cache->mutex);
	*map = find_map(seg_cache, id);
	if (!*map)
		err = add_map(seg_cache, magic, id, map, fault);
	if (*map)
		(*map)->users++;
	pthread_mutex_unlock(&seg_cache->mutex);
	return err;
}

void shm_seg_map_close(struct shm_seg_cache *seg_cache, struct shm_seg_map *map)
{
	OS_UNCANCELLED;

	pthread_mutex_lock(&seg_cache->mutex);
	if (!--map->users) {
		if (list_linked(&map->node.link))
			util_table_remove(&seg_cache->table, &map->node);
		seg_close(&map->seg);
		free(map);
	}
	pthread_mutex_unlock(&seg_cache->mutex);
}

bool shm_seg_map_is_alive(struct shm_seg_map *map, const struct os_process *self,
			  const struct os_process *owner, uint64_t max_age)
{
	struct wire_port *port = map->seg.mem;
	const uint64_t now = os_coarse_now();

	if (!load_acquire(&port->header.alive) ||
	    now - load_relaxed(&port->seen_alive_at) < max_age)
		return load_acquire(&port->header.alive);
	OS_UNCANCELLED;
	const enum seg_state state = seg_probe(map->seg.path, &map->seg.id);

	/* Of a deleted file, or without a descriptor, the lock cannot be seen. */
	if (state == SEG_STALE || (state != SEG_ALIVE && os_process_fate(self, owner) == OS_ENDED))
		store_release(&port->header.alive, 0);
	else
		store_relaxed(&port->seen_alive_at, now);
	return load_acquire(&port->header.alive);
}
