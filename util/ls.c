/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm ls, clean and rm. */
#include "command.h"
#include "port.h"

#include <dirent.h>
#include <fi_shm/segment.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

struct listing {
	const struct options *options;
	size_t count;
};

static const char *state_of(const struct seg_entry *entry)
{
	if (entry->loading)
		return "loading";
	if (entry->life == SEG_KEPT)
		return "kept";
	if (entry->state == SEG_UNKNOWN)
		return "unknown";
	return entry->state == SEG_STALE ? "stale" : "alive";
}

static struct text age_text(intmax_t seconds)
{
	struct text text;

	if (seconds < 120)
		snprintf(text.chars, sizeof(text.chars), "%jds", seconds);
	else if (seconds < 7200)
		snprintf(text.chars, sizeof(text.chars), "%jdm", seconds / 60);
	else
		snprintf(text.chars, sizeof(text.chars), "%jdh", seconds / 3600);
	return text;
}

/* Each holds a lock on the file's first byte. */
static size_t users_of(const struct seg_entry *entry)
{
	static size_t capacity;
	static char *locks;
	size_t count = 0;
	char file[64];

	snprintf(file, sizeof(file), " %02x:%02x:%" PRIu64 " 0 ", major(entry->device),
		 minor(entry->device), entry->inode);
	if (!locks) {
		FILE *stream = fopen("/proc/locks", "re");

		if (stream && getdelim(&locks, &capacity, '\0', stream) < 0 && locks)
			*locks = '\0';
		if (stream)
			fclose(stream);
	}
	for (const char *at = locks; at && (at = strstr(at, file)); at++)
		count++;
	return count + entry->loading;
}

static void show(const struct seg_entry *entry, void *arg)
{
	struct listing *listing = arg;
	const struct passwd *user = getpwuid(entry->owner);
	const intmax_t age = time(NULL) > entry->born ? time(NULL) - entry->born : 0;
	const char *kind = kind_of_entry(entry);
	/* The provider's files are sparse, so what counts is the memory that they take. */
	const size_t size = strcmp(kind, "segment") != 0 ? entry->allocated : entry->size;
	struct port_file file;
	const bool is_port = port_open(&file, entry);
	const char *name = is_port ? file.port.owner.name : entry->name;
	char owner[64];

	if (is_port)
		close(file.fd);
	if (user)
		snprintf(owner, sizeof(owner), "%s", user->pw_name);
	else
		snprintf(owner, sizeof(owner), "%u", entry->owner);
	if (!listing->options->json) {
		if (!listing->count++)
			printf("%-8s  %-7s  %-8s  %9s  %5s  %5s  %s\n", "KIND", "STATE", "OWNER",
			       "SIZE", "AGE", "USERS", "NAME");
		printf("%-8s  %-7s  %-8s  %9s  %5s  %5zu  %s", kind, state_of(entry),
		       text_printable(owner).chars, text_of_size(size).chars, age_text(age).chars,
		       users_of(entry), text_printable(name).chars);
		if (entry->loader)
			printf("  (by process %d)", entry->loader);
		putchar('\n');
		return;
	}
	json_next(&listing->count);
	json_text("name", name);
	printf(", \"kind\": \"%s\", \"state\": \"%s\", \"size\": %zu, \"age\": %jd, \"uid\": %u, ",
	       kind, state_of(entry), size, age, entry->owner);
	printf("\"users\": %zu, ", users_of(entry));
	if (is_port || entry->loader)
		printf("\"pid\": %" PRId64 ", ",
		       is_port ? file.port.owner.process.pid : entry->loader);
	json_text("owner", owner);
	fputs(", ", stdout);
	json_text("path", entry->path);
}

static void show_if_removable(const struct seg_entry *entry, void *arg)
{
	if (entry->state == SEG_STALE && (entry->owner == geteuid() || !geteuid()))
		show(entry, arg);
}

static int finish(const struct listing *listing, int err)
{
	if (err)
		return complain(EXIT_TROUBLE, "cannot read %s (%s): check --dir and FI_SHM_DIR",
				text_printable(listing->options->dir).chars, strerror(-err));
	if (listing->options->json)
		json_end(listing->count);
	return EXIT_FINE;
}

