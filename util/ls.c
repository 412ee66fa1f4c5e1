/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm ls, and fi_shm clean. */
#include "command.h"
#include "port.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct listing {
	const struct options *options;
	size_t count;
};

static const char *state_of(const struct seg_entry *entry)
{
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
			printf("%-8s  %-7s  %-8s  %9s  %5s  %s\n", "KIND", "STATE", "OWNER", "SIZE",
			       "AGE", "NAME");
		printf("%-8s  %-7s  %-8s  %9s  %5s  %s\n", kind, state_of(entry),
		       text_printable(owner).chars, text_of_size(size).chars, age_text(age).chars,
		       text_printable(name).chars);
		return;
	}
	json_next(&listing->count);
	json_text("name", name);
	printf(", \"kind\": \"%s\", \"state\": \"%s\", \"size\": %zu, \"age\": %jd, \"uid\": %u, ",
	       kind, state_of(entry), size, age, entry->owner);
	if (is_port)
		printf("\"pid\": %" PRId64 ", ", file.port.owner.process.pid);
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

int command_ls(const struct options *options)
{
	struct listing listing = { options, 0 };

	return finish(&listing, seg_list(options->dir, show, &listing));
}

int command_clean(const struct options *options)
{
	struct listing listing = { options, 0 };
	const int err = options->dry_run ?
				seg_list(options->dir, show_if_removable, &listing) :
				seg_sweep(options->dir, geteuid() ? SEG_THIS_USER : SEG_ALL_USERS,
					  show, &listing);

	if (!err && !options->json)
		printf("%s %zu stale\n", options->dry_run ? "would remove" : "removed",
		       listing.count);
	return finish(&listing, err);
}
