# shellcheck shell=bash
# What the MPI cases share.

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_CC=cc MPICH_CC=cc
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

# use_mpi PREFIX: puts that MPI on the PATH, and builds the job with it as ./app.
use_mpi() {
	if [ -n "$1" ]; then
		[ -x "$1/bin/mpicc" ] || skip "this MPI's prefix is not set"
		PATH=$1/bin:$PATH
	fi
	command -v mpicc || skip "no MPI is installed"
	mpicc -O1 "$SRCDIR/fabtests/mpi/job.c" -o app ${1:+"-Wl,-rpath,$1/lib"}
}

# agree RANKS COMMAND...: runs a job that checks itself.
agree() {
	fi_shm run --all -- mpiexec -n "$@" | grep "^$1 ranks agree"
}

# carried RANKS COMMAND...: runs any job, and makes sure that its messages went through the plugin.
carried() {
	FI_LOG_LEVEL=info FI_LOG_SUBSYS=ep_ctrl fi_shm run -- mpiexec -n "$@" >output 2>&1
	grep -m 1 'closes, and has sent [1-9]' output
}
