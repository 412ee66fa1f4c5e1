# shellcheck shell=bash
# MPI jobs over the plugin. Open MPI on the PATH is always tried. OMPI5 and MPICH5 may name the
# prefixes of others, with mpi4py; IMPI that of Intel MPI; LNX_CORE that of a second libfabric with
# lnx. MPICH5_FC may name a compiler that reads MPICH's Fortran modules.
# shellcheck source=fabtests/mpi/lib.sh
. "$SRCDIR/fabtests/mpi/lib.sh"

# What the preloaded library mends, and that it needs no more than a site's module.
mends_hold() {
	build messages.c -o messages
	build windows.c -o windows
	carried 4 ./messages
	carried 2 ./messages threads
	carried 3 ./windows
	over_plugin with_module mpiexec -n 2 ./windows
}

# fortran_agrees PREFIX: by each of the three bindings.
fortran_agrees() {
	for binding in HEADER MODULE F08; do
		mpifort -w -fallow-argument-mismatch "-D$binding" "$SRCDIR/fabtests/mpi/job.F90" -o fortran \
			${1:+"-Wl,-rpath,$1/lib"}
		carried 2 ./fortran
	done
}

# declarations_agree FLAG...: the library's with those of the MPI in use.
declarations_agree() {
	build check_header.c -fsyntax-only -D_GNU_SOURCE -I"$SRCDIR/mpi" -I"$SRCDIR/prov" "$@"
}

test_open_mpi() {
	use_mpi ''
	run_manual 'sh open-mpi'
	agree 2 ./app passive
	agree 8 ./app
	declarations_agree -DINNER
	mends_hold
	fortran_agrees ''
}

test_open_mpi_5() {
	use_mpi "${OMPI5:-none}"
	declarations_agree
	mends_hold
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
	declarations_agree
	mends_hold
	agree 4 python -m mpi4py "$SRCDIR/fabtests/mpi/job.py"
	MPICH_FC=${MPICH5_FC:-gfortran} fortran_agrees "$MPICH5"
}

test_intel_mpi() {
	use_intel_mpi
	mends_hold
	build hello.c -o hello
	with_module mpiexec -n 1 ./hello
	run_manual 'sh intel-mpi'
	agree 2 ./app passive
	for suite in MPI1 NBC RMA; do
		carried 2 IMB-$suite -msglog 15:16 -iter 2 -time 0.1
		grep 'All processes entering MPI_Finalize' output
	done
}

test_a_job_that_tolerates_faults_survives() {
	use_mpi "${OMPI5:-none}"
	build survive.c -o survive
	fi_shm run -- mpiexec --with-ft ulfm -n 3 ./survive >output 2>errors
	grep '2 ranks survive' output
	grep 'tolerates faults' errors
	carried 2 ./survive revoke
}

test_an_mpi_may_be_loaded_by_name() {
	use_mpi "${MPICH5:-none}"
	carried 2 python "$SRCDIR/fabtests/mpi/loader.py" "$MPICH5/lib/libmpi.so.12"
	grep '2 ranks agree' output
}

test_a_profiling_tool_sees_the_calls() {
	use_mpi "${MPICH5:-none}"
	build tool.c -shared -fPIC -o libtool.so
	build windows.c -o windows
	for order in "$PWD/libtool.so" "$FI_PROVIDER_PATH/libfi_shm_mpi.so:$PWD/libtool.so"; do
		LD_PRELOAD=$order carried 2 ./windows
		[ "$(grep -o 'the tool sees' output | wc -l)" = 4 ]
	done
	build windows.c "$SRCDIR/fabtests/mpi/tool.c" -o windows
	carried 2 ./windows
	[ "$(grep -o 'the tool sees' output | wc -l)" = 4 ]
}

test_a_users_own_choice_is_kept() {
	use_mpi ''
	build hello.c -o hello
	OMPI_MCA_pml=ob1 fails 1 carried 2 ./hello
	grep '2 ranks agree' output
	[ "$(grep -c 'OMPI_MCA_pml .*rules out cm' output)" = 1 ]
	mkdir .openmpi
	echo ' pml = ob1' >.openmpi/mca-params.conf
	for choice in OMPI_MCA_pml=ob1 HOME="$PWD" FI_PROVIDER=tcp FI_SHM_MPI=' No'; do
		fails 1 over_plugin with_module "$choice" mpiexec -n 2 ./hello
		grep '2 ranks agree' output
		fails 1 grep libfabric-shm: output
	done
}

test_spawned_ranks_follow_their_parent() {
	for prefix in '' "${OMPI5:-}" "${MPICH5:-}"; do (
		use_mpi "$prefix"
		build hello.c -o hello
		over_plugin with_module mpiexec -n 2 ./hello spawn
		OMPI_MCA_btl_tcp_if_include=lo fails 1 over_plugin with_module mpiexec -n 1 ./hello spawn
		grep '1 ranks agree' output
		carried 1 ./hello spawn
	); done
}

test_a_killed_rank_leaves_no_window() {
	use_mpi "${MPICH5:-none}"
	build windows.c -o windows
	FI_SHM_DIR=$(mktemp -d /dev/shm/fi_shm_test.XXXXXX)
	export FI_SHM_DIR
	fi_shm run -- mpiexec -n 2 ./windows die && false
	eventually rmdir "$FI_SHM_DIR"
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
	eventually rmdir "$FI_SHM_DIR"
}

# As systemd's RemoveIPC does at logout. Most pairs have not talked by then.
test_a_job_outlasts_the_emptying_of_its_directory() {
	FI_SHM_DIR=$(mktemp -d /dev/shm/fi_shm_test.XXXXXX)
	export FI_SHM_DIR
	for prefix in '' "${OMPI5:-}" "${MPICH5:-}"; do (
		use_mpi "$prefix"
		agree 6 ./app logout
	); done
	eventually rmdir "$FI_SHM_DIR"
}

test_jobs_that_do_not_choose_us_run_as_before() {
	use_mpi ''
	status=0
	env -u FI_PROVIDER mpiexec -n 2 ./app 2>errors || status=$?
	# Its results are right, and the one check that fails is that the plugin carried them.
	((status != 0))
	grep 'traffic() - before' errors
}

on_two_nodes() {
	unshare -mnupf --mount-proc true || skip "no privilege to make namespaces"
	build hello.c -o hello
	timeout -s KILL 120 unshare -mnup --mount-proc --kill-child "$SRCDIR/fabtests/mpi/two-nodes.sh" "$@"
}

test_open_mpi_5_on_two_nodes() {
	use_mpi "${OMPI5:-none}"
	[ -d "${LNX_CORE:-}" ] || skip "LNX_CORE is not set"
	on_two_nodes ompi "$OMPI5"
}

test_mpich_5_on_two_nodes() {
	use_mpi "${MPICH5:-none}"
	on_two_nodes mpich "$MPICH5"
}
