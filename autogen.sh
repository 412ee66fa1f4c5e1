#!/bin/sh
# Generates configure and the Makefile's template.
set -eu
cd "$(dirname "$0")"
autoreconf --force --install
