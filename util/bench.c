/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm bench: the plugin and the built-in take turns, so that both meet the same noise. */
#include "bench.h"

#include "command.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROUNDS 5
/* Among all ranks, the buffers grow with the square of their count. */
#define LARGEST_AMONG_ALL (64 * KIB)

static const char *const names[CONTENDERS] = { "plugin", "built-in" };

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* Of one trial, or of the set-up for the index after the last. */
static double median(const struct team_run runs[ROUNDS], size_t trial)
{
	double values[ROUNDS];

	for (size_t i = 0; i < ROUNDS; i++)
		values[i] = trial < runs[i].count ? runs[i].ns[trial] : runs[i].setup_ns;
	qsort(values, ROUNDS, sizeof(*values), by_value);
	return values[ROUNDS / 2];
}

/* Times the patterns between two ranks, or those among all. */
static bool measure(struct results *results, bool among_all)
{
	static struct team_run runs[CONTENDERS][ROUNDS];
	const size_t first = among_all ? PAIRS : PING_PONG;
	const size_t patterns = (among_all ? PATTERNS : PAIRS) - first;
	struct team_run plan = {
		.ranks = among_all ? results->ranks : 2,
		.on_device = results->on_device,
		.count = patterns * (among_all ? results->count_among_all : results->count),
	};

	for (size_t i = 0; i < plan.count; i++)
		plan.trials[i] = (struct trial){ (enum pattern)(first + i % patterns),
						 results->rows[i / patterns].size };
	for (size_t turn = 0; turn < (size_t)ROUNDS * CONTENDERS; turn++) {
		const size_t who = turn % CONTENDERS;
		struct team_run *run = &runs[who][turn / CONTENDERS];

		fprintf(stderr, "%zu ranks, round %zu of %d: %-8s%c", plan.ranks,
			turn / CONTENDERS + 1, ROUNDS, names[who],
			isatty(STDERR_FILENO) ? '\r' : '\n');
		*run = plan;
		run->builtin = who == BUILT_IN;
		if (!team_measure(run))
			return !complain(
				EXIT_TROUBLE, "the %s failed (%s): %s", names[who], run->failure,
				results->on_device ?
					"it needs a GPU, and a libfabric that is built with CUDA" :
				among_all ? "give fewer --ranks, or more room in /dev/shm" :
					    "run fi_shm doctor");
	}
	for (size_t who = 0; who < CONTENDERS; who++) {
		for (size_t i = 0; i < plan.count; i++)
			results->rows[i / patterns].ns[plan.trials[i].pattern][who] =
				median(runs[who], i);
		if (!among_all)
			results->setup_ns[who] = median(runs[who], SIZE_MAX);
	}
	return true;
}

static void print_table(FILE *out, const struct results *results)
{
	fprintf(out, "%9s | %-27s | %-17s | %s\n", "", "latency, ns", "rate, M/s",
		"bandwidth, GB/s");
	fprintf(out, "%9s | %9s %9s %7s | %8s %8s | %8s %8s %7s\n", "size", names[0], names[1],
		"lead", names[0], names[1], names[0], names[1], "lead");
	for (const struct row *row = results->rows; row < results->rows + results->count; row++) {
		const double *trip = row->ns[PING_PONG];
		const double *gap = row->ns[WINDOWS];
		const double size = (double)row->size;

		fprintf(out, "%9s | %9.0f %9.0f %7.2f | %8.3f %8.3f | %8.2f %8.2f %7.2f\n",
			text_of_size(row->size).chars, trip[0], trip[1], trip[1] / trip[0],
			1e3 / gap[0], 1e3 / gap[1], size / gap[0], size / gap[1], gap[1] / gap[0]);
	}
	fprintf(out, "open, enable and first message: %.0f us, built-in %.0f us\n",
		results->setup_ns[PLUGIN] / 1e3, results->setup_ns[BUILT_IN] / 1e3);
}

static void print_contenders(FILE *out, size_t patterns)
{
	fprintf(out, "%9s", "size");
	for (size_t i = 0; i < patterns; i++)
		fprintf(out, " | %9s %9s %7s", names[0], names[1], "lead");
}

