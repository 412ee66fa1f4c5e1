#!/usr/bin/env bash
# Makes two nodes of network, UTS and mount namespaces, and runs jobs of ompi or mpich on them.
# It runs inside the namespaces of the first, which it sets up, and is the init of both.
set -euxo pipefail
# shellcheck source=fabtests/scripts/lib.sh
. "$SRCDIR/fabtests/scripts/lib.sh"
# shellcheck source=fabtests/mpi/lib.sh
. "$SRCDIR/fabtests/mpi/lib.sh"

use_mpi "$2"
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

# unlinked REASON COMMAND...: the MPI runs as it would without us, and its first rank says why.
unlinked() {
	"${@:2}" ./hello >output 2>errors
	grep '2 ranks agree' output
	[ "$(grep -c "$1" errors)" = 1 ]
}
launcher=(mpirun --host 'node1,node2')
[ "$1" = ompi ] || launcher=(mpiexec -launcher rsh -launcher-exec "$PWD/agent" -hosts 'node1,node2' -n 2)
unlinked 'on many nodes' fi_shm run -- "${launcher[@]}"
unlinked 'on many nodes' with_module "${launcher[@]}"
if [ "$1" = mpich ]; then
	unlinked 'only Open MPI 5' fi_shm run --network tcp -- "${launcher[@]}"
	exit
fi
unlinked 'lnx does not make the links' fi_shm run --network absent:eth0 -- "${launcher[@]}"
unlinked 'lnx does not make the links' fi_shm run --network tcp:absent -- "${launcher[@]}"
OMPI_MCA_mtl_ofi_provider_include=tcp unlinked 'rules out lnx' fi_shm run --network tcp -- "${launcher[@]}"
OMPI_MCA_mtl_ofi_provider_exclude=sockets over_plugin fi_shm run --all --network tcp -- mpirun --host node1:2,node2:2 ./app linked

# The manual's command line runs a job that sees its traffic in fi_shm stat, over the MPI's own core and the other.
mv app job
build messages.c -o messages
for core in "$OMPI5" "$LNX_CORE"; do
	for program in 'job linked' messages 'messages threads'; do
		# shellcheck disable=SC2016
		printf '#!/bin/sh\nLD_PRELOAD="$LD_PRELOAD %s/lib/libfabric.so.1" exec "$(dirname "$0")"/%s\n' "$core" "$program" >app
		chmod +x app
		over_plugin run_manual 'sh lnx'
		grep '4 ranks agree' output
	done
done
