# shellcheck shell=bash
# What the test scripts share. SRCDIR and BUILDDIR name the two trees.

SRCDIR=$(cd "${SRCDIR:-$(dirname "${BASH_SOURCE[0]}")/../..}" && pwd)
BUILDDIR=$(cd "${BUILDDIR:-.}" && pwd)
export SRCDIR BUILDDIR
export FI_PROVIDER=shm FI_PROVIDER_PATH=$BUILDDIR/prov/.libs PATH=$BUILDDIR/util:$PATH
unset FI_SHM_DIR FI_SHM_USE_BUILTIN

# Ends a case that cannot run here.
skip() {
	echo "skipped: $1"
	exit 77
}

# run_case SCRIPT NAME: runs a script's function test_NAME in a new directory, under a time limit.
run_case() {
	local dir status=0 start=$SECONDS
	dir=$(mktemp -d)
	# shellcheck disable=SC2016
	(cd "$dir" && timeout -k 5 "${CASE_SECONDS:-240}" bash -c 'set -euo pipefail; . "$0"; . "$1"; set -x; "test_$2"' \
		"$SRCDIR/fabtests/scripts/lib.sh" "$1" "$2") </dev/null >"$dir.log" 2>&1 || status=$?
	case $status in
	0) echo "PASS $2 ($((SECONDS - start)) s)" ;;
	77) grep '^skipped' "$dir.log"; echo "SKIP $2" ;;
	*) tail -n 40 "$dir.log"; echo "FAIL $2" ;;
	esac
	rm -rf "$dir" "$dir.log"
}

# run_script SCRIPT [NAME]...: runs the cases named, or all.
run_script() {
	local script=$1 name
	shift
	while read -r name; do
		if [ $# -eq 0 ] || [[ " $* " == *" $name "* ]]; then
			run_case "$script" "$name"
		fi
	done < <(sed -n 's/^test_\(.*\)() {$/\1/p' "$script")
}

# Passes results through, and ends on their count. It fails if any did, or if there were none.
tally() {
	awk '{ print; fflush(); count[$1]++ }
	     END { if (count["SKIP"]) print count["SKIP"] " skipped"
		   printf "%d passed, %d failed\n", count["PASS"], count["FAIL"]
		   exit count["FAIL"] || !(count["PASS"] + count["SKIP"]) }'
}

# fails STATUS COMMAND...: runs a command that must exit with that status.
fails() {
	local status=0
	"${@:2}" || status=$?
	[ "$status" -eq "$1" ]
}

# eventually COMMAND...: tries it until it succeeds, for 20 seconds.
eventually() {
	for _ in {1..200}; do
		"$@" && return
		sleep 0.1
	done
	return 1
}

# run_manual INFO: runs the code blocks of the README and docs/ whose fence says INFO.
run_manual() {
	awk -v fence="\`\`\`$1" '/^```/ { inside = $0 == fence; next } inside' \
		"$SRCDIR/README.md" "$SRCDIR"/docs/*.md >manual.sh
	[ -s manual.sh ]
	bash -eux manual.sh
}
