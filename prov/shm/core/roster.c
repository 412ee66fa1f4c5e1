/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/roster.h"

#include "base/hash.h"
#include "wire/mr.h"

#include <stdlib.h>
#include <sys/stat.h>

/* A process that is stopped while it creates the roster must not keep others from starting. */
#define ENTRY_TIMEOUT_MS 1000

struct roster {
	struct roster *older;
	uint64_t id;
	struct shm_file file;
	int fd;
	struct os_mapping pin;
};

/* A child starts with zeros: it holds none of its parent's locks. */
static struct rosters {
	pthread_mutex_t mutex;
	size_t users;
	uint64_t place;
	struct roster *newest;
} * own;

/* Leak checkers do not search that memory, and would blame a program that exits without a close. */
static const struct roster *volatile newest_for_leak_checkers;

bool shm_rosters_init(void)
{
	if (!own)
		own = os_unforked_memory(sizeof(*own));
	return own;
}

static struct roster *find(uint64_t id)
{
	struct roster *roster = own->newest;

	while (roster && roster->id != id)
		roster = roster->older;
	return roster;
}

static void leave(struct roster *roster)
{
	struct stat status;

	/* The program may have closed the descriptor, and have another file under its number. */
	if (fstat(roster->fd, &status) || status.st_ino == roster->file.seg.id.inode)
		close(roster->fd);
	if (roster->pin.start)
		os_unmap(&roster->pin);
	shm_file_close(&roster->file);
	free(roster);
}

static void enter_named(void)
{
	const struct seg_params params = { .size = sizeof(struct wire_roster),
					   .life = SEG_WHILE_USED,
					   .timeout_ms = ENTRY_TIMEOUT_MS };
	struct roster *roster = calloc(1, sizeof(*roster));
	struct seg_fault fault;

	if (!roster || (!own->place && os_random(&own->place)) ||
	    shm_file_open(&roster->file, WIRE_ROSTER_MAGIC, shm_files_namespace(), params,
			  &fault)) {
		free(roster);
		return;
	}
	roster->fd = seg_reopen(&roster->file.seg, O_RDONLY);
	if (roster->fd < 0 || seg_place_hold(roster->fd, SEG_PLACE(own->place), &roster->pin)) {
		leave(roster);
		return;
	}
	roster->id = hash_mix(roster->file.seg.id.inode, roster->file.seg.id.birth) | 1;
	roster->older = own->newest;
	newest_for_leak_checkers = own->newest = roster;
}

static bool has_name(const struct roster *roster)
{
	return roster && seg_probe(roster->file.seg.path, &roster->file.seg.id) != SEG_ABSENT;
}

struct wire_life shm_roster_enter(uint64_t wanted)
{
	OS_UNCANCELLED;
	struct wire_life life = { 0 };

	pthread_mutex_lock(&own->mutex);
	if (!find(wanted) && !has_name(own->newest))
		enter_named();
	if (own->newest)
		life = (struct wire_life){ find(wanted) ? wanted : own->newest->id, own->place };
	pthread_mutex_unlock(&own->mutex);
	return life;
}

enum seg_state shm_roster_probe(const struct wire_life *life)
{
	pthread_mutex_lock(&own->mutex);
	const struct roster *roster = find(life->roster);
	const enum seg_state state =
		roster ? seg_place_probe(roster->fd, &roster->file.seg.id, SEG_PLACE(life->place)) :
			 SEG_UNKNOWN;

	pthread_mutex_unlock(&own->mutex);
	return state;
}

bool shm_lives(const struct wire_life *life, uint64_t port_id)
{
	enum seg_state state = shm_roster_probe(life);

	if (state == SEG_UNKNOWN)
		state = shm_port_probe(port_id);
	return state == SEG_ALIVE || state == SEG_UNKNOWN;
}

static _Atomic uint8_t *mark_of(const struct roster *roster, uint64_t table_id)
{
	struct wire_roster *shared = roster->file.seg.mem;

	return &shared->unsigned_visits[table_id / 2 % ARRAY_SIZE(shared->unsigned_visits)];
}

void shm_roster_mark_table(uint64_t table_id)
{
	pthread_mutex_lock(&own->mutex);
	for (const struct roster *roster = own->newest; roster; roster = roster->older)
		atomic_store(mark_of(roster, table_id), 1);
	pthread_mutex_unlock(&own->mutex);
}

bool shm_roster_has_mark(uint64_t table_id)
{
	bool marked = false;

	pthread_mutex_lock(&own->mutex);
	for (const struct roster *roster = own->newest; roster; roster = roster->older)
		marked |= atomic_load(mark_of(roster, table_id));
	pthread_mutex_unlock(&own->mutex);
	return marked;
}

void shm_rosters_retain(void)
{
	pthread_mutex_lock(&own->mutex);
	own->users++;
	pthread_mutex_unlock(&own->mutex);
}

void shm_rosters_release(void)
{
	OS_UNCANCELLED;

	pthread_mutex_lock(&own->mutex);
	for (own->users--; !own->users && own->newest;) {
		struct roster *roster = own->newest;

		own->newest = roster->older;
		leave(roster);
	}
	pthread_mutex_unlock(&own->mutex);
}
