/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm stat: what running endpoints do, read from their files. */
#include "command.h"
#include "port.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *const route_names[WIRE_MODE_COUNT] = { "cache", "memory", "kernel", "window" };

struct report {
	const struct options *options;
	size_t count;
};

static void show_tally(bool json, const char *name, const struct wire_counter *tally)
{
	if (json)
		printf(", \"%s\": {\"transfers\": %" PRIu64 ", \"bytes\": %" PRIu64 "}", name,
		       tally->transfers, tally->bytes);
	else if (tally->transfers)
		printf("  %-7s %12" PRIu64 " transfers  %s\n", name, tally->transfers,
		       text_of_size(tally->bytes).chars);
}

/* The name of whoever a receive is directed at, or its id if it has no file. */
static struct text name_of_source(const char *dir, uint64_t source)
{
	char path[PATH_MAX];
	struct port_file file;
	struct text text;

	snprintf(text.chars, sizeof(text.chars), WIRE_FILE_PREFIX "%s.%016" PRIx64,
		 wire_file_kind(WIRE_PORT_MAGIC), source);
	snprintf(path, sizeof(path), "%s/%s", dir, text.chars);
	if (port_open(&file, &(struct seg_entry){ .path = path, .name = text.chars })) {
		memcpy(text.chars, file.port.owner.name, WIRE_NAME_MAX);
		close(file.fd);
	}
	return text;
}

static void show_awaited(const struct options *options, const struct wire_stats *stats)
{
	for (size_t i = 0; i < WIRE_AWAITED_MAX && stats->awaited[i]; i++) {
		const struct text name = name_of_source(options->dir, stats->awaited[i]);

		if (!options->json) {
			printf("  waits for a message from %s\n", text_printable(name.chars).chars);
			continue;
		}
		fputs(i ? ", {" : "{", stdout);
		json_text("name", name.chars);
		putchar('}');
	}
}

static void show_senders(bool json, const struct port_file *file)
{
	static struct wire_lane lane;
	size_t shown = 0;

	for (uint32_t i = 0; i < wire_lanes_used(&file->port); i++) {
		if (!port_read_lane(file, i, &lane))
			continue;
		const uint64_t unread = lane.head > lane.tail ? lane.head - lane.tail : 0;
		const bool held = lane.signals & WIRE_XOFF;

		if (json) {
			fputs(shown++ ? ", {" : "{", stdout);
			json_text("name", lane.writer.name);
			printf(", \"unread\": %" PRIu64
			       ", \"queued\": %u, \"unanswered\": %u, \"held\": %s}",
			       unread, lane.queued, lane.unanswered, held ? "true" : "false");
		} else if (unread || lane.queued || lane.unanswered || held) {
			printf("  is waited for by %s: %s unread, %u queued, %u unanswered%s\n",
			       text_printable(lane.writer.name).chars, text_of_size(unread).chars,
			       lane.queued, lane.unanswered, held ? ", held back" : "");
		}
	}
}

static void show(const struct seg_entry *entry, void *arg)
{
	struct report *report = arg;
	const bool json = report->options->json;
	struct port_file file;

	if (entry->state != SEG_ALIVE || !port_open(&file, entry))
		return;
	const struct wire_stats *stats = &file.port.stats;
	const struct wire_identity *owner = &file.port.owner;

	if (json) {
		json_next(&report->count);
		json_text("name", owner->name);
		printf(", \"pid\": %" PRId64 ", \"posted\": %" PRIu64 ", \"unexpected\": %" PRIu64,
		       owner->process.pid, stats->posted, stats->unexpected);
	} else {
		printf("%s\n  pid %" PRId64 ", %" PRIu64 " receives posted, %" PRIu64
		       " unexpected messages\n",
		       text_printable(owner->name).chars, owner->process.pid, stats->posted,
		       stats->unexpected);
	}
	show_tally(json, "sent", &stats->sent);
	for (size_t i = 0; i < WIRE_MODE_COUNT; i++)
		show_tally(json, route_names[i], &stats->modes[i]);
	fputs(json ? ", \"waits_for\": [" : "", stdout);
	show_awaited(report->options, stats);
	fputs(json ? "], \"senders\": [" : "", stdout);
	show_senders(json, &file);
	fputs(json ? "]" : "", stdout);
	close(file.fd);
}

int command_stat(const struct options *options)
{
	struct report report = { options, 0 };
	const int err = seg_list(options->dir, show, &report);

	if (err)
		return complain(EXIT_TROUBLE, "cannot read %s (%s): check --dir and FI_SHM_DIR",
				text_printable(options->dir).chars, strerror(-err));
	if (options->json)
		json_end(report.count);
	return EXIT_FINE;
}