static void print_times(FILE *out, const struct row *row, enum pattern first, enum pattern last)
{
	fprintf(out, "%9s", text_of_size(row->size).chars);
	for (size_t pattern = first; pattern <= last; pattern++)
		fprintf(out, " | %9.0f %9.0f %7.2f", row->ns[pattern][0], row->ns[pattern][1],
			row->ns[pattern][1] / row->ns[pattern][0]);
}

static void print_one_sided(FILE *out, const struct results *results)
{
	fprintf(out, "\n%9s | %-27s | %-27s | %s\n", "", "put, ns", "get, ns", "a local copy");
	print_contenders(out, 2);
	fprintf(out, " | %9s\n", "ns");
	for (const struct row *row = results->rows; row < results->rows + results->count; row++) {
		print_times(out, row, PUT, GET);
		fprintf(out, " | %9.0f\n", row->ns[COPY][PLUGIN]);
	}
}

static void print_among_all(FILE *out, const struct results *results)
{
	fprintf(out, "\n%zu ranks on %zu cores, in ns for each message of one rank:\n",
		results->ranks, team_cores());
	fprintf(out, "%9s | %-27s | %-27s | %s\n", "", "ping-pong in pairs", "fan-in",
		"all-to-all");
	print_contenders(out, 3);
	for (size_t i = 0; i < results->count_among_all; i++) {
		fputc('\n', out);
		print_times(out, &results->rows[i], PAIRS, ALL_TO_ALL);
	}
	fputc('\n', out);
}

static void write_csv_line(FILE *csv, const struct row *row, size_t who)
{
	fprintf(csv, "%s,%zu,%.1f,%.0f,%.0f", names[who], row->size, row->ns[PING_PONG][who],
		1e9 / row->ns[WINDOWS][who], 1e9 * (double)row->size / row->ns[WINDOWS][who]);
	for (size_t pattern = PUT; pattern < PATTERNS; pattern++) {
		fputc(',', csv);
		if (row->ns[pattern][who] > 0)
			fprintf(csv, "%.1f", row->ns[pattern][who]);
	}
	fputc('\n', csv);
}

static void write_csv(FILE *csv, const struct results *results)
{
	fputs("provider,bytes,latency_ns,messages_per_s,bytes_per_s,put_ns,get_ns,copy_ns,"
	      "pairs_ns,fan_in_ns,all_to_all_ns\n",
	      csv);
	for (size_t who = 0; who < CONTENDERS; who++)
		for (size_t i = 0; i < results->count; i++)
			write_csv_line(csv, &results->rows[i], who);
}

static bool is_stdout(const char *path)
{
	return path && !strcmp(path, "-");
}

/* Without a writer it only finds out whether the file can be written. */
static bool save(const char *path, void (*writer)(FILE *, const struct results *),
		 const struct results *results)
{
	FILE *file = is_stdout(path) ? stdout : NULL;

	if (path && !file)
		file = fopen(path, writer ? "we" : "ae");
	if (file && writer)
		writer(file, results);
	if (path && (!file || (file != stdout && fclose(file))))
		return !complain(EXIT_TROUBLE, "cannot write %s: %m", text_printable(path).chars);
	return true;
}

int command_bench(const struct options *options)
{
	struct results results = { options->on_device };
	FILE *out = is_stdout(options->csv) || is_stdout(options->svg) ? stderr : stdout;

	for (size_t size = 8; size <= options->max_size; size *= size == 8 ? 8 : 4) {
		results.rows[results.count++].size = size;
		results.count_among_all += !options->on_device && size <= LARGEST_AMONG_ALL;
	}
	results.ranks = options->ranks ? options->ranks : clamp_u64(team_cores(), 2, RANKS_MAX);
	if (!select_plugin() || !save(options->csv, NULL, NULL) ||
	    !save(options->svg, NULL, NULL) || !measure(&results, false))
		return EXIT_TROUBLE;
	print_table(out, &results);
	print_one_sided(out, &results);

	const bool fine = !results.count_among_all || measure(&results, true);

	if (!fine)
		results.count_among_all = 0;
	if (results.count_among_all)
		print_among_all(out, &results);
	return save(options->csv, write_csv, &results) &&
			       save(options->svg, plot_results, &results) && fine ?
		       EXIT_FINE :
		       EXIT_TROUBLE;
}
