/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The results of fi_shm bench as an SVG picture: two panels, on logarithmic axes. */
#include "bench.h"
#include "command.h"

#include <math.h>

#define PANEL_WIDTH 340
#define PANEL_HEIGHT 240
#define MARGIN 60

static const char *const colours[CONTENDERS] = { "#0b6bcb", "#c2571a" };

struct panel {
	const struct results *results;
	enum pattern pattern;
	/* The powers of ten at the bottom and at the top. */
	int low;
	int high;
};

static double value_of(const struct panel *panel, size_t row, size_t who)
{
	const struct row *at = &panel->results->rows[row];
	const double ns = at->ns[panel->pattern][who];

	return log10(panel->pattern == PING_PONG ? ns / 1000 : (double)at->size / ns);
}

static double x_of(const struct panel *panel, size_t row)
{
	const struct row *rows = panel->results->rows;
	const double span = log2((double)rows[panel->results->count - 1].size / (double)rows->size);

	return span > 0 ? PANEL_WIDTH * log2((double)rows[row].size / (double)rows->size) / span :
			  0;
}

static double y_of(const struct panel *panel, double value)
{
	return PANEL_HEIGHT * (panel->high - value) / (panel->high - panel->low);
}

static void plot_panel(FILE *svg, const struct results *results, enum pattern pattern,
		       const char *title)
{
	struct panel panel = { results, pattern, 99, -99 };

	for (size_t i = 0; i < results->count * CONTENDERS; i++) {
		const int power = (int)floor(value_of(&panel, i / CONTENDERS, i % CONTENDERS));

		panel.low = power < panel.low ? power : panel.low;
		panel.high = power >= panel.high ? power + 1 : panel.high;
	}
	fprintf(svg,
		"<g transform='translate(%d,40)'>\n<text y='-14' font-weight='bold'>%s</text>\n",
		MARGIN + (int)pattern * (PANEL_WIDTH + MARGIN), title);
	for (int power = panel.low; power <= panel.high; power++)
		fprintf(svg,
			"<path d='M0 %.1fh%d' stroke='#ddd'/><text x='-6' y='%.1f' "
			"text-anchor='end'>%g</text>\n",
			y_of(&panel, power), PANEL_WIDTH, y_of(&panel, power) + 4, pow(10, power));
	for (size_t row = 0; row < results->count; row += row ? 2 : 1)
		fprintf(svg, "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n",
			x_of(&panel, row), PANEL_HEIGHT + 18,
			text_of_size(results->rows[row].size).chars);
	for (size_t who = 0; who < CONTENDERS; who++) {
		fprintf(svg,
			"<text x='10' y='%zu' fill='%s'>%s</text>\n<polyline fill='none' "
			"stroke='%s' stroke-width='2' points='",
			18 + 16 * who, colours[who], who == PLUGIN ? PACKAGE_NAME : "built-in shm",
			colours[who]);
		for (size_t row = 0; row < results->count; row++)
			fprintf(svg, "%.1f,%.1f ", x_of(&panel, row),
				y_of(&panel, value_of(&panel, row, who)));
		fputs("'/>\n", svg);
	}
	fputs("</g>\n", svg);
}

void plot_results(FILE *svg, const struct results *results)
{
	fprintf(svg,
		"<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' "
		"font-family='sans-serif' "
		"font-size='12'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
		2 * (PANEL_WIDTH + MARGIN) + MARGIN / 2, PANEL_HEIGHT + MARGIN + 10);
	plot_panel(svg, results, PING_PONG, "Latency, microseconds (lower is better)");
	plot_panel(svg, results, WINDOWS, "Bandwidth, GB/s (higher is better)");
	fputs("</svg>\n", svg);
}
