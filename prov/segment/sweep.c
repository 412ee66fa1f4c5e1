/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finding out what is alive, and removing what is not. */
#include "os/clock.h"
#include "segment/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNLINK_TIMEOUT_MS 1000

/* In a directory that all can write, a second link may be a trick to have us write to the file. */
static bool may_remove(const struct seg_file *file)
{
	struct stat status;

	return file->owner == geteuid() || (!fstat(file->fd, &status) && status.st_nlink == 1);
}

enum seg_state seg_probe(const char *path, const struct seg_id *id)
{
	enum seg_state state = SEG_ALIVE;
	struct seg_file file;
	int err = seg_file_open(&file, path, O_RDWR);

	if (err == -EACCES || err == -EROFS)
		err = seg_file_open(&file, path, O_RDONLY);
	if (err)
		return err == -ENOENT ? SEG_ABSENT : SEG_UNKNOWN;
	if (id && memcmp(id, &file.id, sizeof(*id)) != 0) {
		state = SEG_ABSENT;
	} else if (seg_file_is_stale(&file)) {
		/* A new user may get in first. */
		const bool removed = may_remove(&file) && !seg_file_remove(&file, SEG_IF_STALE);

		state = removed || seg_file_is_stale(&file) ? SEG_STALE : SEG_ALIVE;
	}
	close(file.fd);
	return state;
}

enum seg_state seg_place_probe(int fd, const struct seg_id *id, off_t place)
{
	struct seg_file file = { NULL, fd };

	if (seg_file_describe(&file) || memcmp(id, &file.id, sizeof(*id)) != 0)
		return SEG_UNKNOWN;
	return seg_lock_is_shared(fd, place) ? SEG_ALIVE : SEG_STALE;
}

enum seg_state seg_creator_probe(int fd, const struct seg_id *id)
{
	return seg_place_probe(fd, id, SEG_LOCK_CREATOR);
}

int seg_unlink(const char *path, struct seg_fault *fault)
{
	const uint64_t deadline = os_deadline(UNLINK_TIMEOUT_MS);
	struct seg_file file;
	int err = seg_file_open(&file, path, O_RDWR);

	if (err == -ENOENT)
		return seg_fail(fault, err, "it does not exist");
	if (err)
		return seg_fail_call(fault, err, "open it");
	while ((err = seg_file_remove(&file, SEG_REGARDLESS)) == -EAGAIN && os_now() < deadline)
		os_nap(100 * MICROSECOND);
	close(file.fd);
	return err ? seg_fail_call(fault, err, "unlink it") : 0;
}

/* A directory's entries. Markers tell a segment by its inode, which readdir() gives for free. */
struct survey {
	const char *dir;
	struct dirent **entries;
	size_t count;
};

static int by_inode(const struct dirent **a, const struct dirent **b)
{
	return ((*a)->d_ino > (*b)->d_ino) - ((*a)->d_ino < (*b)->d_ino);
}

static const char *name_marked(const struct survey *survey, const struct seg_marker *marker)
{
	size_t low = 0;

	for (size_t high = survey->count; low < high;) {
		const size_t middle = low + (high - low) / 2;

		if (survey->entries[middle]->d_ino < marker->inode)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < survey->count && survey->entries[low]->d_ino == marker->inode; low++)
		if (seg_name_hash(survey->entries[low]->d_name) == marker->hash)
			return survey->entries[low]->d_name;
	return NULL;
}

static int survey_open(struct survey *survey, const char *dir)
{
	const int count = scandir(dir, &survey->entries, NULL, by_inode);

	survey->dir = dir;
	survey->count = count < 0 ? 0 : (size_t)count;
	return count < 0 ? -errno : 0;
}

static void survey_close(const struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++)
		free(survey->entries[i]);
	free(survey->entries);
}

static bool examine(const char *path, struct seg_entry *entry)
{
	struct seg_file file;

	*entry =
		(struct seg_entry){ .path = path, .name = seg_name_of(path), .state = SEG_UNKNOWN };
	if (!seg_file_open(&file, path, O_RDONLY)) {
		entry->state = seg_file_is_stale(&file) ? SEG_STALE : SEG_ALIVE;
		close(file.fd);
	} else {
		file.fd = -1;
		if (seg_file_describe(&file) || seg_marker_read(&file))
			return false;
	}
	entry->life = file.life;
	entry->owner = file.owner;
	entry->size = file.size;
	entry->allocated = file.allocated;
	entry->born = file.born;
	entry->device = file.device;
	entry->inode = file.id.inode;
	return file.life != SEG_FOREIGN;
}

/* Whether a segment has been linked since the survey. */
static bool has_appeared(const char *dir, const struct seg_marker *marker)
{
	DIR *stream = opendir(dir);
	const struct dirent *entry;

	if (!stream)
		return true;
	while ((entry = readdir(stream)) &&
	       (entry->d_ino != marker->inode || seg_name_hash(entry->d_name) != marker->hash))
		continue;
	closedir(stream);
	return entry;
}

