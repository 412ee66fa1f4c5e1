#!/usr/bin/env bash
# Runs the suites against the build in the current directory.
#
#	runfabtests.sh [-t SUITE,...] [TEST]...
#
# The suites are wire, internal, unit, functional, fault, hmem and programs, which all run by default,
# and limits, mpi, mpi-long, owners, package and python.
# TEST_SEED=N picks other random numbers, and TEST_LONG=1 makes soaks long.
set -uo pipefail
# shellcheck source=fabtests/scripts/lib.sh
. "$(dirname "$0")/lib.sh"

suites=${SUITES:-wire,internal,unit,functional,fault,hmem,programs}
if [ "${1:-}" = -t ]; then
	suites=${2:?-t needs a list of suites}
	shift 2
fi

run_suite() {
	local suite=$1
	shift
	case $suite in
	wire | internal | unit | functional | fault | hmem | limits)
		"$BUILDDIR/fabtests/bin/$suite" "$@" 2>&1
		[ $? -le 1 ] || echo "FAIL $suite: the program did not run"
		;;
	programs | package | python) run_script "$SRCDIR/fabtests/scripts/$suite.sh" "$@" ;;
	mpi) run_script "$SRCDIR/fabtests/mpi/quick.sh" "$@" ;;
	mpi-long) run_script "$SRCDIR/fabtests/mpi/long.sh" "$@" ;;
	owners) run_script "$SRCDIR/fabtests/owners/cases.sh" "$@" ;;
	*) echo "FAIL $suite: there is no such suite" ;;
	esac
}

for suite in ${suites//,/ }; do
	run_suite "${suite,,}" "$@"
done | tally
