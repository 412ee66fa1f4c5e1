#!/usr/bin/env bash
# Checks each model with spin, and that spin finds the fault in its broken variant.
set -euo pipefail
models=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

errors_in() {
	spin "$@" >/dev/null
	cc -O1 -w -DSAFETY -o pan pan.c
	./pan | sed -n 's/.*errors: //p'
}

for model in "$models"/*.pml; do
	[ "$(errors_in -a "$model")" -eq 0 ]
	[ "$(errors_in -DBROKEN -a "$model")" -gt 0 ]
	echo "$(basename "$model") holds"
done
