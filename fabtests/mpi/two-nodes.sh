#!/usr/bin/env bash
# Makes two nodes of network, UTS and mount namespaces, and runs ./app on two ranks of each.
# It runs inside the namespaces of the first, which it sets up, and is the init of both.
set -euxo pipefail
# shellcheck source=fabtests/scripts/lib.sh
. "$SRCDIR/fabtests/scripts/lib.sh"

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

# The launcher's report shows that a rank stopped by itself. Its exit cannot: after about one
# aborted job in twenty, it deadlocks in PMIx 5.0.8 once the ranks are gone.
timeout -s KILL 20 fi_shm run -- mpirun --host node1:2,node2:2 ./app 2>errors && exit 1
grep 'processes exited with non-zero status' errors
grep 'another host, "node[12]".*lnx' errors

fails 1 fi_shm run --network tcp -- mpirun --host node1:2,node2:2 ./app 2>&1 | grep 'on whose lnx no MPI starts'

# The manual's command line runs the job's messages and collectives, over the other core.
mv app job
# shellcheck disable=SC2016
printf '#!/bin/sh\nLD_PRELOAD=%s/lib/libfabric.so.1 exec "$(dirname "$0")/job" messages\n' "$LNX_CORE" >app
chmod +x app
LD_PRELOAD=$LNX_CORE/lib/libfabric.so.1 run_manual 'sh lnx' | grep '4 ranks agree'