/* What a killed creator left, or the marker of a segment that somebody else has deleted. */
static void remove_orphan(const char *dir, const char *path, const struct seg_marker *marker)
{
	struct seg_election election;

	if (seg_election_enter(&election, path, marker->hash, &(struct seg_params){ 0 }))
		return;
	seg_file_undo_replace(&election);
	if (marker->inode && !has_appeared(dir, marker))
		unlink(path);
	seg_election_end(&election);
}

static bool is_ours(const char *path)
{
	struct stat status;

	return !lstat(path, &status) && status.st_uid == geteuid();
}

bool seg_remove_if_stale(const char *path)
{
	struct seg_file file;

	if (seg_file_open(&file, path, O_RDWR))
		return false;

	const bool removed = may_remove(&file) && seg_file_is_stale(&file) &&
			     !seg_file_remove(&file, SEG_IF_STALE);

	close(file.fd);
	return removed;
}

struct walk {
	bool sweeps;
	enum seg_users users;
	seg_reporter *report;
	void *arg;
};

static void report_if_loading(const struct walk *walk, const char *path)
{
	struct seg_loader loader;
	struct seg_file file;

	if (seg_file_open(&file, path, O_RDONLY))
		return;
	if (seg_election_read(file.fd, &loader))
		walk->report(&(struct seg_entry){ path, loader.name, .state = SEG_ALIVE,
						  .owner = file.owner, .born = file.born,
						  .loading = true, .loader = loader.pid },
			     walk->arg);
	close(file.fd);
}

/* The path is the segment's, or the marker's own if it marks none. */
static void visit(const struct walk *walk, const char *dir, const char *path,
		  const struct seg_marker *orphan)
{
	struct seg_entry entry;

	if (walk->users == SEG_THIS_USER && !is_ours(path))
		return;
	if (orphan && walk->sweeps)
		remove_orphan(dir, path, orphan);
	else if (orphan && !orphan->inode)
		report_if_loading(walk, path);
	if (orphan || !examine(path, &entry) ||
	    (walk->sweeps && (entry.state != SEG_STALE || !seg_remove_if_stale(path))))
		return;
	if (walk->report)
		walk->report(&entry, walk->arg);
}

static int visit_name(const struct walk *walk, const char *dir, const char *name,
		      const struct seg_marker *orphan)
{
	char *path;

	if (asprintf(&path, "%s/%s", dir, name) < 0)
		return -ENOMEM;
	visit(walk, dir, path, orphan);
	free(path);
	return 0;
}

/* That of a port which somebody else has deleted. */
static void remove_orphaned_fifo(const char *dir, const char *name)
{
	const char *suffix = strrchr(name, '.');
	char *path;

	if (!suffix || strcmp(suffix, SEG_FIFO_SUFFIX) != 0 ||
	    asprintf(&path, "%s/%.*s", dir, (int)(suffix - name), name) < 0)
		return;
	if (seg_life_by_name(seg_name_of(path)) == SEG_WITH_LIVENESS && access(path, F_OK))
		seg_fifo_remove(path, geteuid());
	free(path);
}

static int walk_dir(const char *dir, const struct walk *walk)
{
	struct survey survey;
	int err = survey_open(&survey, dir);

	if (err)
		return err;
	for (size_t i = 0; i < survey.count && !err; i++) {
		const char *name = survey.entries[i]->d_name;
		struct seg_marker marker;
		const char *marked;

		if (seg_life_by_name(name) != SEG_FOREIGN)
			err = visit_name(walk, dir, name, NULL);
		else if (walk->sweeps)
			remove_orphaned_fifo(dir, name);
		if (!seg_marker_parse(name, &marker))
			continue;
		marked = name_marked(&survey, &marker);
		/* An earlier release may have marked a file that is found by its name. */
		if (!marked)
			err = visit_name(walk, dir, name, &marker);
		else if (seg_life_by_name(marked) == SEG_FOREIGN)
			err = visit_name(walk, dir, marked, NULL);
	}
	survey_close(&survey);
	return err;
}

int seg_list(const char *dir, seg_reporter *report, void *arg)
{
	return walk_dir(dir, &(struct walk){ false, SEG_ALL_USERS, report, arg });
}

int seg_sweep(const char *dir, enum seg_users users, seg_reporter *report, void *arg)
{
	return walk_dir(dir, &(struct walk){ true, users, report, arg });
}

void seg_make_room(const char *path)
{
	char *dir = strndup(path, (size_t)(seg_name_of(path) - path));

	if (dir)
		seg_sweep(dir, SEG_THIS_USER, NULL, NULL);
	free(dir);
}
