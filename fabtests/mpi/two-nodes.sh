#!/usr/bin/env bash
# Makes two nodes of network, UTS and mount namespaces, and runs jobs of ompi or mpich on them.
# It runs inside the namespaces of the first, which it sets up, and is the init of both.
set -euxo pipefail
# shellcheck source=fabtests/scripts/lib.sh
. "$SRCDIR/fabtests/scripts/lib.sh"
# shellcheck source=fabtests/mpi/lib.sh
. "$SRCDIR/fabtests/mpi/lib.sh"

printf '127.0.0.1 localhost\n192.0.2.1 node1\n192.0.2.2 node2\n' >hosts
mount --bind hosts /etc/hosts
unshare -mnu sleep infinity &
other=$!
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do
	sleep 0.05
done
ip link add eth0 type veth peer name eth0 netns $other
for node in 1 2; do
	nsenter -t $((node == 1 ? $$ : other)) -m -n -u sh -ec "hostname node$node; mount -t tmpfs tmpfs /dev/shm
		ip link set lo up; ip address add 192.0.2.$node/24 dev eth0; ip link set eth0 up"
done

# Oversubscription would put all ranks on the first node.
unset PRTE_MCA_rmaps_default_mapping_policy OMPI_MCA_rmaps_base_oversubscribe

# Stands in for ssh.
# shellcheck disable=SC2016
printf '#!/bin/sh\nshift\nexec env -i HOME=/ PATH="$PATH" nsenter -t %d -m -n -u sh -c "$*"\n' $other >agent
chmod +x agent
export PRTE_MCA_plm_ssh_agent=$PWD/agent

# Each MPI runs as it would without us, and its first rank says so.
unlinked() {
	for wrapper in 'fi_shm run --' with_module; do
		$wrapper "$@" ./hello >output 2>errors
		grep '2 ranks agree' output
		[ "$(grep -c 'on many nodes' errors)" = 1 ]
	done
}
if [ "$1" = mpich ]; then
	unlinked mpiexec -launcher rsh -launcher-exec "$PWD/agent" -hosts node1,node2 -n 2
	exit
fi
unlinked mpirun --host node1,node2

fails 1 fi_shm run --network tcp -- mpirun --host node1:2,node2:2 ./app 2>&1 | grep 'on whose lnx no MPI starts'

# The manual's command line runs the job's messages and collectives, over the other core.
mv app job
# shellcheck disable=SC2016
printf '#!/bin/sh\nLD_PRELOAD=%s/lib/libfabric.so.1 exec "$(dirname "$0")/job" messages\n' "$LNX_CORE" >app
chmod +x app
LD_PRELOAD=$LNX_CORE/lib/libfabric.so.1 run_manual 'sh lnx' | grep '4 ranks agree'
