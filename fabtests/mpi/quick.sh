# shellcheck shell=bash
# MPI jobs over the plugin. Open MPI on the PATH is always tried. OMPI5 and MPICH5 may name the
# prefixes of others, with mpi4py; LNX_CORE that of a libfabric on whose lnx Open MPI 5 starts.
# shellcheck source=fabtests/mpi/lib.sh
. "$SRCDIR/fabtests/mpi/lib.sh"

test_open_mpi() {
	use_mpi ''
	run_manual 'sh open-mpi'
	agree 2 ./app
	agree 8 ./app
}

test_open_mpi_5() {
	use_mpi "${OMPI5:-none}"
	agree 2 ./app
	agree 8 ./app
	agree 4 --mca mtl_ofi_enable_sep 1 ./app
	agree 4 python -m mpi4py "$SRCDIR/fabtests/mpi/job.py"
	agree 2 --mca mtl_ofi_enable_sep 1 --mca mtl_ofi_thread_grouping 1 --mca mtl_ofi_num_ctxts 4 \
		python -m mpi4py "$SRCDIR/fabtests/mpi/job.py" threads_with_own_communicators
}

test_mpich_5() {
	use_mpi "${MPICH5:-none}"
	run_manual 'sh mpich'
	agree 4 python -m mpi4py "$SRCDIR/fabtests/mpi/job.py"
}

test_a_killed_rank_ends_the_job_and_leaves_nothing() {
	use_mpi ''
	FI_SHM_DIR=$(mktemp -d /dev/shm/fi_shm_test.XXXXXX)
	export FI_SHM_DIR
	status=0
	timeout -k 5 30 fi_shm run -- mpiexec -n 4 ./app die || status=$?
	((status != 0 && SECONDS < 30))
	agree 2 ./app
	rmdir "$FI_SHM_DIR"
}

test_jobs_that_do_not_choose_us_run_as_before() {
	use_mpi ''
	status=0
	env -u FI_PROVIDER mpiexec -n 2 ./app 2>errors || status=$?
	# Its results are right, and the one check that fails is that the plugin carried them.
	((status != 0))
	grep 'traffic() - before' errors
}

test_two_nodes() {
	use_mpi "${OMPI5:-none}"
	[ -d "${LNX_CORE:-}" ] || skip "LNX_CORE is not set"
	unshare -mnupf --mount-proc true || skip "no privilege to make namespaces"
	timeout -s KILL 120 unshare -mnup --mount-proc --kill-child "$SRCDIR/fabtests/mpi/two-nodes.sh"
}
