/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm bench: the plugin and the built-in take turns, so that both meet the same noise. */
#include "bench.h"

#include "command.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROUNDS 5

static const char *const names[CONTENDERS] = { "plugin", "built-in" };

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* Of one trial, or of the set-up for the index after the last. */
static double median(const struct pair_run runs[ROUNDS], size_t trial)
{
	double values[ROUNDS];

	for (size_t i = 0; i < ROUNDS; i++)
		values[i] = trial < runs[i].count ? runs[i].trials[trial].ns : runs[i].setup_ns;
	qsort(values, ROUNDS, sizeof(*values), by_value);
	return values[ROUNDS / 2];
}

static bool measure(struct results *results)
{
	static struct pair_run runs[CONTENDERS][ROUNDS];

	for (size_t turn = 0; turn < (size_t)ROUNDS * CONTENDERS; turn++) {
		const size_t who = turn % CONTENDERS;
		struct pair_run *run = &runs[who][turn / CONTENDERS];

		fprintf(stderr, "round %zu of %d: %-8s%c", turn / CONTENDERS + 1, ROUNDS,
			names[who], isatty(STDERR_FILENO) ? '\r' : '\n');
		*run = (struct pair_run){ .builtin = who == BUILT_IN,
					  .on_device = results->on_device,
					  .count = PATTERNS * results->count };
		for (size_t i = 0; i < run->count; i++)
			run->trials[i] = (struct trial){ (enum pattern)(i % PATTERNS),
							 results->rows[i / PATTERNS].size, 0 };
		if (!pair_measure(run))
			return !complain(
				EXIT_TROUBLE, "the %s failed (%s): %s", names[who], run->failure,
				results->on_device ?
					"it needs a GPU, and a libfabric that is built with CUDA" :
					"run fi_shm doctor");
	}
	for (size_t who = 0; who < CONTENDERS; who++) {
		for (size_t i = 0; i < PATTERNS * results->count; i++)
			results->rows[i / PATTERNS].ns[i % PATTERNS][who] = median(runs[who], i);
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

static void print_one_sided(FILE *out, const struct results *results)
{
	fprintf(out, "\n%9s | %-27s | %-27s | %s\n", "", "put, ns", "get, ns", "a local copy");
	fprintf(out, "%9s | %9s %9s %7s | %9s %9s %7s | %9s\n", "size", names[0], names[1], "lead",
		names[0], names[1], "lead", "ns");
	for (const struct row *row = results->rows; row < results->rows + results->count; row++) {
		fprintf(out, "%9s", text_of_size(row->size).chars);
		for (enum pattern pattern = PUT; pattern <= GET; pattern++)
			fprintf(out, " | %9.0f %9.0f %7.2f", row->ns[pattern][0],
				row->ns[pattern][1], row->ns[pattern][1] / row->ns[pattern][0]);
		fprintf(out, " | %9.0f\n", row->ns[COPY][PLUGIN]);
	}
}

static void write_csv(FILE *csv, const struct results *results)
{
	fputs("provider,bytes,latency_ns,messages_per_s,bytes_per_s,put_ns,get_ns,copy_ns\n", csv);
	for (size_t who = 0; who < CONTENDERS; who++)
		for (const struct row *row = results->rows; row < results->rows + results->count;
		     row++)
			fprintf(csv, "%s,%zu,%.1f,%.0f,%.0f,%.1f,%.1f,%.1f\n", names[who],
				row->size, row->ns[PING_PONG][who], 1e9 / row->ns[WINDOWS][who],
				1e9 * (double)row->size / row->ns[WINDOWS][who], row->ns[PUT][who],
				row->ns[GET][who], row->ns[COPY][who]);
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

	for (size_t size = 8; size <= options->max_size; size *= size == 8 ? 8 : 4)
		results.rows[results.count++].size = size;
	if (!select_plugin() || !save(options->csv, NULL, NULL) ||
	    !save(options->svg, NULL, NULL) || !measure(&results))
		return EXIT_TROUBLE;
	print_table(out, &results);
	print_one_sided(out, &results);
	return save(options->csv, write_csv, &results) &&
			       save(options->svg, plot_results, &results) ?
		       EXIT_FINE :
		       EXIT_TROUBLE;
}
