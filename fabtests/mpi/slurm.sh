#!/usr/bin/env bash
# Starts a Slurm cluster of one node on loopback, and runs ./app on it. It is the init of its namespaces.
set -euxo pipefail
# shellcheck source=fabtests/scripts/lib.sh
. "$SRCDIR/fabtests/scripts/lib.sh"

hostname node1
ip link set lo up
printf '127.0.0.1 localhost node1\n' >hosts
mount --bind hosts /etc/hosts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /run
# Without an address but loopback's, getaddrinfo() finds no name.
ip link add eth0 type veth
ip address add 192.0.2.1/24 dev eth0

head -c 128 /dev/urandom >/run/munge.key
chmod 600 /run/munge.key
mkdir /run/munge /run/slurm
munged --force --key-file /run/munge.key --log-file /run/munge.log --seed-file /run/munge.seed

export SLURM_CONF=$PWD/slurm.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=node1
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/spool
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=node1 CPUs=2
PartitionName=all Nodes=node1 Default=YES
END
slurmctld -D >controller.log 2>&1 &
slurmd -D >node.log 2>&1 &
until [ "$(sinfo -h -o %t)" = idle ]; do
	sleep 0.2
done
run_manual 'sh slurm' | grep '2 ranks agree'
