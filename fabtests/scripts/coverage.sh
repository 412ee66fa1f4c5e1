#!/usr/bin/env bash
# Prints the functions of prov/ that never ran in the gcov build in the current directory, and how
# many lines did. A process that is killed, or leaves by _exit(), adds nothing to the counts.
set -euo pipefail

# A header or a source may be part of several objects, so the counts are summed by file.
find prov -name '*.gcno' -exec gcov --stdout --branch-probabilities {} + 2>/dev/null | awk '
	/^ *-: *0:Source:/ { ours = sub(/.*\/prov\//, "prov/"); file = $0 }
	!ours { next }
	$1 == "function" { calls[file ": " $2] += $4 != 0 }
	/^ *[0-9#]+\*?:/ { split($0, field, ":"); runs[file, field[2] + 0] += field[1] + 0 != 0 }
	END {
		for (name in calls) { functions++; if (!calls[name]) { print name | "sort"; idle++ } }
		close("sort")
		for (line in runs) { lines++; ran += runs[line] > 0 }
		printf "%d of %d functions never ran; %d of %d lines ran (%.1f%%)\n",
			idle, functions, ran, lines, 100 * ran / lines
	}'
