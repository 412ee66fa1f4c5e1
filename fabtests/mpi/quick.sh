# shellcheck shell=bash
# MPI jobs over the plugin. Open MPI on the PATH is always tried. OMPI5 and MPICH5 may name the
# prefixes of others, with mpi4py; IMPI that of Intel MPI; LNX_CORE that of a libfabric on whose lnx
# Open MPI 5 starts.
# shellcheck source=fabtests/mpi/lib.sh
. "$SRCDIR/fabtests/mpi/lib.sh"

test_open_mpi() {
	use_mpi ''
	run_manual 'sh open-mpi'
	agree 2 ./app passive
	agree 8 ./app
}

test_open_mpi_5() {
	use_mpi "${OMPI5:-none}"
	agree 2 ./app passive
	agree 8 ./app
	agree 4 --mca mtl_ofi_enable_sep 1 ./app
	agree 4 python -m mpi4py "$SRCDIR/fabtests/mpi/job.py"
	agree 2 --mca mtl_ofi_enable_sep 1 --mca mtl_ofi_thread_grouping 1 --mca mtl_ofi_num_ctxts 4 \
		python -m mpi4py "$SRCDIR/fabtests/mpi/job.py" threads_with_own_communicators
}

test_mpich_5() {
	use_mpi "${MPICH5:-none}"
	run_manual 'sh mpich'
	agree 2 ./app passive
	mpicc "$SRCDIR/fabtests/mpi/node.c" -o node "-Wl,-rpath,$MPICH5/lib"
	fi_shm run -- mpiexec -n 2 ./node >output 2>errors
	grep '2 ranks share' output
	grep 'MPICH keeps its own shared memory' errors
	grep 'node allocates windows' errors
	[ -z "$(fi_shm run --dry-run -- mpiexec ./app 2>&1 >/dev/null)" ]
	fails 1 fi_shm run --network tcp -- mpiexec -n 2 ./app 2>&1 | grep 'needs Open MPI 5'
	agree 4 python -m mpi4py "$SRCDIR/fabtests/mpi/job.py"
}

# It comes without headers, and has MPICH's ABI.
test_intel_mpi() {
	[[ -x ${IMPI:-}/bin/mpiexec && -d ${MPICH5:-} ]] || skip "IMPI or MPICH5 is not set"
	PATH=$IMPI/bin:$PATH
	cc -O1 -I"$MPICH5/include" "$SRCDIR/fabtests/mpi/job.c" -o app "$IMPI/lib/libmpi.so.12" "-Wl,-rpath,$IMPI/lib"
	run_manual 'sh intel-mpi'
	agree 2 ./app passive
	for suite in MPI1 NBC RMA; do
		carried 2 IMB-$suite -msglog 15:16 -iter 2 -time 0.1
		grep 'All processes entering MPI_Finalize' output
	done
}

test_a_site_may_choose_another_pml() {
	use_mpi ''
	mpicc "$SRCDIR/fabtests/mpi/node.c" -o node
	OMPI_MCA_pml=ob1 fi_shm run -- mpiexec -n 2 ./node >output 2>errors
	grep '2 ranks share' output
	grep 'will not use the provider' errors
	grep 'no traffic' errors
}

# over_ssh PREFIX: starts the ranks from another host, by an agent that passes no variables.
over_ssh() (
	use_mpi "$1"
	printf '#!/bin/sh\nshift\nexec env -i HOME=/ PATH="%s" unshare -u sh -c "hostname node1; $*"\n' "$PATH" >agent
	chmod +x agent
	export OMPI_MCA_plm_rsh_agent=$PWD/agent PRTE_MCA_plm_ssh_agent=$PWD/agent OMPI_MCA_plm_rsh_no_tree_spawn=1
	run_manual 'sh ssh' | grep '2 ranks agree'
)

test_open_mpi_over_ssh() {
	unshare -nu true || skip "no privilege to make namespaces"
	# shellcheck disable=SC2016
	unshare -n bash -euxo pipefail -c '. "$SRCDIR/fabtests/scripts/lib.sh"; . "$SRCDIR/fabtests/mpi/quick.sh"
		ip link set lo up; ip link add eth0 type veth; ip address add 192.0.2.1/24 dev eth0
		ip link set eth0 up; ip link set veth0 up
		over_ssh ""; [ -z "${OMPI5:-}" ] || over_ssh "$OMPI5"'
}

test_slurm() {
	use_mpi ''
	command -v slurmctld || skip "Slurm is not installed"
	unshare -mnupf --mount-proc true || skip "no privilege to make namespaces"
	timeout -s KILL 120 unshare -mnup --mount-proc --kill-child "$SRCDIR/fabtests/mpi/slurm.sh"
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

# As systemd's RemoveIPC does at logout. Most pairs have not talked by then.
test_a_job_outlasts_the_emptying_of_its_directory() {
	FI_SHM_DIR=$(mktemp -d /dev/shm/fi_shm_test.XXXXXX)
	export FI_SHM_DIR
	for prefix in '' "${OMPI5:-}" "${MPICH5:-}"; do (
		use_mpi "$prefix"
		agree 6 ./app logout
	); done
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
