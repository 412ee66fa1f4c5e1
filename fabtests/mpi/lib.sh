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
	compiler=(mpicc ${1:+"-Wl,-rpath,$1/lib"})
	build job.c -o app
}

# It comes without headers, and has MPICH's ABI.
use_intel_mpi() {
	[[ -x ${IMPI:-}/bin/mpiexec && -d ${MPICH5:-} ]] || skip "IMPI or MPICH5 is not set"
	PATH=$IMPI/bin:$PATH
	compiler=(cc -I"$MPICH5/include" "-Wl,--no-as-needed,-rpath,$IMPI/lib" "$IMPI/lib/libmpi.so.12")
	build job.c -o app
}

# build SOURCE FLAG...: with the MPI in use.
build() {
	"${compiler[@]}" -O1 -pthread -rdynamic "$SRCDIR/fabtests/mpi/$1" "${@:2}"
}

# agree RANKS COMMAND...: runs a job that checks itself.
agree() {
	fi_shm run --all -- mpiexec -n "$@" | grep "^$1 ranks agree"
}

# over_plugin COMMAND...: runs any job, and makes sure that its messages went through the plugin.
over_plugin() {
	FI_LOG_LEVEL=info FI_LOG_SUBSYS=ep_ctrl "$@" >output 2>&1 || {
		grep -av '^libfabric:' output
		return 1
	}
	grep -m 1 'closes, and has sent [1-9]' output
}

# carried RANKS COMMAND...: the same under fi_shm run.
carried() {
	over_plugin fi_shm run -- mpiexec -n "$@"
}

# What a site's module sets.
with_module() {
	env -u FI_PROVIDER LD_PRELOAD="$FI_PROVIDER_PATH/libfi_shm_mpi.so" "$@"
}
