# shellcheck shell=bash
# Real applications, from Debian's hpcc, scalapack-mpi-test and netpipe-openmpi, and more ranks.
# shellcheck source=fabtests/mpi/lib.sh
. "$SRCDIR/fabtests/mpi/lib.sh"

test_hpcc() {
	use_mpi ''
	command -v hpcc || skip "hpcc is not installed"
	for grid in '1 2' '2 2' '4 4'; do
		read -r p q <<<"$grid"
		sed "s/^[0-9]* *Ns/500 Ns/; s/^[0-9]* *Ps/$p Ps/; s/^[0-9]* *Qs/$q Qs/" /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
		rm -f hpccoutf.txt
		carried $((p * q)) hpcc
		grep '^Success=1' hpccoutf.txt
		fails 1 grep FAILED hpccoutf.txt
	done
}

test_scalapack() {
	use_mpi ''
	tests=$(dirname "$(find /usr/lib -path '*openmpi-tests/xdlu' | head -n 1)")
	[ -x "$tests/xdlu" ] || skip "ScaLAPACK's tests are not installed"
	cp "$tests"/{LU,LLT,QR}.dat .
	for ranks in 2 4 16; do
		for program in xdlu xzllt xdqr; do
			carried $ranks "$tests/$program"
			grep -E ' [1-9][0-9]* tests completed and passed' output
			fails 1 grep -E ' [1-9][0-9]* tests completed and failed' output
		done
	done
}

test_netpipe() {
	use_mpi ''
	command -v NPopenmpi || skip "NetPIPE is not installed"
	carried 2 NPopenmpi -i -n 20 -u 8388608
	grep 'Integrity check passed' output
	fails 1 grep -i failed output
}

test_mpi4py_under_open_mpi_5() {
	use_mpi "${OMPI5:-none}"
	agree 2 python -m mpi4py "$SRCDIR/fabtests/mpi/job.py"
	agree 16 python -m mpi4py "$SRCDIR/fabtests/mpi/job.py"
}

test_mpi4py_under_mpich_5() {
	use_mpi "${MPICH5:-none}"
	agree 2 python -m mpi4py "$SRCDIR/fabtests/mpi/job.py"
	agree 16 python -m mpi4py "$SRCDIR/fabtests/mpi/job.py"
}
