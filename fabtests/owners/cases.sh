# shellcheck shell=bash
# The plugin under libfabric's efa and lnx. Those are in the prefixes that OMPI5 and MPICH5 name.
# shellcheck source=fabtests/mpi/lib.sh
. "$SRCDIR/fabtests/mpi/lib.sh"
# shellcheck source=fabtests/owners/lib.sh
. "$SRCDIR/fabtests/owners/lib.sh"

test_programs_under_efa() {
	use_core "${OMPI5:-}"
	under_efa "$BUILDDIR/fabtests/bin/owners"
}

test_programs_under_lnx() {
	use_core "${OMPI5:-}"
	under_lnx "$BUILDDIR/fabtests/bin/owners"
}

test_open_mpi_5_under_efa() {
	use_core "${OMPI5:-}"
	use_mpi "$OMPI5"
	under_efa mpiexec -n 4 --mca pml cm ./app messages | grep '4 ranks agree'
}

test_mpich_5_under_efa() {
	use_core "${MPICH5:-}"
	use_mpi "$MPICH5"
	MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 under_efa mpiexec -n 4 ./app | grep '4 ranks agree'
}
