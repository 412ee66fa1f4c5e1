/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm stat: what running endpoints do, read from their files. */
#include "command.h"
#include "port.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *const protocol_names[WIRE_PROTOCOLS_END] = {
	[WIRE_EAGER] = "eager",	  [WIRE_SAR] = "sar",	  [WIRE_SHUTTLE] = "shuttle",
	[WIRE_RNDV] = "rndv",	  [WIRE_AM] = "am",	  [WIRE_STREAM] = "stream",
	[WIRE_WINDOW] = "window", [WIRE_ZCOPY] = "zcopy",
};
static const char *const traffic_names[WIRE_TRAFFIC_COUNT] = { "messages", "writes", "reads" };

struct report {
	const struct options *options;
	const char *dir;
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

static void show_awaited(const struct report *report, const struct wire_stats *stats)
{
	for (size_t i = 0; i < WIRE_AWAITED_MAX && stats->awaited[i]; i++) {
		const struct text name = name_of_source(report->dir, stats->awaited[i]);

		if (!report->options->json) {
			printf("  waits for a message from %s\n", text_printable(name.chars).chars);
			continue;
		}
		fputs(i ? ", {" : "{", stdout);
		json_text("name", name.chars);
		putchar('}');
	}
}

/* A line or an object for each run of size classes that last went the same way. */
static void show_uses(bool json, const struct wire_lane *lane)
{
	size_t shown = 0;

	for (size_t traffic = 0; traffic < WIRE_TRAFFIC_COUNT; traffic++) {
		for (size_t first = 0, end = 1; first < WIRE_SIZE_CLASSES; first = end++) {
			const unsigned int use = lane->uses[traffic][first];
			const char *protocol =
				use >> 4 < WIRE_PROTOCOLS_END ? protocol_names[use >> 4] : NULL;

			while (end < WIRE_SIZE_CLASSES && lane->uses[traffic][end] == use)
				end++;
			if (!protocol || (use & 15) >= WIRE_MODE_COUNT)
				continue;
			const size_t above = first ? (size_t)WIRE_SHORT_MAX << first : 0;
			const size_t up_to =
				end < WIRE_SIZE_CLASSES ? (size_t)WIRE_SHORT_MAX << end : SIZE_MAX;

			if (json)
				printf("%s{\"traffic\": \"%s\", \"above\": %zu, \"up_to\": %zu, "
				       "\"protocol\": \"%s\", \"mode\": \"%s\"}",
				       shown++ ? ", " : "", traffic_names[traffic], above, up_to,
				       protocol, wire_mode_name(use & 15));
			else
				printf("  %s from %s, over %s and up to %s: %s, %s\n",
				       traffic_names[traffic],
				       text_printable(lane->writer.name).chars,
				       text_of_size(above).chars,
				       up_to == SIZE_MAX ? "any size" : text_of_size(up_to).chars,
				       protocol, wire_mode_name(use & 15));
		}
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
			printf(", \"pid\": %" PRId64, lane.writer.process.pid);
			printf(", \"unread\": %" PRIu64
			       ", \"queued\": %u, \"unanswered\": %u, \"held\": %s, \"uses\": [",
			       unread, lane.queued, lane.unanswered, held ? "true" : "false");
		} else {
			printf("  peer %s, pid %" PRId64 "\n",
			       text_printable(lane.writer.name).chars, lane.writer.process.pid);
		}
		if (!json && (unread || lane.queued || lane.unanswered || held)) {
			printf("  is waited for by %s: %s unread, %u queued, %u unanswered%s\n",
			       text_printable(lane.writer.name).chars, text_of_size(unread).chars,
			       lane.queued, lane.unanswered, held ? ", held back" : "");
		}
		show_uses(json, &lane);
		fputs(json ? "]}" : "", stdout);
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
	const struct wire_counter *alone = &stats->modes[WIRE_MODE_KERNEL_ALONE];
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
	file.port.stats.modes[WIRE_MODE_KERNEL].transfers += alone->transfers;
	file.port.stats.modes[WIRE_MODE_KERNEL].bytes += alone->bytes;
	for (unsigned int mode = 0; mode < WIRE_MODE_COUNT; mode++)
		if (mode != WIRE_MODE_KERNEL_ALONE)
			show_tally(json, wire_mode_name((enum wire_copy_mode)mode),
				   &stats->modes[mode]);
	fputs(json ? ", \"waits_for\": [" : "", stdout);
	show_awaited(report, stats);
	fputs(json ? "], \"senders\": [" : "", stdout);
	show_senders(json, &file);
	fputs(json ? "]" : "", stdout);
	close(file.fd);
}

static int show_dir(const char *dir, void *arg)
{
	struct report *report = arg;

	report->dir = dir;
	return seg_list(dir, show, report);
}

int command_stat(const struct options *options)
{
	struct report report = { options };
	struct options own = *options;
	int err;

	/* Endpoints of another directory are no peers of these. */
	own.other_dir = NULL;
	err = in_each_dir(&own, show_dir, &report);

	if (err)
		return complain(EXIT_TROUBLE, "cannot read %s (%s): check --dir and FI_SHM_DIR",
				text_printable(options->dir).chars, strerror(-err));
	if (options->json)
		json_end(report.count);
	return EXIT_FINE;
}
