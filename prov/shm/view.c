/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/view.h"

#include "shm/os/clock.h"
#include "shm/wire/port.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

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

static int map_view(struct shm_view *view, enum wire_magic magic, uint64_t id, size_t size,
		    struct seg_fault *fault)
{
	const bool is_port = magic == WIRE_PORT_MAGIC;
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

static int add_view(struct shm_views *views, enum wire_magic magic, uint64_t id, size_t size,
		    struct shm_view **result, struct seg_fault *fault)
{
	struct shm_view *view = calloc(1, sizeof(*view));
	const int err = view ? map_view(view, magic, id, size, fault) : -ENOMEM;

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

int shm_view_open(struct shm_views *views, enum wire_magic magic, uint64_t id, size_t size,
		  struct shm_view **view, struct seg_fault *fault)
{
	int err = 0;

	pthread_mutex_lock(&views->mutex);
	*view = find_view(views, id);
	if (!*view)
		err = add_view(views, magic, id, size, view, fault);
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

		/* Of a deleted file, or without a descriptor, the lock cannot be seen. */
		if (state == SEG_STALE ||
		    (state != SEG_ALIVE && os_process_fate(self, owner) == OS_ENDED))
			store_release(&header->alive, 0);
		store_relaxed(&view->probed_at, now);
	}
	return load_acquire(&header->alive);
}
