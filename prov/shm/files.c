/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/files.h"

#include "base/text.h"
#include "shm/os/clock.h"
#include "shm/wire/port.h"
#include "shm/wire/regions.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CREATE_TIMEOUT_MS 5000
/* Enough for the lanes of 180 processes, all to all. */
#define AMPLE_ROOM (256 * MIB)

static struct {
	pthread_mutex_t mutex;
	struct list files;
	pthread_once_t once;
} held = { PTHREAD_MUTEX_INITIALIZER, { &held.files, &held.files }, PTHREAD_ONCE_INIT };

static _Atomic uint64_t last_sweep;

void shm_alert(const char *format, ...)
{
	static atomic_flag shown = ATOMIC_FLAG_INIT;
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (fi_log_enabled(&util_provider, FI_LOG_WARN, FI_LOG_CORE))
		util_warn(FI_LOG_CORE, "%s", text);
	else if (!atomic_flag_test_and_set(&shown))
		fprintf(stderr, "libfabric-shm: %s\n", text);
}

struct shm_path shm_path_of(enum wire_magic magic, uint64_t id, const char *suffix)
{
	struct shm_path path;

	snprintf(path.chars, sizeof(path.chars), "%s/" WIRE_FILE_PREFIX "%s.%016" PRIx64 "%s",
		 shm_env.dir, wire_file_kind(magic), id, suffix);
	return path;
}

/* A child holds none of its parent's files, whatever another thread was doing at the fork. */
static void forget_parents_files(void)
{
	pthread_mutex_init(&held.mutex, NULL);
	list_init(&held.files);
	last_sweep = 0;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parents_files);
}

int shm_file_open(struct shm_file *file, enum wire_magic magic, uint64_t id,
		  struct seg_request request, struct seg_fault *fault)
{
	const struct shm_path path = shm_path_of(magic, id, "");
	int err;

	request.path = path.chars;
	request.timeout_ms = request.intent == SEG_OPEN_ONLY ? 0 : CREATE_TIMEOUT_MS;
	err = seg_open(&request, &file->seg, fault);
	if (err == -ENOSPC) {
		shm_files_sweep();
		err = seg_open(&request, &file->seg, fault);
	}
	if (err)
		return err;
	pthread_once(&held.once, watch_forks);
	pthread_mutex_lock(&held.mutex);
	list_append(&held.files, &file->link);
	pthread_mutex_unlock(&held.mutex);
	return 0;
}

int shm_file_failed(int err, const struct seg_fault *fault)
{
	shm_alert("in %s: %s; or set FI_SHM_DIR to a writable tmpfs directory with room",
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
	if (file->seg.life == SEG_BEACON)
		atomic_store(&header->alive, 0);
	seg_release(&file->seg);
}

void shm_file_close(struct shm_file *file)
{
	pthread_mutex_lock(&held.mutex);
	withdraw(file);
	pthread_mutex_unlock(&held.mutex);
	seg_close(&file->seg);
}

void shm_files_withdraw(void)
{
	pthread_mutex_lock(&held.mutex);
	list_for_each (at, &held.files)
		withdraw(owner_of(at, struct shm_file, link));
	pthread_mutex_unlock(&held.mutex);
	if (last_sweep)
		shm_files_sweep();
}

void shm_files_sweep(void)
{
	pthread_once(&held.once, watch_forks);
	last_sweep = os_now();
	seg_sweep(shm_env.dir, NULL, NULL);
}

void shm_files_sweep_if_due(void)
{
	if (!last_sweep || os_now() - last_sweep > SECOND)
		shm_files_sweep();
}

bool shm_files_have_room(void)
{
	const struct os_room room = os_room_in(shm_env.dir);

	return room.free > min_u64(AMPLE_ROOM, room.total - room.total / 4);
}

void shm_views_init(struct shm_views *views)
{
	pthread_mutex_init(&views->mutex, NULL);
	util_table_init(&views->table);
}

void shm_views_destroy(struct shm_views *views)
{
	util_table_clear(&views->table);
	pthread_mutex_destroy(&views->mutex);
}

static int map_view(struct shm_view *view, enum wire_magic magic, uint64_t id,
		    struct seg_fault *fault)
{
	const bool is_port = magic == WIRE_PORT_MAGIC;
	const size_t size = is_port ? WIRE_PORT_SIZE : sizeof(struct wire_regions);
	int err = seg_visit(shm_path_of(magic, id, "").chars, size, &view->seg, fault);

	if (err)
		return err;
	err = os_reserve(view->seg.mem, is_port ? sizeof(struct wire_port) : size);
	if (err) {
		strcpy(fault->text, "there is no memory to map it");
	} else if (!wire_header_fits(view->seg.mem, magic, size)) {
		strcpy(fault->text, "its file is damaged or has another layout version: run one "
				    "release in every process");
		err = -EPROTO;
	} else if (!atomic_load(&((struct wire_header *)view->seg.mem)->alive)) {
		strcpy(fault->text, "it has closed");
		err = -ESTALE;
	}
	if (err)
		seg_close(&view->seg);
	return err;
}

/* A view whose name has gone, or is another file's, is of use only to those who have it. */
static struct shm_view *find_view(struct shm_views *views, uint64_t id)
{
	struct util_node *node = util_table_find(&views->table, id, NULL);
	struct shm_view *view;

	if (!node)
		return NULL;
	view = owner_of(node, struct shm_view, node);
	if (seg_probe(view->seg.path, &view->seg.id) == SEG_ALIVE)
		return view;
	util_table_remove(&views->table, node);
	return NULL;
}

static int add_view(struct shm_views *views, enum wire_magic magic, uint64_t id,
		    struct shm_view **result, struct seg_fault *fault)
{
	struct shm_view *view = calloc(1, sizeof(*view));
	const int err = view ? map_view(view, magic, id, fault) : -ENOMEM;

	if (!view)
		strcpy(fault->text, "out of memory");
	if (err) {
		free(view);
		return err;
	}
	util_table_insert(&views->table, &view->node, id);
	*result = view;
	return 0;
}

int shm_view_open(struct shm_views *views, enum wire_magic magic, uint64_t id,
		  struct shm_view **view, struct seg_fault *fault)
{
	int err = 0;

	pthread_mutex_lock(&views->mutex);
	*view = find_view(views, id);
	if (!*view)
		err = add_view(views, magic, id, view, fault);
	if (*view)
		(*view)->users++;
	pthread_mutex_unlock(&views->mutex);
	return err;
}

void shm_view_close(struct shm_views *views, struct shm_view *view)
{
	pthread_mutex_lock(&views->mutex);
	if (!--view->users) {
		if (list_linked(&view->node.link))
			util_table_remove(&views->table, &view->node);
		seg_close(&view->seg);
		free(view);
	}
	pthread_mutex_unlock(&views->mutex);
}

bool shm_view_is_alive(struct shm_view *view, const struct os_process *self,
		       const struct os_process *owner, uint64_t max_age)
{
	struct wire_header *header = view->seg.mem;
	const uint64_t now = os_coarse_now();

	if (load_acquire(&header->alive) && now - load_relaxed(&view->probed_at) >= max_age) {
		const enum seg_state state = seg_probe(view->seg.path, &view->seg.id);

		/* If somebody has deleted the file, its lock cannot be seen, and the pid must do.
		 */
		if (state == SEG_STALE ||
		    (state == SEG_ABSENT && os_process_fate(self, owner) == OS_ENDED))
			store_release(&header->alive, 0);
		store_relaxed(&view->probed_at, now);
	}
	return load_acquire(&header->alive);
}