/* The library's segments are in its own directory, whatever FI_SHM_DIR says. */
int in_each_dir(const struct options *options, int (*action)(const char *dir, void *arg), void *arg)
{
	const int err = action(options->dir, arg);
	DIR *stream;

	if (err)
		return err;
	if (options->other_dir)
		action(options->other_dir, arg);
	stream = opendir(options->dir);
	for (const struct dirent *entry; stream && (entry = readdir(stream));) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s", options->dir, entry->d_name);
		if (entry->d_type == DT_DIR &&
		    !strncmp(entry->d_name, WIRE_GROUP_DIR, strlen(WIRE_GROUP_DIR)))
			action(path, arg);
	}
	if (stream)
		closedir(stream);
	return 0;
}

static int list(const char *dir, void *listing)
{
	return seg_list(dir, show, listing);
}

static int clean(const char *dir, void *arg)
{
	struct listing *listing = arg;

	if (listing->options->dry_run)
		return seg_list(dir, show_if_removable, listing);
	return seg_sweep(dir, geteuid() ? SEG_THIS_USER : SEG_ALL_USERS, show, listing);
}

int command_ls(const struct options *options)
{
	struct listing listing = { options, 0 };

	return finish(&listing, in_each_dir(options, list, &listing));
}

int command_clean(const struct options *options)
{
	struct listing listing = { options, 0 };
	const int err = in_each_dir(options, clean, &listing);

	if (!err && !options->json)
		printf("%s %zu stale\n", options->dry_run ? "would remove" : "removed",
		       listing.count);
	return finish(&listing, err);
}

/* What a word stands for among all that ls prints. */
struct search {
	const char *word;
	size_t count;
	char path[PATH_MAX];
	bool busy;
};

static bool is_called(const char *name, const char *word)
{
	return !strcmp(name, word) || !strcmp(text_printable(name).chars, word);
}

static void compare(const struct seg_entry *entry, void *arg)
{
	struct search *search = arg;
	struct port_file file;
	const bool is_port = port_open(&file, entry);

	if (is_port)
		close(file.fd);
	if (!is_called(entry->name, search->word) &&
	    !(is_port && is_called(file.port.owner.name, search->word)))
		return;
	/* The successor of a segment that exists is not yet there to be removed. */
	if (entry->loading) {
		search->busy |= !search->count;
		return;
	}
	search->count++;
	search->busy = entry->state == SEG_ALIVE && strcmp(kind_of_entry(entry), "segment") != 0;
	snprintf(search->path, sizeof(search->path), "%s", entry->path);
}

static int search_dir(const char *dir, void *search)
{
	char absolute[PATH_MAX];

	return realpath(dir, absolute) ? seg_list(absolute, compare, search) : 0;
}

static int remove_one(const struct options *options, const char *word)
{
	const char *dir = options->other_dir ? options->other_dir : options->dir;
	struct search search = { word };
	char absolute[PATH_MAX];

	in_each_dir(options, search_dir, &search);
	if (search.count > 1)
		return complain(EXIT_TROUBLE,
				"%zu files are called \"%s\": give a path from fi_shm ls --json, "
				"or run fi_shm clean",
				search.count, text_printable(word).chars);
	if (search.busy)
		return complain(EXIT_TROUBLE,
				"\"%s\" is being loaded, or serves a running program: end its "
				"process first",
				text_printable(word).chars);
	/* Another program's file is not listed. */
	if (!search.count && *word && !strchr(word, '/')) {
		if (!realpath(dir, absolute))
			return complain(EXIT_TROUBLE,
					"cannot use %s (%m): check --dir and FI_SHM_DIR",
					text_printable(dir).chars);
		snprintf(search.path, sizeof(search.path), "%.3000s/%.1000s", absolute, word);
	}
	return fi_shm_seg_unlink(*search.path ? search.path : word) ?
		       complain(EXIT_TROUBLE, "%s", fi_shm_seg_errmsg()) :
		       EXIT_FINE;
}

int command_rm(const struct options *options)
{
	int code = *options->words ? EXIT_FINE : complain(EXIT_USAGE, "rm needs a segment's name");

	for (char **name = options->words; *name; name++)
		if (remove_one(options, *name))
			code = EXIT_TROUBLE;
	return code;
}
