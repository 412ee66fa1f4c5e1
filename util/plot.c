/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The results of fi_shm bench as an SVG picture: a panel for each pattern, on logarithmic axes. */
#include "bench.h"
#include "command.h"

#include <math.h>

#define PANEL_WIDTH 340
#define PANEL_HEIGHT 240
#define MARGIN 60
#define COLUMNS 3

static const char *const colours[CONTENDERS] = { "#0b6bcb", "#c2571a" };

struct panel {
	const struct results *results;
	enum pattern pattern;
	size_t rows;
	/* The powers of ten at the bottom and at the top. */
	int low;
	int high;
};

static double value_of(const struct panel *panel, size_t row, size_t who)
{
	const struct row *at = &panel->results->rows[row];
	const double ns = at->ns[panel->pattern][who];

	return log10(panel->pattern == WINDOWS ? (double)at->size / ns : ns / 1000);
}

static double x_of(const struct panel *panel, size_t row)
{
	const struct row *rows = panel->results->rows;
	const double span = log2((double)rows[panel->rows - 1].size / (double)rows->size);

	return span > 0 ? PANEL_WIDTH * log2((double)rows[row].size / (double)rows->size) / span :
			  0;
}

static double y_of(const struct panel *panel, double value)
{
	return PANEL_HEIGHT * (panel->high - value) / (panel->high - panel->low);
}

static void plot_panel(FILE *svg, const struct results *results, enum pattern pattern, int place,
		       const char *title)
{
	const size_t rows = pattern < PAIRS ? results->count : results->count_among_all;
	struct panel panel = { results, pattern, rows, 99, -99 };

	for (size_t i = 0; i < rows * CONTENDERS; i++) {
		const int power = (int)floor(value_of(&panel, i / CONTENDERS, i % CONTENDERS));

		panel.low = power < panel.low ? power : panel.low;
		panel.high = power >= panel.high ? power + 1 : panel.high;
	}
	fprintf(svg,
		"<g transform='translate(%d,%d)'>\n<text y='-14' font-weight='bold'>%s</text>\n",
		MARGIN + place % COLUMNS * (PANEL_WIDTH + MARGIN),
		40 + place / COLUMNS * (PANEL_HEIGHT + MARGIN + 10), title);
	for (int power = panel.low; power <= panel.high; power++)
		fprintf(svg,
			"<path d='M0 %.1fh%d' stroke='#ddd'/><text x='-6' y='%.1f' "
			"text-anchor='end'>%g</text>\n",
			y_of(&panel, power), PANEL_WIDTH, y_of(&panel, power) + 4, pow(10, power));
	for (size_t row = 0; row < rows; row += row ? 2 : 1)
		fprintf(svg, "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n",
			x_of(&panel, row), PANEL_HEIGHT + 18,
			text_of_size(results->rows[row].size).chars);
	for (size_t who = 0; who < CONTENDERS; who++) {
		fprintf(svg,
			"<text x='10' y='%zu' fill='%s'>%s</text>\n<polyline fill='none' "
			"stroke='%s' stroke-width='2' points='",
			18 + 16 * who, colours[who], who == PLUGIN ? PACKAGE_NAME : "built-in shm",
			colours[who]);
		for (size_t row = 0; row < rows; row++)
			fprintf(svg, "%.1f,%.1f ", x_of(&panel, row),
				y_of(&panel, value_of(&panel, row, who)));
		fputs("'/>\n", svg);
	}
	fputs("</g>\n", svg);
}

void plot_results(FILE *svg, const struct results *results)
{
	static const char *const among_all[] = { "ping-pong in pairs", "fan-in", "all-to-all" };
	const int lines = results->count_among_all ? 2 : 1;

	fprintf(svg,
		"<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' "
		"font-family='sans-serif' "
		"font-size='12'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
		COLUMNS * (PANEL_WIDTH + MARGIN) + MARGIN / 2,
		lines * (PANEL_HEIGHT + MARGIN + 10));
	plot_panel(svg, results, PING_PONG, 0, "Latency, microseconds (lower is better)");
	plot_panel(svg, results, WINDOWS, 1, "Bandwidth, GB/s (higher is better)");
	plot_panel(svg, results, GET, 2, "Get, microseconds");
	for (int i = 0; i < PATTERNS - PAIRS && results->count_among_all; i++) {
		char title[80];

		snprintf(title, sizeof(title), "%zu ranks, %s, microseconds", results->ranks,
			 among_all[i]);
		plot_panel(svg, results, (enum pattern)(PAIRS + i), COLUMNS + i, title);
	}
	fputs("</svg>\n", svg);
}
